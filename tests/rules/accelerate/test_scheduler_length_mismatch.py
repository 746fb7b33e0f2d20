import pytest

from tests.rules.openings import with_accelerator, with_prepared

MAKE = "from transformers import get_scheduler; scheduler = get_scheduler('linear', optimizer, 0, {})"


@pytest.mark.parametrize(
    "script",
    [
        f"{MAKE.format('3 * len(loader)')}\nloader, scheduler = accelerator.prepare(loader, scheduler)",
        f"loader = accelerator.prepare(loader)\n{MAKE.format('3 * len(loader)')}",
        f"loader = accelerator.prepare(loader)\n{MAKE.format('len(loader) * accelerator.num_processes')}\n"
        "scheduler = accelerator.prepare(scheduler)",
        f"{MAKE.format('len(loader) // accelerator.num_processes')}\nloader = accelerator.prepare(loader)",
        f"{MAKE.format('args.steps')}\nloader = accelerator.prepare(loader)",
    ],
)
def test_lengths_that_agree(script):
    with_accelerator(script)


def test_scheduler_that_steps_once_whatever_the_ranks():
    with_accelerator("""
        accelerator = Accelerator(step_scheduler_with_optimizer=False)
        loader = accelerator.prepare(loader)
        scheduler = accelerator.prepare(torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(loader)))
    """)


def test_sized_from_the_whole_loader_and_not_prepared():
    with_accelerator("""
        from torch.optim.lr_scheduler import OneCycleLR
        length = dict(epochs=3, steps_per_epoch=len(loader))
        scheduler = OneCycleLR(optimizer, 0.1, **length)  # expect: scheduler-length-mismatch warning
        model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
        for batch in loader:
            scheduler.step()
    """)


def test_sized_from_the_share_and_prepared():
    with_prepared("""
        import math
        from transformers import get_linear_schedule_with_warmup
        steps = args.epochs * math.ceil(len(loader) / args.accumulation)
        scheduler = get_linear_schedule_with_warmup(optimizer, 0, steps)  # expect: scheduler-length-mismatch warning
        scheduler = accelerator.prepare(scheduler)
    """)
