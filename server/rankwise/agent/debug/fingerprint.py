"""Boils a value down to what ranks can be compared by. No tensor leaves its rank."""

import dataclasses
import hashlib
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from .. import tensors

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_DEEPEST = 12


def of(value: Any, preview: str) -> dict[str, Any]:
    """`parts` maps the names of a model's or a container's leaves to their checksums."""
    if tensors.is_tensor(value):
        return {"kind": "tensor", "sharded": tensors.is_shard(value), **_tensor(value)}
    if isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ())):
        return _model(value)
    parts = {path: _checksum(leaf) for path, leaf in _leaves(value, "", ())}
    return {"kind": "value", "type": type(value).__name__, "value": _ADDRESS.sub("", preview), "parts": parts}


def _tensor(tensor: Any) -> dict[str, Any]:
    described = {"shape": tensors.shape(tensor), "dtype": tensors.dtype(tensor), "device": str(tensor.device)}
    if reason := tensors.unreadable(tensor):
        raise ValueError(f"the tensor {described['shape']} cannot be compared: {reason}")
    figures = {name: "" if figure is None else f"{figure:.7g}" for name, figure in tensors.statistics(tensor).items()}
    return described | figures | {"checksum": tensors.checksum(tensor)}


def _model(model: Any) -> dict[str, Any]:
    sharded = any("FullyShardedDataParallel" in type(module).__name__ for module in model.modules())
    everything = dict(model.named_parameters())
    parameters = {name: each for name, each in everything.items() if not sharded and not tensors.is_shard(each)}
    return {
        "kind": "model",
        "shards": len(everything) - len(parameters),
        "parameters": {name: _checksum(each) for name, each in parameters.items()},
        "gradients": {name: _checksum(each.grad) for name, each in parameters.items() if each.grad is not None},
        "buffers": {name: _checksum(each) for name, each in model.named_buffers()},
    }


def _leaves(value: Any, path: str, ancestors: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    if id(value) in ancestors or len(ancestors) > _DEEPEST:
        return
    children: list[tuple[str, Any]] = []
    if isinstance(value, Mapping):
        children = [(f"[{key!r}]", item) for key, item in value.items()]
    elif isinstance(value, list | tuple) and not all(isinstance(item, int | float | str) for item in value):
        children = [(f"[{index}]", item) for index, item in enumerate(value)]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        children = [(f".{field.name}", getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    elif not isinstance(value, type) and callable(getattr(type(value), "state_dict", None)):
        children = [(".state_dict()", value.state_dict())]
    elif _has_default_repr(value) or type(value).__name__.endswith("Namespace"):
        children = [(f".{name}", item) for name, item in getattr(value, "__dict__", {}).items()]
    if not children:
        yield path, value
    for step, child in children:
        yield from _leaves(child, path + step, (*ancestors, id(value)))


def _checksum(value: Any) -> str:
    if tensors.is_tensor(value):
        if (reason := tensors.unreadable(value)) and value.is_cuda:
            raise ValueError(f"a tensor cannot be compared: {reason}")
        return f"{tensors.shape(value)} {tensors.dtype(value)} {reason or tensors.checksum(value)}"
    if type(value).__name__ == "ndarray" and not value.dtype.hasobject:
        data = f"{value.shape}{value.dtype}".encode() + value.tobytes()
    else:
        # A set's order, and an object's address, differ between processes that agree.
        text = repr(sorted(map(repr, value))) if isinstance(value, set | frozenset) else repr(value)
        data = (text if isinstance(value, str) else _ADDRESS.sub("", text)).encode(errors="backslashreplace")
    return hashlib.blake2b(data, digest_size=4).hexdigest()


def _has_default_repr(value: Any) -> bool:
    return not any("__repr__" in vars(kind) for kind in type(value).__mro__[:-1])
