"""What the checks compute on a device, and what they take a model's arguments for."""

from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from rankwise.agent.checks import batches, digests

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64, torch.int64, torch.bool])
@pytest.mark.parametrize("size", [7, 70_000])
def test_a_digest_depends_on_each_value_and_not_on_the_storage(dtype, size):
    values = (torch.arange(size + 1) % 3).to(dtype)[1:]
    strided = torch.stack([values, values], 1)[:, 0]
    assert digests.digest(values) == digests.digest(values.clone()) == digests.digest(strided)
    for index in (2, size - 1 - size % 3):
        changed = values.clone()
        changed[index] = 1
        assert digests.digest(changed) != digests.digest(values)


def test_one_hot_rows_in_another_order_have_another_digest():
    assert digests.digest(torch.eye(4)) != digests.digest(torch.eye(4).flip(0))


def test_nothing_reads_a_value_on_the_host():
    """A tensor on the meta device has no values, so whatever would wait for a GPU raises here."""
    tensors = [torch.empty(300, 300, device="meta"), torch.empty(3, device="meta", dtype=torch.bfloat16)]
    results = [*map(digests.digest, tensors), *map(digests.extremes, tensors), *digests.probes(tensors)]
    assert [(each.device.type, each.numel()) for each in results] == [("meta", size) for size in (1, 1, 2, 2, 1, 1)]


@pytest.mark.parametrize("where", [(17, slice(None)), (slice(None), 17)])
def test_the_cheap_probe_finds_a_row_or_a_column(where):
    gradient = torch.zeros(256, 256)
    gradient[where] = torch.nan
    assert digests.probes([torch.ones(3), gradient])[0].isfinite().tolist() == [True, False]


def test_a_batch_is_found_in_containers_and_an_endless_argument_is_left():
    tokens, context = torch.ones(2), SimpleNamespace()
    vars(context).update({f"self{index}": context for index in range(50)})
    hidden = torch.ones(1, requires_grad=True) * 2
    found = batches.leaves(({"ids": [tokens], "text": "a"}, 7, hidden), {"context": context}, closely=True)
    assert [id(each) for each in found if each is not batches.HIDDEN] == [id("a"), id(tokens)]


def test_a_batch_is_found_in_slots_and_what_is_not_read_is_marked():
    @dataclass(slots=True)
    class Example:
        tokens: object
        note: object = None

    tokens, hidden = torch.ones(2), torch.ones(1, requires_grad=True) * 2
    assert list(map(id, batches.leaves((Example(tokens),), {}, closely=True))) == [id(tokens)]
    assert list(batches.leaves((hidden, {"a"}), {}, closely=True)) == [batches.HIDDEN] * 2


def test_one_bad_pixel_is_found_in_a_batch():
    images = torch.zeros(8, 3, 32, 32)
    images[1, 1, 5, 5] = torch.nan
    assert digests.probes([images], whole=True)[0].isnan()
