import pytest

from tests.rules.gradients.models import training
from tests.rules.openings import with_ddp, with_prepared

MARK = "  # expect: gather-drops-gradient"


@pytest.mark.parametrize(
    "loss",
    [
        "parts[rank] = features; loss = torch.cat(parts).square().mean()",
        "loss = (features @ torch.cat(parts).T).mean()",
        "loss = torch.cat([*parts[:rank], features, *parts[rank + 1 :]]).mean()",
        "loss = features.mean(); print(torch.cat(parts).mean())",
    ],
)
def test_own_output_is_in_the_loss(loss):
    with_ddp(f"""
        for batch in loader:
            features = model(batch)
            parts = [torch.zeros_like(features) for _ in range(world_size)]
            dist.all_gather(parts, features)
            {loss}
            loss.backward()
    """)


def test_gather_with_its_own_backward():
    with_ddp("""
        class Gather(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                parts = [torch.zeros_like(x) for _ in range(world_size)]
                dist.all_gather(parts, x)
                return tuple(parts)

        for batch in loader:
            torch.cat(Gather.apply(model(batch))).mean().backward()
    """)


def test_all_gather_in_a_helper():
    with_ddp(f"""
        def from_all(x):
            parts = [torch.zeros_like(x) for _ in range(world_size)]
            dist.all_gather(parts, x){MARK}
            return torch.cat(parts)

        for left, right in loader:
            (from_all(model(left)) @ from_all(model(right)).T).mean().backward()
    """).gains("parts = list(torch.distributed.nn.all_gather(x))")


def test_into_one_tensor():
    with_ddp(f"""
        for batch in loader:
            features = model(batch)
            whole = torch.empty(world_size * 8, 2, device=local_rank)
            dist.all_gather_into_tensor(whole, features){MARK}
            whole.square().mean().backward()
    """).gains("whole = torch.cat(torch.distributed.nn.all_gather(features))")


def test_both_towers_are_mended_at_once():
    with_prepared(f"""
        for batch in loader:
            left, right = model(batch)
            left = accelerator.gather(left){MARK}
            right = accelerator.gather(right)
            accelerator.backward((left @ right.T).mean())
    """).gains("right = torch.cat(torch.distributed.nn.all_gather(right))")


@pytest.mark.parametrize(("own", "mark"), [("parts[rank] = y", ""), ("", MARK)])
def test_inside_forward(own, mark):
    training(
        forward=f"""
            y = self.body(x)
            parts = [torch.zeros_like(y) for _ in range(world_size)]
            dist.all_gather(parts, y){mark}
            {own}
            return torch.cat(parts).mean()
        """
    )


def test_no_gather_keeps_gradients_under_no_grad():
    with_ddp("""
        for batch in loader:
            features = model(batch)
            parts = [torch.zeros_like(features) for _ in range(world_size)]
            with torch.no_grad():
                dist.all_gather(parts, features)  # expect: gather-drops-gradient
            torch.cat(parts).mean().backward()
    """).has_no_fix()
