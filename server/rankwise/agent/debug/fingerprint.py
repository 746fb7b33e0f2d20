"""Boils a value down to what ranks can be compared by. No tensor leaves its rank.

A value is compared by what it holds, never by its `repr`, and nothing is consumed. A part whose contents cannot be
read is listed as opaque, so that nobody calls two values equal on the strength of what was left out.
"""

import collections
import enum
import hashlib
import inspect
import itertools
import re
import sys
import types
import warnings
import zlib
from collections.abc import Iterable, Mapping, MappingView, Set
from typing import Any

from .. import tensors

QUICK, THOROUGH = 1 << 28, 1 << 37
"""How many elements of tensors and arrays are read."""

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_DEEPEST, _MOST_PARTS, _MOST_ITEMS = 24, 100_000, 250_000
_MOST_SHOWN, _LONGEST_SHOWN = 5000, 80
_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes, type(...), range})
_MODULE_GENERATORS = re.compile(r"(named_)?(parameters|buffers|children|modules)")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

_Children = Iterable[tuple[str, Any]]
"""Each with the text that gets there from its parent. Those with an empty text have no name that a user could type."""


class _OpaqueError(Exception):
    """The text completes "cannot be compared: ..."."""


def of(value: Any, preview: str, elements: int = THOROUGH) -> dict[str, Any]:
    """For the kind `value`, `parts` has a checksum by path, `items` one for each item of a flat list, by the list's
    path, `shown` a short text for the first leaves, and `opaque` the reason for each path that could not be read."""
    walk = _Walk(elements)
    if tensors.is_tensor(value):
        return {"kind": "tensor", "sharded": tensors.is_shard(value), **walk.describe_tensor(value)}
    if _is_module(value):
        return walk.describe_model(value)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        walk.visit(value, "", ())
    described = {"kind": "value", "type": type(value).__name__, "value": _ADDRESS.sub("", preview)}
    return described | {name: getattr(walk, name) for name in ("parts", "items", "shown", "opaque", "sharded")}


def _digest(text: str | bytes) -> str:
    data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
    return hashlib.blake2b(data, digest_size=8).hexdigest()


class _Walk:
    def __init__(self, elements: int) -> None:
        self.parts: dict[str, str] = {}
        self.items: dict[str, str] = {}
        self.shown: dict[str, str] = {}
        self.opaque: dict[str, str] = {}
        self.sharded = False
        self._elements_left, self._parts_left, self._items_left = elements, _MOST_PARTS, _MOST_ITEMS

    def describe_tensor(self, tensor: Any) -> dict[str, Any]:
        described = {"shape": tensors.shape(tensor), "dtype": tensors.dtype(tensor), "device": str(tensor.device)}
        try:
            checksum = self._checksum(tensor)
        except _OpaqueError as error:
            raise ValueError(f"the tensor {described['shape']} cannot be compared: {error}") from None
        figures = {name: "" if each is None else f"{each:.7g}" for name, each in tensors.statistics(tensor).items()}
        return described | figures | {"checksum": checksum}

    def describe_model(self, model: Any) -> dict[str, Any]:
        sharded = any("FullyShardedDataParallel" in type(module).__name__ for module in model.modules())
        everything = dict(model.named_parameters())
        parameters = {name: each for name, each in everything.items() if not sharded and not tensors.is_shard(each)}
        gradients = {name: each.grad for name, each in parameters.items() if each.grad is not None}
        described: dict[str, Any] = {"kind": "model", "shards": len(everything) - len(parameters)}
        for part, named in [("parameters", parameters), ("gradients", gradients), ("buffers", model.named_buffers())]:
            described[part] = {name: self._leaf(each, f".{name}") for name, each in dict(named).items()}
        return described | {"opaque": self.opaque}

    def _leaf(self, tensor: Any, path: str) -> str:
        try:
            return self._tensor(tensor)
        except _OpaqueError as error:
            self.opaque.setdefault(path, str(error))
            return ""

    def _checksum(self, tensor: Any) -> str:
        if reason := tensors.unreadable(tensor):
            raise _OpaqueError(reason)
        self._spend(tensor.numel())
        return tensors.checksum(tensor)

    def _spend(self, elements: int) -> None:
        if elements > self._elements_left:
            raise _OpaqueError("it is too large")
        self._elements_left -= elements

    def _tensor(self, tensor: Any) -> str:
        self.sharded |= tensors.is_shard(tensor)
        held = [tensor.coalesce().indices(), tensor.coalesce().values()] if tensor.is_sparse else [tensor]
        checksums = [] if tensor.is_meta else map(self._checksum, held)
        return " ".join([tensors.shape(tensor), tensors.dtype(tensor), *(f"checksum {each}" for each in checksums)])

    def visit(self, value: Any, path: str, ancestors: tuple[int, ...], named: bool = True) -> None:
        """Below a child that has no name, everything is added to the checksum of `path`."""
        try:
            self._parts_left -= 1
            if self._parts_left < 0 or len(ancestors) > _DEEPEST:
                raise _OpaqueError("it is too large" if self._parts_left < 0 else "it is nested too deeply")
            own, children = self._open(value, path, ancestors, named)
            self.parts[path] = _digest(self.parts.get(path, "") + own)
            for step, child in children:
                if self._parts_left < 0:
                    raise _OpaqueError("it is too large")
                if not (named and step):
                    self.parts[path] = _digest(self.parts[path] + step)
                self.visit(child, path + step if named else path, (*ancestors, id(value)), named and bool(step))
        except Exception as error:
            reason = str(error) if isinstance(error, _OpaqueError) else f"reading it raised {type(error).__name__}"
            self.opaque.setdefault(path, reason)

    def _open(self, value: Any, path: str, ancestors: tuple[int, ...], named: bool) -> tuple[str, _Children]:
        """A text for what the value holds itself, and its children."""
        kind = type(value)
        name = f"{kind.__qualname__} "
        if kind in _SCALARS or isinstance(value, enum.Enum):
            self._show([(path, repr(value))], named)
            return name + repr(value), ()
        if id(value) in ancestors:
            return f"ancestor {ancestors.index(id(value))}", ()
        if tensors.is_tensor(value):
            self._show([(path, described := self._tensor(value))], named)
            return described, ()
        if _is_a(value, "numpy", "ndarray") and kind.__name__ != "MaskedArray":
            self._spend(value.size)
            if value.dtype.hasobject:
                return f"{name}{value.shape}", [("", value.tolist())]
            return f"{name}{value.shape}{value.dtype}{_digest(value.tobytes())}", ()
        if isinstance(value, Set) and not isinstance(value, MappingView):
            return name + "".join(sorted(self._member(item, path, ancestors) for item in value)), ()
        if isinstance(value, list | tuple | collections.deque | MappingView):
            items = list(value)  # type: ignore[arg-type]
            if not _SCALARS.issuperset(map(type, items)):
                return name, ((f"[{index}]", item) for index, item in enumerate(items))
            texts = list(map(repr, items))
            self._show(((f"{path}[{index}]", text) for index, text in enumerate(texts)), named)
            if named and len(texts) <= self._items_left:
                self._items_left -= len(texts)
                self.items[path] = "".join(f"{zlib.crc32(text.encode(errors='replace')):08x}" for text in texts)
            return name + ",".join(texts), ()
        if isinstance(value, collections.OrderedDict):  # Unlike other mappings, it is equal only in the same order.
            name += repr(list(filter(_is_literal, value)))
        return name, _children(value)

    def _show(self, texts: Iterable[tuple[str, str]], named: bool) -> None:
        room = _MOST_SHOWN - len(self.shown) if named else 0
        for path, text in itertools.islice(texts, room):
            self.shown[path] = text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."

    def _member(self, item: Any, path: str, ancestors: tuple[int, ...]) -> str:
        """A set's order differs between processes that agree, so each member gets a checksum of its own."""
        before = self.parts.pop(path, None)
        self.visit(item, path, (*ancestors, 0), named=False)
        checksum = self.parts.pop(path, "")
        self.parts |= {} if before is None else {path: before}
        return checksum


def _is_a(value: Any, module: str, name: str) -> bool:
    """Of a class that the program may not have imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_module(value: Any) -> bool:
    return _is_a(value, "torch.nn", "Module")


def _children(value: Any) -> _Children:
    if isinstance(value, Mapping):
        return [
            (f"[{key!r}]", item) if _is_literal(key) else (f"[key #{index}]", (key, item))
            for index, (key, item) in enumerate(value.items())
        ]
    if isinstance(value, types.ModuleType):
        return [("", value.__name__)]
    if isinstance(value, type | types.MethodDescriptorType | types.WrapperDescriptorType):
        return [("", value.__qualname__)]
    if isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [("", (value.__qualname__, value.__code__.co_firstlineno, value.__defaults__, cells))]
    if isinstance(value, types.MethodType):
        return [("", value.__func__), (".__self__", value.__self__)]
    if isinstance(value, types.GeneratorType):
        return _anew(value)
    if _is_module(value):
        held = (*value.named_parameters(), *value.named_buffers(), *_settings(value))
        return [(f".{name}", each) for name, each in held]
    if _is_a(value, "torch", "Generator"):
        return [(".get_state()", value.get_state())]
    if callable(getattr(type(value), "state_dict", None)):
        return [(".state_dict()", value.state_dict())]
    kinds = type(value).__mro__[:-1]
    if any(map(_is_native, kinds)) or any("__reduce__" in vars(kind) for kind in kinds):
        return _pickled(value)
    slots = [name for kind in kinds for name, each in vars(kind).items() if inspect.ismemberdescriptor(each)]
    stored = {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
    return [(f".{name}", item) for name, item in stored.items()]


def _settings(model: Any) -> _Children:
    """The plain attributes of its modules, such as `training` and a dropout's `p`."""
    for prefix, module in model.named_modules():
        for name, each in vars(module).items():
            if not name.startswith("_") and _is_literal(each):
                yield f"{prefix}.{name}".lstrip("."), each


def _is_literal(key: Any) -> bool:
    return type(key) in _SCALARS or (type(key) is tuple and all(map(_is_literal, key)))


def _is_native(kind: type) -> bool:
    """Whether its instances may hold more than their attributes."""
    made_in_python = kind.__flags__ & _HEAP_TYPE and not kind.__flags__ & _IMMUTABLE_TYPE
    is_marker = kind.__basicsize__ == object.__basicsize__  # Such as `Generic`.
    return not is_marker and (not made_in_python or isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType))


def _pickled(value: Any) -> _Children:
    """What pickle would save, as the state of a `random.Random`, or the list and the index of an iterator."""
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:
        raise _OpaqueError(f"a {type(value).__name__} does not show what it holds") from None
    if isinstance(recipe, str):
        return [("", recipe)]
    padded: list[Any] = [*recipe, None, None, None]
    make, arguments, state, items, pairs = padded[:5]
    is_named = type(state) is dict and all(type(name) is str for name in state)
    attributes = [(f".{name}", item) for name, item in state.items()] if is_named else [("", state)]
    return [("", (getattr(make, "__name__", ""), arguments, list(items or ()), list(pairs or ()))), *attributes]


def _anew(generator: Any) -> _Children:
    """A module's generator that has not started, such as `model.parameters()`, can be made a second time."""
    name, frame = generator.gi_code.co_name, generator.gi_frame
    if frame is None:
        return ()
    arguments = dict(frame.f_locals)
    is_torchs = frame.f_globals.get("__name__") == "torch.nn.modules.module" and _MODULE_GENERATORS.fullmatch(name)
    if not is_torchs or inspect.getgeneratorstate(generator) != inspect.GEN_CREATED or arguments.get("memo"):
        raise _OpaqueError("reading a generator would consume it")
    return [(f"[{index}]", item) for index, item in enumerate(getattr(frame.f_globals["Module"], name)(**arguments))]
