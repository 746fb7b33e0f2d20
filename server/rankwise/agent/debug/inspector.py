"""Reads the variables of a rank that the debugger cannot stop, because it waits in native code."""

import itertools
import reprlib
from collections.abc import Mapping
from types import FrameType
from typing import Any

from ...runtime.protocol.messages import Evaluate, Fingerprint, FingerprintResult, ForgetValues, ListChildren, ListScope
from .. import link, stacks, tensors
from . import display, fingerprint, guard

_MOST_CHILDREN = 300
_LEAVES = (str, bytes, int, float, complex, type(None))


class _Preview(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = 200
        self.maxlist = self.maxtuple = self.maxdict = self.maxset = 20
        self.maxlevel = 3

    def repr1(self, x: Any, level: int) -> str:
        return tensors.summary(x) if tensors.is_tensor(x) else super().repr1(x, level)


def _children(value: Any) -> list[tuple[str, Any, str]]:
    if tensors.is_tensor(value):
        return tensors.children(value)
    if isinstance(value, Mapping):
        return [(repr(key), item, f"[{key!r}]") for key, item in itertools.islice(value.items(), _MOST_CHILDREN)]
    if isinstance(value, list | tuple):
        return [(str(index), item, f"[{index}]") for index, item in enumerate(value[:_MOST_CHILDREN])]
    # Stored attributes only: a property is the program's code.
    return [(name, item, f".{name}") for name, item in getattr(value, "__dict__", {}).items()]


def _frame(depth: int) -> FrameType:
    """Depths count from the outermost frame, which is 1."""
    stack = stacks.standing()
    if depth > len(stack):
        raise LookupError("the rank has moved on")
    return stack[-depth][0]


def _evaluate(expression: str, depth: int) -> Any:
    frame = _frame(depth)
    return eval(expression, {**frame.f_globals, **frame.f_locals})


class Inspector:
    def __init__(self) -> None:
        self._references = itertools.count(1)
        self._values: dict[int, tuple[Any, str]] = {}

    def handlers(self) -> link.Handlers:
        return {
            ListScope: lambda request: self.scope(request.depth, request.name),
            ListChildren: lambda request: self.children(request.reference),
            Evaluate: lambda request: self.evaluate(request.expression, request.depth),
            Fingerprint: lambda request: self.fingerprint(request.expression, request.depth),
            FingerprintResult: lambda _: self.fingerprint_result(),
            ForgetValues: lambda _: self.forget(),
        }

    def forget(self) -> None:
        self._values.clear()
        display.results.clear()

    def scope(self, depth: int, name: str) -> list[dict[str, Any]]:
        frame = _frame(depth)
        variables = dict(frame.f_locals if name == "Locals" else frame.f_globals)
        with guard.only_among(()):
            return [self._variable(key, value, key) for key, value in variables.items() if not key.startswith("__")]

    def children(self, reference: int) -> list[dict[str, Any]]:
        parent, expression = self._values[reference]
        with guard.only_among(()):
            return [self._variable(name, value, expression + step) for name, value, step in _children(parent)]

    def evaluate(self, expression: str, depth: int) -> dict[str, Any]:
        with guard.only_among(()):
            display.results[:] = [value := _evaluate(expression, depth)]
            return self._variable(expression, value, f"({expression})")

    def fingerprint(self, expression: str, depth: int) -> dict[str, Any]:
        with guard.only_among(()):
            value = _evaluate(expression, depth)
            return fingerprint.of(value, _preview(value))

    def fingerprint_result(self) -> dict[str, Any]:
        with guard.only_among(()):
            return fingerprint.of(display.results[0], "", fingerprint.QUICK)

    def _variable(self, name: str, value: Any, expression: str) -> dict[str, Any]:
        reference = 0 if issubclass(type(value), _LEAVES) else next(self._references)
        if reference:
            self._values[reference] = (value, expression)
        return {
            "name": name,
            "value": _preview(value),
            "type": type(value).__name__,
            "evaluateName": expression,
            "variablesReference": reference,
            "presentationHint": {"attributes": ["readOnly"]},
        }


def _preview(value: Any) -> str:
    try:
        return _Preview().repr(value)
    except Exception as error:
        return f"<{type(value).__name__}: {error}>"
