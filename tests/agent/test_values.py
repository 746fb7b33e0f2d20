"""Summaries, fingerprints and the search for what cannot be pickled, on real torch objects."""

import argparse
import collections
import functools
import pathlib
import random
import threading
import types
from multiprocessing.reduction import dump

import pytest

from rankwise.agent import pickling, stacks, tensors
from rankwise.agent.debug import fingerprint
from rankwise.dap.comparison import compare
from rankwise.runtime.protocol.snapshot import Unpicklable

torch = pytest.importorskip("torch")
numpy = pytest.importorskip("numpy")


@pytest.mark.parametrize(
    ("make", "summary"),
    [
        (lambda: torch.tensor(0.1), "[] float32 cpu = 0.1"),
        (lambda: torch.tensor([[True], [False]]), "[2, 1] bool cpu = [[True], [False]]"),
        (lambda: torch.tensor([float("nan"), 1j]), "[2] complex64 cpu = [(nan+0j), 1j]"),
        (lambda: torch.arange(40).view(20, 2).T, "[2, 20] int64 cpu = [0, 2, 4, 6, 8, 10, ...]"),
        (lambda: torch.empty(10**9, 0), "[1000000000, 0] float32 cpu"),
        (lambda: torch.empty(3, device="meta"), "[3] float32 meta (no dense values)"),
        (lambda: torch.eye(2).to_sparse(), "[2, 2] float32 cpu (no dense values)"),
        (lambda: torch.nn.Parameter(torch.ones(1).bfloat16()), "[1] bfloat16 cpu Parameter = [1.0]"),
    ],
)
def test_summaries(make, summary):
    assert tensors.summary(make()) == summary
    assert "dtype" in [name for name, _, _ in tensors.children(make())]


def test_storage_that_fsdp_has_freed_is_not_read():
    tensor = torch.ones(100)
    tensor.untyped_storage().resize_(0)
    assert tensors.summary(tensor) == "[100] float32 cpu (storage freed)"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64", "uint8", "bool", "complex64"])
def test_the_checksum_sees_every_value_and_its_place_but_not_the_strides(dtype):
    tensor = (torch.arange(1_200_000).view(1000, -1) % 2).to(getattr(torch, dtype))
    swapped = tensor.clone()
    swapped[-1, -2:] = tensor[-1, -2:].flip(0)
    assert tensors.checksum(tensor) == tensors.checksum(tensor.T.contiguous().T) != tensors.checksum(swapped)


def table(*values):
    return compare("x", {rank: fingerprint.of(value, repr(value)) for rank, value in enumerate(values)}, [])


def test_values_are_compared_by_content():
    class Plain:
        def __init__(self, size):
            self.size, self.itself = size, self

    long, other = torch.zeros(5000), torch.zeros(5000)
    other[2500] = 1
    assert table(Plain(1), Plain(1))["same"]
    assert table({"a", "b"}, {"b", "a"})["same"]
    assert table(torch.tensor(float("nan")), torch.tensor(float("nan")))["same"]
    assert table(Plain(1), Plain(2))["summary"].endswith("The first difference is in x.size.")
    assert table({"ids": [long]}, {"ids": [other]})["summary"].endswith("is in x['ids'][0].")
    assert table(*(argparse.Namespace(lr=lr) for lr in (2, 1, 1)))["summary"].startswith("x differs: rank 0 is the odd")
    assert [row["odd"] for row in table(1, 2, 3)["rows"]] == [False] * 3
    assert [row["cells"][0] for row in table(long, None)["rows"]] == ["Tensor", "NoneType"]


def test_the_first_gradient_that_differs_is_named():
    models = [torch.nn.Linear(1, 1) for _ in range(2)]
    models[1].load_state_dict(models[0].state_dict())
    for scale, model in enumerate(models, start=1):
        model(torch.ones(1) * scale).backward()
    result = table(*models)
    assert result["summary"] == (
        "The parameters are in sync, but the gradients differ between rank 0 and rank 1. "
        "The first gradient that differs is weight."
    )
    assert result["rows"][1]["cells"] == ["2, all the same", "1 of 2 differ from rank 0, first weight", "none"]


def test_a_models_generators_are_compared_without_consuming_them():
    models = [torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)) for _ in range(2)]
    models[1].load_state_dict(models[0].state_dict())
    assert table(*(model.named_parameters() for model in models))["same"]
    models[0][1].weight.data += 1
    generators = [model.parameters() for model in models]
    assert table(*generators)["summary"] == "x differs between rank 0 and rank 1. The first difference is in x[2]."
    next(generators[0]), next(generators[1])
    assert table(*generators)["summary"] == "x cannot be compared: reading a generator would consume it."
    assert len(list(generators[0])) == 3


class Quiet:
    __slots__ = ("secret",)

    def __init__(self, secret):
        self.secret = secret

    def __repr__(self):
        return "Quiet"


def optimizer_state(number):
    weight = torch.nn.Parameter(torch.ones(1))
    return {weight: {"momentum": number}}


@pytest.mark.parametrize(
    "make",
    [
        lambda n: torch.Generator().manual_seed(n),
        random.Random,
        numpy.random.default_rng,
        numpy.random.RandomState,
        lambda n: numpy.arange(5000) * (numpy.arange(5000) != 2500 + n),
        lambda n: iter([0, n]),
        lambda n: map(abs, [n]),
        lambda n: {"a": n}.values(),
        lambda n: collections.deque([n]),
        lambda n: {frozenset({n, "a"}), (n, "b")},
        lambda n: pathlib.Path("run") / str(n),
        lambda n: functools.partial(max, n),
        lambda n: lambda: n,
        lambda n: [torch.eye(2).to_sparse() * (n + 1)],
        lambda n: torch.optim.SGD([torch.ones(1)], lr=n + 1),
        lambda n: [[], ()][n],
        lambda n: [torch.float32, torch.float16][n],
        lambda n: types.SimpleNamespace(seed=n),
        lambda n: ValueError(n),
        lambda n: collections.OrderedDict.fromkeys(["ab", "ba"][n]),
        lambda n: [torch.nn.Dropout(n / 2)],
        lambda n: torch.nn.Sequential(torch.nn.ReLU().train(bool(n))).children(),
        optimizer_state,
        Quiet,
    ],
)
def test_what_a_value_holds_counts_and_not_its_text(make):
    assert table(make(0), make(0))["summary"] == "x is the same on ranks 0-1."
    assert table(make(0), make(1))["summary"].startswith("x differs between rank 0 and rank 1.")


def test_what_cannot_be_read_is_never_called_the_same():
    result = table(*({"step": 1, "lock": threading.Lock()} for _ in range(2)))
    assert not result["same"]
    assert result["summary"].startswith("No difference was found, but x['lock'] cannot be compared: a lock does not")
    assert table(*({"step": n, "lock": threading.Lock()} for n in range(2)))["summary"].endswith("is in x['step'].")
    huge = [torch.zeros(1).expand(10**6, 10**6)]
    assert table(huge, huge)["summary"].endswith("x[0] cannot be compared: it is too large.")


def test_a_part_that_cannot_be_read_hides_no_difference_and_blames_nobody(monkeypatch):
    configs = [types.SimpleNamespace(log=threading.Lock(), log_every=n) for n in (1, 1, 2)]
    assert table(*configs)["summary"] == "x differs: rank 2 is the odd one. The first difference is in x.log_every."
    assert [row["odd"] for row in table([1], [1], (n for n in [1]))["rows"]] == [False, False]
    monkeypatch.setattr(fingerprint, "_MOST_PARTS", 20)
    assert table(*([{"id": n}] * 30 for n in (0, 1)))["summary"].endswith("The first difference is in x[0]['id'].")


def test_the_first_index_is_named_and_a_tie_blames_nobody():
    assert table([1, 2, 3], [1, 2, 3, 4])["summary"].endswith("is in x[3].")
    assert table([[1], [2, 3]], [[1], [2, 4], []])["summary"].endswith("is in x[1][1].")
    assert table(1, 1, 2, 2)["summary"] == "x differs between ranks 0-1 and ranks 2-3."
    assert table(1, 1, 2, 2, 3)["summary"] == "x differs, and no value is the usual one."


def test_the_copy_that_is_read_while_a_gpu_waits_has_the_same_values():
    tensor = torch.arange(60.0).view(3, 4, 5)[1:, ::2].transpose(0, 2)
    assert torch.equal(tensors.copy_to_host(tensor), tensor)


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Careful(Holder):
    def __getstate__(self):
        return {"rows": self.rows}


@pytest.mark.parametrize(
    ("value", "path", "what"),
    [
        (Holder(fine=torch.ones(1), steps=[abs, lambda: 0]), "Holder.steps[1]", "a lambda"),
        (Holder(by_name={"a": threading.Lock()}), "Holder.by_name['a']", "a _thread.lock"),
        (functools.partial(abs, Holder(rows=(n for n in ()))), "partial.args[0].rows", "a generator"),
        (Careful(lock=threading.Lock(), rows=[lambda: 0]), "Careful.rows[0]", "a lambda"),
    ],
)
def test_the_path_to_what_cannot_be_pickled(value, path, what, tmp_path):
    with (tmp_path / "pickle").open("wb") as file, pytest.raises(Exception, match=r"pickle|local object") as caught:
        dump(value, file)
    assert pickling.find_culprit(caught.value, stacks.from_traceback(caught.tb)) == Unpicklable(path, what)
