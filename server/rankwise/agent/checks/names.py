"""Finds the names of parameters and modules, as the unwrapped model has them."""

import collections
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

_WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_forward_module")
_HAVE_IT_AS_MODULE = ("DistributedDataParallel", "DataParallel")


def walk(module: Any, name: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, Any]]:
    """Its modules and parameters, in order. It reads their tables, and so calls none of the program's methods."""
    seen = set() if seen is None else seen
    seen.add(id(module))
    yield name, module
    prefix, is_wrapper = f"{name}." if name else "", type(module).__name__ in _HAVE_IT_AS_MODULE
    for key, parameter in list(vars(module).get("_parameters", {}).items()):
        if parameter is not None and id(parameter) not in seen:
            seen.add(id(parameter))
            yield (name or "the flat parameter") if key == "_flat_param" else prefix + key, parameter
    for key, child in _children(module):
        if id(child) not in seen:
            yield from walk(child, name if is_wrapper or key in _WRAPPED else prefix + key, seen)


def _children(module: Any) -> list[tuple[str, Any]]:
    return [(key, child) for key, child in list(vars(module).get("_modules", {}).items()) if child is not None]


class Names:
    def __init__(self) -> None:
        self._modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def note(self, module: Any, *_: Any) -> None:
        self._modules[id(module)] = module

    def _roots(self) -> list[Any]:
        modules = list(self._modules.values())
        inner = {id(child) for module in modules for _, child in _children(module)}
        return [module for module in modules if id(module) not in inner]

    def of_modules(self) -> dict[int, str]:
        """By id, of all that are within another."""
        members = (pair for root in self._roots() for pair in walk(root))
        return {id(each): name for name, each in members if name and "_modules" in vars(each)}

    def of(self, ids: Iterable[int], models: Sequence[Any]) -> dict[int, tuple[int, str]]:
        """By id, the position and a distinct name of those that a module has. Names within `models` come first."""
        wanted, found = set(ids), []
        for root in [*models, *self._roots()]:
            *_, model = _unnamed(root)
            kind = type(model).__name__
            members = [(id(each), name or kind) for name, each in walk(root) if id(each) in wanted] if wanted else []
            wanted -= {key for key, _ in members}
            found += [(key, kind, name) for key, name in members]
        is_ambiguous = len({name for *_, name in found}) < len(found)
        named, uses = {}, collections.Counter[str]()
        for position, (key, kind, name) in enumerate(found):
            full = f"{kind}.{name}" if is_ambiguous else name
            uses[full] += 1
            named[key] = (position, full if uses[full] == 1 else f"{full} ({uses[full]})")
        return named


def _unnamed(root: Any) -> Iterator[Any]:
    """The wrappers, and last the model in them."""
    for name, module in walk(root):
        if name:
            return
        yield module
