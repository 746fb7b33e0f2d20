import pytest

from tests.rules.openings import with_accelerator, with_group, with_imports, with_transformers


def test_one_process():
    with_imports("Net().to('cuda:0')")


@pytest.mark.parametrize(
    "script",
    [
        "torch.cuda.set_device(local_rank); Net().to('cuda'); Net().cuda()",
        "Net().to(f'cuda:{local_rank}')",
        "if rank == 0: Net().to('cuda:0')",
        "torch.cuda.get_device_name(0)",
        "Net().to('cpu')",
        "torch.load('a.pt', map_location={'cuda:0': f'cuda:{local_rank}'})",
        "os.environ['CUDA_VISIBLE_DEVICES'] = str(local_rank); Net().to('cuda:0')",
        "Net().to(f'cuda:{local_rank}' if world_size > 1 else 'cuda:0')",
        "device = torch.device('cuda:0'); device = torch.device('cuda', local_rank); Net().to(device)",
    ],
)
def test_own_device(script):
    with_group(script)


def test_default_for_a_run_alone():
    with_imports("""
        args.device = "cuda:0"
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            dist.init_process_group()
            args.device = "cuda:%d" % args.local_rank
        Net().to(torch.device(args.device))
    """)


@pytest.mark.parametrize(
    "script",
    [
        "Net().to('cuda:0')",
        "Net().cuda(0)",
        "torch.cuda.set_device(0)",
        "Net().to(torch.device('cuda', 0))",
        "torch.zeros(1, device='cuda:0')",
        "DDP(Net(), device_ids=[0])",
        "Net().to(torch.device('cuda:0' if torch.cuda.is_available() else 'cpu'))",
    ],
)
def test_first_gpu_on_every_rank(script):
    with_group(f"{script}  # expect: hard-coded-device warning").gains("local_rank")


def test_accelerators_device():
    with_accelerator("model.to('cuda:0')  # expect: hard-coded-device").unsafely_becomes("model.to(accelerator.device)")


def test_trainer_as_the_only_sign_is_a_hint():
    with_transformers("""
        model.to("cuda:0")  # expect: hard-coded-device hint
        Trainer(model).train()
    """)


@pytest.mark.parametrize(
    ("gpus", "mark"), [("os.environ['SLURM_LOCALID']", ""), ("'0,1'", "# expect: hard-coded-device")]
)
def test_gpus_that_an_imported_module_hides(gpus, mark):
    with_group(
        "from engine import fit\nfit(Net())",
        engine=f"""
            import os
            os.environ["CUDA_VISIBLE_DEVICES"] = {gpus}
            def fit(model):
                model.to("cuda:0")  {mark}
        """,
    )
