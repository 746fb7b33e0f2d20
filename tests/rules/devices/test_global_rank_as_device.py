import pytest

from tests.rules.openings import with_accelerator, with_group, with_imports


@pytest.mark.parametrize(
    "index",
    ["local_rank", "rank % torch.cuda.device_count()", "rank % 8", "rank % args.gpus", "rank - args.node * args.gpus"],
)
def test_local_index(index):
    with_group(f"torch.cuda.set_device({index})")


def test_index_from_spawn():
    with_imports("""
        def work(rank, size):
            dist.init_process_group("nccl", rank=rank, world_size=size)
            torch.cuda.set_device(dist.get_rank())
            DDP(Net().to(rank), device_ids=[rank])
        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, args=(2,), nprocs=2)
    """)


@pytest.mark.parametrize(
    "script",
    [
        "torch.cuda.set_device({})",
        "Net().to({})",
        "Net().to(f'cuda:{{{}}}')",
        "DDP(Net(), device_ids=[{}])",
        "Net().to(torch.device('cuda', {}))",
    ],
)
def test_global_index(script):
    with_group(f"{script.format('rank')}  # expect: global-rank-as-device warning").unsafely_becomes(
        script.format("local_rank")
    )


def test_process_index():
    with_accelerator(
        "AutoModelForCausalLM.from_pretrained('a', device_map={'': accelerator.process_index})"
        "  # expect: global-rank-as-device"
    ).gains("accelerator.local_process_index")


def test_launcher_that_may_set_no_local_rank():
    with_imports("""
        rank = int(os.environ["SLURM_PROCID"])
        dist.init_process_group(rank=rank)
        torch.cuda.set_device(rank)  # expect: global-rank-as-device
    """).has_no_safe_fix()
