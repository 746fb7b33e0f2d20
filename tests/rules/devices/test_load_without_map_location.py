import pytest

from tests.rules.openings import with_ddp, with_imports


def test_one_process():
    with_imports("Net().load_state_dict(torch.load('a.pt'))")


@pytest.mark.parametrize(
    "script",
    [
        "model.load_state_dict(torch.load('a.pt', map_location='cpu'))",
        "model.load_state_dict(torch.load('a.pt', f'cuda:{local_rank}'))",
        "model.load_state_dict(torch.load(f'{rank}.pt'))",
        "model.load_state_dict(torch.load('a.pt', **args.options))",
        "features = torch.load('features.pt')",
        "if rank == 0: print(torch.load('a.pt'))",
    ],
)
def test_no_pile_on_one_gpu(script):
    with_ddp(script)


def test_checkpoint():
    with_ddp("""
        checkpoint = torch.load(args.resume, weights_only=True)  # expect: load-without-map-location warning
        model.load_state_dict(checkpoint["model"])
    """).gains('torch.load(args.resume, weights_only=True, map_location="cpu")')


def test_a_scheduler_has_no_tensors():
    with_ddp("""
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        scheduler.load_state_dict(torch.load("scheduler.pt"))
        scheduler.load_state_dict(torch.load("everything.pt")["scheduler"])  # expect: load-without-map-location
    """)
