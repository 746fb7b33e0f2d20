import pytest

from tests.rules.openings import with_group, with_imports


@pytest.mark.parametrize(
    "ids",
    [
        "[local_rank]",
        "(local_rank,)",
        "None",
        "args.gpus",
        "[local_rank] if args.cuda else None",
        "list(range(2))",
        "[torch.cuda.current_device()]",
        "args.device_ids",
    ],
)
def test_lists_and_unknown_values(ids):
    with_group(f"model = DDP(Net(), device_ids={ids}, output_device=local_rank)")


@pytest.mark.parametrize(
    "ids",
    [
        "local_rank",
        "int(os.environ['LOCAL_RANK'])",
        "torch.cuda.current_device()",
        "rank % torch.cuda.device_count()",
        "args.local_rank",
        "torch.device('cuda', local_rank)",
    ],
)
def test_one_device(ids):
    with_group(f"model = DDP(Net(), device_ids={ids})  # expect: device-ids-not-list error").becomes(
        f"model = DDP(Net(), device_ids=[{ids}])"
    )


def test_positional():
    with_group("model = nn.parallel.DistributedDataParallel(Net(), local_rank)  # expect: device-ids-not-list").gains(
        "(Net(), [local_rank])"
    )


def test_global_rank_becomes_the_local_one():
    with_group("model = DDP(Net(), device_ids=rank)  # expect: device-ids-not-list, global-rank-as-device").gains(
        "device_ids=[local_rank]"
    )


def test_index_from_spawn():
    with_imports("""
        def work(gpu, size):
            dist.init_process_group("gloo", rank=gpu, world_size=size)
            return DDP(Net(), device_ids=(gpu))  # expect: device-ids-not-list
        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, args=(2,), nprocs=2)
    """).gains("[gpu]")
