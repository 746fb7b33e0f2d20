import pytest

from tests.rules.openings import with_accelerator


@pytest.mark.parametrize(
    "statement",
    [
        "net, opt, data = accelerator.prepare(model, optimizer, loader)",
        "model, *rest = accelerator.prepare(model, optimizer, loader)",
        "everything = accelerator.prepare(model, optimizer)",
        "model, optimizer = accelerator.prepare(*[model, optimizer])",
        "model, _ = accelerator.prepare(model, optimizer)",
        "model, optimizer, loader = accelerator.prepare(model, *args.rest)",
    ],
)
def test_same_order(statement):
    with_accelerator(statement)


def test_swapped():
    with_accelerator(
        "optimizer, model = accelerator.prepare(model, optimizer)  # expect: prepare-order-mismatch error"
    ).unsafely_becomes("model, optimizer = accelerator.prepare(model, optimizer)")


def test_swapped_loaders():
    with_accelerator(
        "model, eval_loader, loader = accelerator.prepare(model, loader, eval_loader)  # expect: prepare-order-mismatch"
    )


def test_too_few():
    with_accelerator(
        "model, optimizer = accelerator.prepare(model, optimizer, loader)  # expect: prepare-order-mismatch"
    )
