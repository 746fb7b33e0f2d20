"""Decides whether a breakpoint with a condition or a hit count stops, and reports one that cannot be evaluated.

pydevd's own way keeps quiet about a NameError, repeats any other error on every pass, and stops if either of the two
holds, where DAP asks for both.
"""

import functools
import traceback
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from . import positions


class Conditions:
    def __init__(self, report: Callable[[int, str | None], None]) -> None:
        """`report` gets a breakpoint's id and its first error, and None when it is first evaluated without one."""
        self._report = report
        self._hits: dict[int, int] = {}
        self._reported: set[tuple[int, bool]] = set()

    def holds(self, breakpoint: Any, frame: FrameType) -> bool:
        number, hit_condition = breakpoint.breakpoint_id, breakpoint.hit_condition
        positions.count_pass(frame)
        try:
            holds = not breakpoint.condition or _is_true(breakpoint.condition, frame)
            if holds and hit_condition:
                self._hits[number] = self._hits.get(number, 0) + 1
                holds = _is_true(hit_condition.replace("@HIT@", str(self._hits[number])), frame)
        except (Exception, SystemExit) as error:
            self._report_once(number, error)
            return False
        self._report_once(number, None)
        return holds

    def _report_once(self, number: int, error: BaseException | None) -> None:
        if (number, error is None) not in self._reported:
            self._reported.add((number, error is None))
            self._report(number, None if error is None else traceback.format_exception_only(error)[-1].strip())


@functools.lru_cache(maxsize=64)
def _compile(text: str) -> CodeType:
    return compile(text.strip(), "<condition>", "eval")


def _is_true(text: str, frame: FrameType) -> bool:
    code = _compile(text)
    if any(isinstance(constant, CodeType) for constant in code.co_consts):  # A generator would see only globals.
        return bool(eval(code, {**frame.f_globals, **frame.f_locals}))
    return bool(eval(code, frame.f_globals, frame.f_locals))
