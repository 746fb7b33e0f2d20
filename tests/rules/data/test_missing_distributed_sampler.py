import pytest

from tests.rules.openings import with_ddp, with_imports


@pytest.mark.parametrize(
    "loader",
    [
        "DataLoader(dataset, sampler=DistributedSampler(dataset))",
        "DataLoader(dataset, sampler=DistributedSampler(dataset) if world_size > 1 else None)",
        "DataLoader(load_data('train', rank))",
        "DataLoader(dataset, batch_sampler=args.batches)",
        "DataLoader(torch.utils.data.Subset(dataset, range(rank, 100, world_size)))",
        "DataLoader(dataset, shuffle=True, generator=torch.Generator().manual_seed(rank))",
    ],
)
def test_each_rank_has_its_share(loader):
    with_ddp(f"""
        dataset = torch.utils.data.TensorDataset(torch.zeros(8, 4))
        for x in {loader}:
            model(x).sum().backward()
    """)


def test_ranks_shuffle_differently():
    with_ddp("""
        torch.manual_seed(1337 + rank)
        for x in DataLoader(torch.utils.data.TensorDataset(torch.zeros(8, 4)), shuffle=True):
            model(x).sum().backward()
    """)


def test_iterable_dataset_that_shards_itself():
    with_ddp("""
        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                yield from range(dist.get_rank(), 100, dist.get_world_size())
        for x in DataLoader(Stream()):
            model(x).sum().backward()
    """)


def test_evaluation_on_all_the_data():
    with_ddp("""
        with torch.no_grad():
            for x in DataLoader(torch.utils.data.TensorDataset(torch.zeros(8, 4))):
                model(x)
    """)


def test_data_parallel_splits_each_batch():
    with_imports("""
        model = nn.DataParallel(Net())
        for x in DataLoader(torch.utils.data.TensorDataset(torch.zeros(8, 4))):
            model(x).sum().backward()
    """)


def test_same_data_on_every_rank():
    checked = with_ddp("""
        from torchvision.datasets import MNIST
        torch.manual_seed(0)
        digits = MNIST(".")
        train = DataLoader(digits, batch_size=8, shuffle=True)  # expect: missing-distributed-sampler warning
        for epoch in range(3):
            for x, y in train:
                model(x).sum().backward()
    """)
    checked.gains("DistributedSampler(digits")
    checked.gains("set_epoch(epoch)")


@pytest.mark.parametrize(
    ("before", "batch", "mark"),
    [
        ("pass", "batch.chunk(world_size)[rank]", ""),
        ("pass", "batch[rank::world_size]", ""),
        ("dataset.set_shard(rank, world_size)", "batch", ""),
        ("dataset.part = rank", "batch", ""),
        ("dataset.describe(world_size)", "batch.to(local_rank)", "# expect: missing-distributed-sampler"),
    ],
)
def test_data_that_is_split_by_hand(before, batch, mark):
    with_ddp(f"""
        {before}
        whole = DataLoader(dataset)  {mark}
        for batch in whole:
            model({batch}).backward()
    """)
