import pytest

from tests.rules.openings import with_ddp, with_prepared


@pytest.mark.parametrize(
    "call",
    [
        "sampler.set_epoch(epoch)",
        "train.sampler.set_epoch(epoch)",
        "if args.distributed: sampler.set_epoch(epoch)",
        "if hasattr(train.sampler, 'set_epoch'): train.sampler.set_epoch(epoch)",
        "advance(train, epoch)",
        "unseen(sampler, epoch)",
        "sampler.epoch = epoch",
    ],
)
def test_epoch_is_set(call):
    with_ddp(f"""
        from project import unseen
        def advance(loader, epoch):
            loader.sampler.set_epoch(epoch)
        sampler = DistributedSampler(dataset)
        train = DataLoader(dataset, sampler=sampler)
        for epoch in range(3):
            {call}
            for x in train:
                model(x).sum().backward()
    """)


def test_sampler_that_does_not_shuffle():
    with_ddp("""
        for epoch in range(3):
            for x in loader:
                model(x).sum().backward()
    """)


def test_one_pass():
    with_ddp("""
        for x in DataLoader(dataset, sampler=DistributedSampler(dataset)):
            model(x).sum().backward()
    """)


def test_evaluation():
    with_ddp("""
        test = DataLoader(held_out, sampler=DistributedSampler(held_out))
        for epoch in range(3):
            with torch.no_grad():
                for x in test:
                    model(x)
    """)


def test_prepared_loader():
    with_prepared("""
        for epoch in range(3):
            for batch in loader:
                accelerator.backward(model(**batch).loss)
    """)


def test_sampler_seeded_by_the_epoch():
    with_ddp("""
        for epoch in range(3):
            for x in DataLoader(dataset, sampler=DistributedSampler(dataset, seed=epoch)):
                model(x).sum().backward()
    """)


def test_never_set():
    with_ddp("""
        sampler = DistributedSampler(dataset)
        train = DataLoader(dataset, sampler=sampler)
        for epoch in range(3):
            for x in train:  # expect: missing-set-epoch warning
                model(x).sum().backward()
    """).gains("sampler.set_epoch(epoch)\n    for x in train:")


def test_epoch_in_a_method():
    with_ddp("""
        from tqdm import tqdm
        class Runner:
            def __init__(self):
                self.data = DataLoader(dataset, sampler=DistributedSampler(dataset))
            def one_epoch(self):
                for step, x in enumerate(tqdm(self.data)):  # expect: missing-set-epoch
                    model(x).sum().backward()
            def fit(self):
                for epoch in range(args.epochs):
                    self.one_epoch()
        Runner().fit()
    """)


@pytest.mark.parametrize(("rows", "severity"), [("load_data(name)", "hint"), ("load_data('train')", "warning")])
def test_dataset_for_each_pass(rows, severity):
    with_ddp(f"""
        for name in args.files:
            rows = {rows}
            for batch in DataLoader(rows, sampler=DistributedSampler(rows)):  # expect: missing-set-epoch {severity}
                model(batch).backward()
    """)


@pytest.mark.parametrize(("name", "mark"), [("seed", ""), ("label", "# expect: missing-set-epoch")])
def test_seed_for_each_epoch(name, mark):
    with_ddp(f"""
        sampler = DistributedSampler(dataset)
        shuffled = DataLoader(dataset, sampler=sampler)
        for epoch in range(args.epochs):
            sampler.{name} = epoch
            for batch in shuffled:  {mark}
                model(batch).backward()
    """)
