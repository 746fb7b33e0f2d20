"""After DDP has "marked a variable as ready twice": finds the parameter, and how the failed `backward` reaches it."""

import functools
import inspect
import os
import re
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from ..runtime.protocol.frames import library_of
from ..runtime.protocol.gradients import ReadyTwice
from . import ddp, stacks

_INDEX = re.compile(r"Parameter at index (\d+)\b.* has been marked as ready twice")
_BACKWARD = ("torch.autograd", "backward")
_CALLS_OF_A_MODULE = ("forward", "__call__", "_wrapped_call_impl", "_call_impl")
_MOST_NODES = 500_000


def after(error: BaseException, stack: stacks.Stack) -> ReadyTwice | None:
    if not (found := _INDEX.search(str(error))):
        return None
    index = int(found[1])
    calls = [frame for frame, _ in stack if (stacks.module_of(frame), frame.f_code.co_name) == _BACKWARD]
    graph = list(_nodes(calls[-1])) if calls else []
    wrappers = [each for each, _ in ddp.unfinished() if index < len(each.names)]
    if len(wrappers) > 1:
        reached = _leaves(list(_nodes(calls[0]))) if calls else set()
        wrappers = [each for each in wrappers if id(each.parameters[index]) in reached]
    if len(wrappers) != 1:
        return None
    [wrapper] = wrappers
    parameter = wrapper.parameters[index]
    checkpointed = [_callee(function) for node in graph if (function := _run_by(node)) is not None]
    # If it was raised in a `backward` within `backward`, the frame that has called that one has the checkpoint.
    nested = _checkpoint_in(_caller(calls[0], stack)) if len(calls) > 1 else None
    holder = next((each for each in checkpointed if _holds(each, parameter)), None)
    culprit = holder if nested is None else nested
    sinks = [getattr(node, "ddp_weakref", None) for node in graph]
    return ReadyTwice(
        wrapper.names[index],
        wrapper.wrapping,
        None if culprit is None else _name(culprit, wrapper),
        sum(each is culprit for each in checkpointed),
        id(parameter) in _leaves(graph),
        sum(sink is not None and sink() is wrapper.model for sink in sinks),
        bool(checkpointed),
    )


def _caller(frame: FrameType, stack: stacks.Stack) -> FrameType:
    frames = [each for each, _ in stack]
    return frames[frames.index(frame) + 1]


def _checkpoint_in(frame: FrameType) -> Any:
    function = _run_by(frame.f_locals.get("ctx"))
    return None if function is None else _callee(function)


def _nodes(call: FrameType) -> Iterator[Any]:
    """Of the graph that a call of `torch.autograd.backward` was given. A failed pass leaves its edges as they were."""
    tensors = call.f_locals.get("tensors", ())
    roots = tensors if isinstance(tensors, list | tuple) else [tensors]
    waiting, seen = [getattr(each, "grad_fn", None) for each in roots], set[Any]()
    while waiting and len(seen) < _MOST_NODES:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            yield node


def _leaves(graph: list[Any]) -> set[int]:
    return {id(node.variable) for node in graph if type(node).__name__ == "AccumulateGrad"}


def _run_by(node: Any) -> Any:
    """torch's reentrant checkpoint keeps its function under this name, and so do the copies in other libraries."""
    return getattr(node, "__dict__", {}).get("run_function")


def _callee(function: Any) -> Any:
    """The module that is called, if that can be seen, and otherwise the function's code."""
    module = sys.modules["torch"].nn.Module
    bound: tuple[Any, ...] = ()
    while isinstance(function, functools.partial):
        function, bound = function.func, function.args
    owner = getattr(function, "__self__", bound[0] if bound else function)
    if isinstance(owner, module) and (owner is function or getattr(function, "__name__", "") in _CALLS_OF_A_MODULE):
        return owner
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code and library_of(code.co_filename):  # Such as `custom_forward`, whose name would tell the user nothing.
        held = [owner, *inspect.getclosurevars(function).nonlocals.values()] if inspect.isroutine(function) else []
        return next((each for each in held if isinstance(each, module)), code)
    return code or type(function)


def _holds(callee: Any, parameter: Any) -> bool:
    return isinstance(callee, sys.modules["torch"].nn.Module) and any(each is parameter for each in callee.parameters())


def _name(callee: Any, wrapper: ddp.Wrapper) -> str:
    if hasattr(callee, "co_filename"):
        return f"{callee.co_name} ({os.path.basename(callee.co_filename)}:{callee.co_firstlineno})"
    path = next((name for name, module in wrapper.model.module.named_modules() if module is callee), "")
    kind = (callee if isinstance(callee, type) else type(callee)).__name__
    return f"{ddp.plain_name(path)} ({kind})" if path else kind
