import pytest

from tests.rules.openings import with_imports

MARK = "  # expect: missing-set-device"
START = 'local_rank = int(os.environ["LOCAL_RANK"])\ndist.init_process_group({})'


@pytest.mark.parametrize(
    ("options", "rest"),
    [
        ("'gloo'", ""),
        ("'nccl', device_id=torch.device('cuda', local_rank)", ""),
        ("'nccl'", "torch.cuda.set_device(local_rank)"),
        ("'nccl'", "torch.accelerator.set_device_index(local_rank)"),
        ("'nccl'", "os.environ['CUDA_VISIBLE_DEVICES'] = str(local_rank)"),
        ("'nccl'", "from accelerate import Accelerator; accelerator = Accelerator()"),
        ("'nccl'", "from torch.distributed.device_mesh import init_device_mesh; init_device_mesh('cuda', (4,))"),
    ],
)
def test_device_is_set_or_not_needed(options, rest):
    with_imports(f"{START.format(options)}\n{rest}\ndist.barrier()")


def test_every_use_names_its_device():
    with_imports(
        START.format("'nccl'") + MARK + " hint\nDDP(Net().cuda(local_rank))\ndist.barrier(device_ids=[local_rank])"
    )


def test_barrier_is_added_once_nccl_knows_the_device():
    """An earlier one would make the finding graver, and is withdrawn: see tests/checker/test_verifying.py."""
    with_imports(f"""
        dist.init_process_group("nccl"){MARK} hint
        DDP(Net().cuda(int(os.environ["LOCAL_RANK"])))
        if dist.get_rank() == 0:
            torch.save(torch.ones(1), "last.pt")
        torch.load("last.pt", map_location="cpu")  # expect: missing-barrier
    """).gains("dist.barrier()")


def test_caller_may_set_it():
    with_imports("def setup():\n    dist.init_process_group('nccl')\n    dist.barrier()")


@pytest.mark.parametrize(
    "use",
    [
        "dist.barrier()",
        "dist.broadcast_object_list([args.name])",
        "Net().cuda()",
        "Net().to('cuda')",
        "device = torch.device('cuda')\nNet().to(device)",
    ],
)
def test_lands_on_gpu_0(use):
    with_imports(f"{START.format(repr('nccl'))}{MARK}\n{use}").gains("torch.cuda.set_device(local_rank)")


def test_backend_is_chosen():
    backend = "'nccl' if torch.cuda.is_available() else 'gloo'"
    with_imports(f"{START.format(backend)}{MARK}\nNet().cuda()").has_no_fix()


def test_spawned():
    with_imports(f"""
        def train(rank, world_size):
            dist.init_process_group("nccl", rank=rank, world_size=world_size){MARK} hint
            model = DDP(Net().to(rank), device_ids=[rank])
            dist.barrier()
        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, args=(4,), nprocs=4)
    """).gains("torch.cuda.set_device(rank)")


@pytest.mark.parametrize("backend", ["", "'cpu:gloo,cuda:nccl'"])
def test_backend_for_both_devices(backend):
    with_imports(f"{START.format(backend)}\ndist.barrier()")
    with_imports(f"{START.format(backend)}{MARK}\nNet().cuda()").has_no_fix()


def test_tensor_is_made_on_gpu_0():
    with_imports(f"{START.format(repr('nccl'))}{MARK}\ndist.all_reduce(torch.ones(1, device='cuda'))")


def test_gpu_0_is_the_first_local_ranks_own():
    with_imports(f"{START.format(repr('nccl'))}{MARK} hint\nif local_rank == 0: Net().cuda()")


def test_all_ranks_see_several_gpus():
    with_imports(f"os.environ['CUDA_VISIBLE_DEVICES'] = '2,3'\n{START.format(repr('nccl'))}{MARK}\nNet().cuda()")


def test_local_rank_is_not_known():
    with_imports(f"dist.init_process_group('nccl', rank=args.index, world_size=4){MARK}\nNet().cuda()").has_no_fix()
