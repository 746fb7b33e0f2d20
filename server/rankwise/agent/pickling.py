"""Finds the object that made pickling fail, and its path from something that the user knows."""

import functools
import itertools
import pickle
import time
import types
from collections.abc import Iterator
from typing import Any

from ..runtime.protocol.snapshot import Unpicklable
from . import stacks, tensors
from .stacks import Stack

_BUDGET = 10.0
_MOST_CHILDREN = 10_000
# torch keeps these in dictionaries, and users reach them as attributes.
_ATTRIBUTE_TABLES = ("_modules", "_parameters", "_buffers")


class _Probe(pickle.Pickler):
    """Pickles to nowhere, passing over what would be slow or what only `multiprocessing` itself can send."""

    def __init__(self, ancestors: set[int]) -> None:
        super().__init__(types.SimpleNamespace(write=lambda data: None), pickle.HIGHEST_PROTOCOL)
        self._ancestors = ancestors

    def persistent_id(self, value: Any) -> int | None:
        skipped = id(value) in self._ancestors or type(value).__module__.startswith("multiprocessing.")
        return 0 if skipped or (tensors.is_tensor(value) and value.is_leaf) else None


def _fails(value: Any, ancestors: set[int]) -> bool:
    try:
        _Probe(ancestors).dump(value)
    except Exception:
        return True
    return False


def find_culprit(error: BaseException, stack: Stack) -> Unpicklable | None:
    if "pickle" not in f"{type(error).__module__} {error}".lower() and "local object" not in str(error):
        return None
    deadline = time.monotonic() + _BUDGET
    ancestors: set[int] = set()
    path, culprit, candidates = "", None, _roots(stack)
    while time.monotonic() < deadline:
        in_time = itertools.takewhile(lambda _: time.monotonic() < deadline, candidates)
        found = next(((step, child) for step, child in in_time if _fails(child, ancestors)), None)
        if found is None:
            break
        path, culprit = path + found[0], found[1]
        ancestors.add(id(culprit))
        candidates = itertools.islice(_children(culprit), _MOST_CHILDREN)
    return Unpicklable(path, _name(culprit)) if path else None


def _roots(stack: Stack) -> Iterator[tuple[str, Any]]:
    called = {(stacks.module_of(frame), frame.f_code.co_name): frame for frame, _ in stack}
    if frame := called.get(("torch.utils.data.dataloader", "_get_iterator")):
        for name in ("collate_fn", "dataset", "worker_init_fn"):
            yield f"DataLoader.{name}", getattr(frame.f_locals["self"], name)
    elif frame := called.get(("torch.multiprocessing.spawn", "start_processes")):
        for name in ("fn", "args"):
            yield f"spawn.{name}", frame.f_locals[name]
    for module, function in [
        ("multiprocessing.reduction", "dump"),
        ("torch.serialization", "save"),
        ("torch.distributed.distributed_c10d", "_object_to_tensor"),
    ]:
        if frame := called.get((module, function)):
            yield type(frame.f_locals["obj"]).__name__, frame.f_locals["obj"]


def _children(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from ((f"[{key!r}]", child) for key, child in value.items())
    elif isinstance(value, list | tuple | set | frozenset):
        yield from ((f"[{index}]", child) for index, child in enumerate(value))
    elif isinstance(value, functools.partial):
        yield from ((f".{name}", getattr(value, name)) for name in ("func", "args", "keywords"))
    elif isinstance(value, types.MethodType):
        yield ".__self__", value.__self__
    elif not isinstance(value, type | types.FunctionType | types.ModuleType):  # Those are pickled by name.
        for name, child in _state(value).items():
            if name in _ATTRIBUTE_TABLES and isinstance(child, dict):
                yield from ((f".{key}", item) for key, item in child.items())
            else:
                yield f".{name}", child


def _state(value: Any) -> dict[str, Any]:
    """What pickle would save, which `__getstate__` may have trimmed."""
    try:
        state = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)[2]
    except Exception:
        return {}
    parts = state if isinstance(state, tuple) else (state,)  # With `__slots__` there are two.
    return {name: child for part in parts if isinstance(part, dict) for name, child in part.items()}


def _name(value: Any) -> str:
    if isinstance(value, types.FunctionType):
        # `functools.wraps` gives a closure the name of the function that it wraps.
        name = getattr(value.__code__, "co_qualname", value.__qualname__)
        return "a lambda" if name.endswith("<lambda>") else f"the local function {name}"
    kind = value if isinstance(value, type) else type(value)
    if "<locals>" in kind.__qualname__:
        return f"{'' if value is kind else 'an instance of '}the local class {kind.__qualname__}"
    return f"a {kind.__module__}.{kind.__qualname__}".replace("builtins.", "")
