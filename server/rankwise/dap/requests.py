"""Checks the arguments of each request as it arrives, so that a handler can rely on them.

Keys that are not listed pass unchecked, since editors add their own. `options` checks a launch configuration.
"""

import reprlib
from collections.abc import Mapping
from typing import Any

from rankwise.dap.kinds import COUNT, FLAG, POSITIVE, STEPPING, TEXT, Kind
from rankwise.dap.wire import Message, RequestError

_Shape = Kind | Mapping[str, "_Shape"] | list["_Shape"]
"""A single value, an object by its keys, or a list by its one kind of item. A key that ends in `?` may be left out."""

_CONDITIONS: dict[str, _Shape] = {"condition?": TEXT, "hitCondition?": TEXT}
_SOURCE: _Shape = {"path?": TEXT, "sourceReference?": COUNT}
_STEP: _Shape = {"threadId": COUNT, "singleThread?": FLAG}
_FORMAT: dict[str, _Shape] = {"format?": {"hex?": FLAG}}

_ARGUMENTS: dict[str, _Shape] = {
    "initialize": {"linesStartAt1?": FLAG, "pathFormat?": TEXT},
    "restart": {"arguments?": {}},
    "setBreakpoints": {"source": _SOURCE, "breakpoints?": [{"line": POSITIVE, "logMessage?": TEXT, **_CONDITIONS}]},
    "setFunctionBreakpoints": {"breakpoints": [{"name": TEXT, **_CONDITIONS}]},
    "setExceptionBreakpoints": {"filters": [TEXT], "filterOptions?": [{"filterId": TEXT}], "exceptionOptions?": [{}]},
    "continue": {"threadId?": COUNT, "singleThread?": FLAG},
    "pause": {"threadId?": COUNT},
    "next": _STEP,
    "stepIn": _STEP,
    "stepOut": _STEP,
    "stackTrace": {"threadId": COUNT, "startFrame?": COUNT, "levels?": COUNT},
    "scopes": {"frameId": COUNT},
    "variables": {"variablesReference": COUNT, "filter?": TEXT, "start?": COUNT, "count?": COUNT, **_FORMAT},
    "setVariable": {"variablesReference": COUNT, "name": TEXT, "value": TEXT, **_FORMAT},
    "setExpression": {"expression": TEXT, "value": TEXT, "frameId?": COUNT, **_FORMAT},
    "evaluate": {"expression": TEXT, "frameId?": COUNT, "context?": TEXT, **_FORMAT},
    "completions": {"text": TEXT, "column": COUNT, "line?": COUNT, "frameId?": COUNT},
    "exceptionInfo": {"threadId": COUNT},
    "source": {"source?": _SOURCE, "sourceReference?": COUNT},
    "rankwise/setStepping": {"stepping": STEPPING},
    "rankwise/focus": {"rank?": COUNT, "threadId?": COUNT},
    "rankwise/compare": {"expression": TEXT, "frameId?": COUNT},
}


def checked_arguments(command: str, arguments: Any) -> Message:
    """Returns them without the listed keys that are null, which DAP's clients send for ones that they leave out."""
    checked: Message = _check({} if arguments is None else arguments, _ARGUMENTS.get(command, {}), command, "")
    return checked


def _check(value: Any, shape: _Shape, command: str, path: str) -> Any:
    def refuse(expected: str) -> RequestError:
        subject = f"'{path}' in the request {command}" if path else f"The arguments of {command}"
        return RequestError(f"{subject} must be {expected}, not {reprlib.repr(value)}.")

    if isinstance(shape, Kind):
        if not shape.fits(value):
            raise refuse(shape.expected)
        return value
    if isinstance(shape, list):
        if not isinstance(value, list):
            raise refuse("a list")
        return [_check(item, shape[0], command, f"{path}[{index}]") for index, item in enumerate(value)]
    if not isinstance(value, dict):
        raise refuse("an object")
    checked = dict(value)
    for key, inner in shape.items():
        name = key.removesuffix("?")
        inside = f"{path}.{name}" if path else name
        if (item := checked.pop(name, None)) is not None:
            checked[name] = _check(item, inner, command, inside)
        elif name == key:
            raise RequestError(f"The request {command} lacks '{inside}'.")
    return checked
