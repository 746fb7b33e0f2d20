import pytest

from tests.rules.gradients.models import training
from tests.rules.openings import with_accelerator, with_ddp, with_prepared

MARK = "  # expect: same-seed-on-every-rank hint"
LOOP = """
for batch in loader:
    noise = {draw}
    model(batch + noise).mean().backward()
"""


@pytest.mark.parametrize("seeding", ["", "torch.manual_seed(1 + rank)", "random.seed(1)"])
def test_ranks_differ(seeding):
    with_ddp(seeding + LOOP.format(draw="torch.randn_like(batch)"))


@pytest.mark.parametrize(
    "draw", ["0", "torch.rand(1)", "random.random()", "torch.randn(batch.shape, generator=args.own)"]
)
def test_no_noise(draw):
    with_ddp("torch.manual_seed(1)" + LOOP.format(draw=draw))


@pytest.mark.parametrize("draw", ["torch.randn_like(batch)", "torch.randint(0, 1000, (len(batch),))"])
def test_noise(draw):
    with_ddp(f"torch.manual_seed(args.seed){MARK}" + LOOP.format(draw=draw)).gains("torch.initial_seed() + rank)\nfor")


def test_model_draws():
    training(forward="return self.body(x + torch.randn_like(x))", before=f"torch.manual_seed(0){MARK}")


@pytest.mark.parametrize(("option", "mark"), [(", device_specific=True", ""), ("", MARK)])
def test_accelerate(option, mark):
    with_prepared(f"""
        from accelerate.utils import set_seed
        if args.seed is not None:
            set_seed(args.seed{option}){mark}
        for epoch in range(args.epochs):
            for batch in loader:
                accelerator.backward(model(batch + torch.randn_like(batch)).loss)
    """)


def test_rank_0_trains_through_a_call_of_its_own():
    with_ddp(f"""
        def train(writer):
            for batch in loader:
                model(batch + torch.randn_like(batch)).mean().backward()
        torch.manual_seed(0){MARK}
        for epoch in range(args.epochs):
            if rank == 0:
                train(args.writer)
            else:
                train(None)
    """)


def test_fix_of_another_rule_does_not_bring_it_out():
    with_accelerator(f"""
        torch.manual_seed(0){MARK}
        accelerator.prepare(model, optimizer, loader)  # expect: prepare-result-dropped
        for batch in loader:
            accelerator.backward(model(batch + torch.randn_like(batch)).loss)
    """).gains("model, optimizer, loader = accelerator.prepare(")
