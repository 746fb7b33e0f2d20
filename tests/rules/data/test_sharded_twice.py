import pytest

from tests.rules.openings import with_accelerator, with_group, with_imports, with_transformers

MARK = "  # expect: sharded-twice"
NAMES = """
from datasets.distributed import split_dataset_by_node
from torch.utils.data import IterableDataset, Subset, TensorDataset
"""
RANKS = "rank, world_size = accelerator.process_index, accelerator.num_processes\n"
SHARES = [
    "dataset[rank::world_size]",
    "dataset.shard(num_shards=world_size, index=rank)",
    "dataset.shard(world_size, rank).map(len)",
    "split_dataset_by_node(dataset, rank=rank, world_size=world_size)",
    "Subset(dataset, range(rank, len(dataset), world_size))",
    "Subset(dataset, list(range(len(dataset)))[rank::world_size])",
    "TensorDataset(dataset[rank * args.size : (rank + 1) * args.size])",
]
STREAM = """
class Lines(IterableDataset):
    def __init__(self, rank, world_size):
        self.rank, self.world_size = rank, world_size
    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        for number, line in enumerate(open("a.txt")):
            if {test}:{mark}
                yield line
loader = accelerator.prepare(DataLoader(Lines(rank, world_size)))
"""


@pytest.mark.parametrize(
    "loader",
    [
        "DataLoader(dataset[:100])",
        "DataLoader(dataset.shard(num_shards=10, index=0))",
        "DataLoader(dataset.shuffle(seed=rank))",
        "DataLoader(load_data(seed=rank))",
        "DataLoader(dataset, sampler=DistributedSampler(dataset, num_replicas=1, rank=0, shuffle=False))",
    ],
)
def test_whole_is_prepared(loader):
    with_accelerator(f"{RANKS}loader = accelerator.prepare({loader})")


def test_split_loader_is_not_prepared():
    with_accelerator("""
        loader = DataLoader(dataset, sampler=DistributedSampler(dataset, shuffle=False))
        model, eval_loader = accelerator.prepare(model, eval_loader)
    """)


def test_one_or_the_other():
    with_accelerator("""
        loader = DataLoader(dataset, sampler=DistributedSampler(dataset, shuffle=False) if args.by_hand else None)
        if not args.by_hand:
            loader = accelerator.prepare(loader)
    """)


def test_fabric_keeps_a_sampler():
    with_imports("""
        from lightning import Fabric
        loader = Fabric().setup_dataloaders(DataLoader(dataset, sampler=DistributedSampler(dataset, shuffle=False)))
    """)


def test_sampler():
    with_accelerator(f"""
        sampler = DistributedSampler(dataset, accelerator.num_processes, accelerator.process_index){MARK} error
        loader = DataLoader(dataset, sampler=sampler)
        model, loader = accelerator.prepare(model, loader)
    """).gains("loader = DataLoader(dataset, shuffle=True)")


def test_sampler_that_is_told_the_epoch():
    with_accelerator(f"""
        loader = accelerator.prepare(DataLoader(dataset, sampler=DistributedSampler(dataset))){MARK}
        loader.sampler.set_epoch(1)
    """).has_no_fix()


@pytest.mark.parametrize("share", SHARES)
def test_share_is_prepared(share):
    with_accelerator(f"{NAMES}{RANKS}own = {share}{MARK}\nloader = accelerator.prepare(DataLoader(own))")


@pytest.mark.parametrize("share", SHARES[:4])
def test_share_gets_a_sampler(share):
    with_group(f"{NAMES}own = {share}{MARK}\nsampler = DistributedSampler(own)").gains("own = dataset")


def test_share_inside_a_dataset():
    with_accelerator(f"""
        class Rows(torch.utils.data.Dataset):
            def __init__(self, rows):
                self.rows = rows[accelerator.process_index :: accelerator.num_processes]{MARK}
        loader = accelerator.prepare(DataLoader(Rows(dataset)))
    """)


@pytest.mark.parametrize(
    ("test", "mark"),
    [("number % worker.num_workers == worker.id", ""), ("number % self.world_size == self.rank", MARK)],
)
def test_stream(test, mark):
    with_accelerator(NAMES + RANKS + STREAM.format(test=test, mark=mark))


@pytest.mark.parametrize(("method", "mark"), [("get_train_dataloader", ""), ("create_optimizer", MARK)])
def test_trainer(method, mark):
    with_transformers(f"""
        class Own(Trainer):
            def {method}(self):
                return load_data("own")
        settings = TrainingArguments("out")
        own = dataset.shard(settings.world_size, settings.process_index){mark}
        Own(model, settings, train_dataset=own).train()
    """)


def test_stream_that_is_not_given_the_rank():
    stream = STREAM.format(test="number % self.world_size == self.rank", mark="")
    with_accelerator(NAMES + stream.replace("Lines(rank, world_size)", "Lines(0, 1)"))


def test_sampler_inside_a_batch_sampler():
    with_accelerator(f"""
        batches = torch.utils.data.BatchSampler(DistributedSampler(dataset), 8, False){MARK}
        loader = accelerator.prepare(DataLoader(dataset, batch_sampler=batches))
    """).has_no_fix()


def test_statement_that_only_splits_is_removed():
    with_group(f"dataset = dataset[rank::world_size]{MARK}\nsampler = DistributedSampler(dataset)").unsafely_becomes(
        "sampler = DistributedSampler(dataset)"
    )


@pytest.mark.parametrize(("release", "mark"), [((4, 57), MARK), ((4, 20), ""), (None, MARK + " hint")])
def test_sampler_for_trainer(monkeypatch, release, mark):
    monkeypatch.setattr("rankwise.checker.environment.Environment.version", lambda *_: release)
    with_transformers(f"""
        class Own(Trainer):
            def _get_train_sampler(self):
                return DistributedSampler(self.train_dataset){mark}
        Own(model, TrainingArguments("out"), train_dataset=dataset).train()
    """)
