import pytest

from tests.rules.openings import with_ddp, with_prepared


def train(items, mark="", region="torch.enable_grad()"):
    return with_ddp(f"""
        from itertools import cycle
        from torch.distributed.algorithms import Join
        with {region}:
            for x in {items}:
                model(x).sum().backward()  {mark}
    """)


@pytest.mark.parametrize(
    "items",
    [
        "loader",
        "range(args.steps // world_size)",
        "range(rank * 10, (rank + 1) * 10)",
        "range(rank * args.steps, (rank + 1) * args.steps)",
        "dataset[rank * args.share : (rank + 1) * args.share]",
        "dataset[: len(dataset) // world_size * world_size][rank::world_size]",
        "zip(range(args.steps), cycle(dataset[rank::world_size]))",
    ],
)
def test_equal_shares(items):
    train(items)


@pytest.mark.parametrize("region", ["model.join()", "Join([model])"])
def test_joined(region):
    train("dataset[rank::world_size]", region=region)


def test_no_collective_in_the_loop():
    with_ddp("""
        with torch.no_grad():
            for x in dataset[rank::world_size]:
                model(x)
        dist.barrier()
    """)


def test_padded_split():
    with_prepared("""
        with accelerator.split_between_processes(dataset, apply_padding=True) as prompts:
            for prompt in prompts:
                accelerator.wait_for_everyone()
    """)


@pytest.mark.parametrize(
    "items",
    [
        "dataset[rank::world_size]",
        "range(rank, len(dataset), world_size)",
        "np.array_split(dataset, world_size)[rank]",
        "range(10 + rank)",
        "DataLoader(dataset.shard(world_size, rank))",
    ],
)
def test_unequal_shares(items):
    train(items, "# expect: uneven-inputs warning")
