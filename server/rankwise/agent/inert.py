"""Proves of a simple function, such as a heartbeat or a logger's loop, that it can never start a collective.

A thread that runs one cannot release ranks that wait for each other, so it does not stand in the way of a verdict.
"""

import ast
import functools
import inspect
import sys
import textwrap
from types import CodeType, FunctionType, ModuleType
from typing import Any

_BUILTINS = frozenset({"print", "open", "len", "range", "str", "int", "float", "round", "min", "max", "sum", "repr"})
_MODULES = frozenset({"time", "os", "logging", "json", "datetime", "psutil", "gc", "math", "shutil", "sys"})
# Methods of events, queues, files and loggers. What a queue gives is only data until it is called, which is refused.
_METHODS = frozenset(
    {"wait", "is_set", "get", "task_done", "write", "flush", "close", "touch", "write_text", "exists", "append"}
    | {"debug", "info", "warning", "error", "format", "strip", "join"}
)
_DEEPEST = 4


def is_inert(code: CodeType, namespace: dict[str, Any], depth: int = 0) -> bool:
    """`namespace` holds the function's globals."""
    callees = _callees(code)
    if callees is None or depth > _DEEPEST:
        return False
    own = {*code.co_varnames, *code.co_freevars, *code.co_cellvars}
    for first, *attributes in callees:
        value = None if first in own else namespace.get(first)
        if type(value) is ModuleType:
            harmless = vars(value).get("__name__") in _MODULES
        elif attributes:
            harmless = attributes[-1] in _METHODS and attributes[-1] not in _methods_of_the_program(namespace)
        elif type(value) is FunctionType:
            harmless = is_inert(value.__code__, value.__globals__, depth + 1)
        elif value is None:
            harmless = first in _BUILTINS and first not in own
        else:
            harmless = value is sys.modules["time"].sleep
        if not harmless:
            return False
    return True


def _methods_of_the_program(namespace: dict[str, Any]) -> set[str]:
    """A method with a harmless name may still be the program's own."""
    classes = [value if issubclass(type(value), type) else type(value) for value in list(namespace.values())]
    return {
        name
        for kind in classes
        if str(kind.__module__).partition(".")[0] not in sys.stdlib_module_names
        for name in vars(kind)
    }


@functools.lru_cache(maxsize=256)
def _callees(code: CodeType) -> list[list[str]] | None:
    """The dotted name of everything that it calls. None if there is no source, or a callee has no name."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, SyntaxError, ValueError):
        return None
    callees = []
    for node in ast.walk(tree):
        if isinstance(node, ast.For) and not isinstance(node.iter, ast.Call):
            return None  # A generator or a loader would run the program's code.
        if isinstance(node, ast.Call):
            names, callee = [], node.func
            while isinstance(callee, ast.Attribute):
                names.append(callee.attr)
                callee = callee.value
            if not names and not isinstance(callee, ast.Name):
                return None
            callees.append([callee.id if isinstance(callee, ast.Name) else "", *reversed(names)])
    return callees
