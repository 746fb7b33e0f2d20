import pytest

from tests.rules.openings import with_fsdp, with_group


def validate(model, call, mark=""):
    return with_group(f"""
        import torchvision
        class Plain(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = nn.Sequential(nn.Linear(1, 1), nn.LayerNorm(1))
        class Masked(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("mask", torch.ones(1))
        model = {model}
        model.eval()
        if rank == 0:
            with torch.no_grad():
                {call}(torch.ones(1))  {mark}
    """)


@pytest.mark.parametrize(
    ("model", "call"),
    [
        ("DDP(Plain())", "model"),
        ("DDP(Masked())", "model.module"),
        ("DDP(Masked(), broadcast_buffers=False)", "model"),
        ("nn.DataParallel(Masked())", "model"),
        ("Masked()", "model"),
    ],
)
def test_forward_that_needs_no_other_rank(model, call):
    validate(model, call)


@pytest.mark.parametrize(
    "model", ["Masked()", "nn.Sequential(nn.Linear(1, 1), nn.BatchNorm1d(1))", "torchvision.models.resnet18()"]
)
def test_buffers_are_broadcast(model):
    validate(f"DDP({model})", "model", "# expect: rank-guarded-forward").gains("model.module(torch.ones(1))")


def test_fsdp_cannot_be_unwrapped():
    with_fsdp("""
        if rank == 0:
            with torch.no_grad():
                model(torch.ones(1))  # expect: rank-guarded-forward
    """).has_no_fix()


def test_training_on_one_rank_is_not_unwrapped():
    checked = with_group("""
        model = DDP(nn.BatchNorm1d(1))
        if rank == 0:
            model(torch.ones(1)).sum().backward()  # expect: rank-guarded-collective
    """)
    assert not any("model.module" in text for _, text in checked.offers)


def test_helper_that_trains_too_is_unwrapped_at_the_guarded_call():
    checked = with_group("""
        model = DDP(nn.BatchNorm1d(1))
        def loss_of(net):
            return net(torch.ones(1)).sum()
        loss_of(model).backward()
        if rank == 0:
            print(loss_of(model))  # expect: rank-guarded-forward
    """)
    assert all("return net(torch.ones(1))" in text for _, text in checked.offers)
