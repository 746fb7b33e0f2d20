"""Finds out how far a thread has come: by the counters of its loops, and by how often it has passed a breakpoint."""

import ast
import collections
import functools
import linecache
import os
import re
import warnings
import zlib
from types import CodeType, FrameType
from typing import NamedTuple

from ...runtime.protocol.collectives import SETUP
from ...runtime.protocol.frames import PLUMBING
from ...runtime.protocol.positions import LoopCounter, Position
from .. import groups, stacks
from ..hooks import loaders

_SAME_START = re.compile(r"\d+|(?!.*rank).*(epoch|step|iter).*", re.IGNORECASE)
"""Any other first value may be the rank's own, as in `range(start, end)` over its share of the data."""

_Chain = tuple[tuple[CodeType, int], ...]
_passes: collections.Counter[_Chain] = collections.Counter()


class _Loop(NamedTuple):
    header: range
    """Its rows before the body."""
    counter: str | None
    steady: bool
    """The counter holds for a whole iteration. Otherwise it can be compared only on one line."""


def count_pass(frame: FrameType) -> None:
    _passes[_chain(stacks.from_frame(frame))] += 1


def passes() -> Position:
    """All that can be said of a thread that is running."""
    return Position(passes={_site(chain): count for chain, count in list(_passes.items())})


def of(stack: stacks.Stack, is_rank: bool = True) -> Position:
    try:
        return _read(stack, is_rank)
    except RuntimeError:  # Another thread has changed a table meanwhile. That must not cost the stop.
        return Position(site=_site(_chain(stack)))


def _read(stack: stacks.Stack, is_rank: bool) -> Position:
    counters, counted = [], False
    for frame, row in reversed(stack):
        if stacks.library_of_frame(frame) in PLUMBING:
            continue
        for loop in _loops_around(frame.f_code.co_filename, row):
            if loop.counter:
                name, value = loop.counter, frame.f_locals.get(loop.counter)
            else:
                name, value = "batches fetched", loaders.batches_fetched(frame.f_code, loop.header)
            counted = type(value) is int
            if type(value) is int:
                where = f"{os.path.basename(frame.f_code.co_filename)}:{loop.header.start}:{'' if loop.steady else row}"
                counters.append(LoopCounter(where, name, value))
    described = groups.describe() if is_rank and not groups.transfers else {}
    collectives = {name: sum(group.started.values()) for name, group in described.items() if name != SETUP}
    return Position(tuple(counters), counted, _site(_chain(stack)), passes().passes, collectives)


def _chain(stack: stacks.Stack) -> _Chain:
    return tuple((frame.f_code, row) for frame, row in stack)


def _site(chain: _Chain) -> str:
    return f"{zlib.crc32(repr([(code.co_name, row) for code, row in chain]).encode()):x}"


@functools.lru_cache(maxsize=32)
def _parse(filename: str) -> ast.AST | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):
        return None


@functools.lru_cache(maxsize=1024)
def _loops_around(filename: str, row: int) -> tuple[_Loop, ...]:
    """Those of the line's own function, outermost first."""
    loops: list[_Loop] = []
    node = _parse(filename)
    while node is not None:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and row >= node.body[0].lineno:
            loops.clear()
        elif isinstance(node, ast.For):
            loops.append(
                _Loop(range(node.lineno, node.body[0].lineno), _counter_of_for(node), steady=row >= node.body[0].lineno)
            )
        elif isinstance(node, ast.While):
            loops.append(_Loop(range(node.lineno, node.lineno), _counter_of_while(node), steady=False))
        blocks = (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt | ast.ExceptHandler))
        node = next((child for child in blocks if child.lineno <= row <= (child.end_lineno or 0)), None)
    return tuple(loops)


def _counter_of_for(loop: ast.For) -> str | None:
    call, target = loop.iter, loop.target
    while isinstance(call, ast.Call) and _name_of(call) == "tqdm" and call.args:
        call = call.args[0]
    if not isinstance(call, ast.Call):
        return None
    starts = [keyword.value for keyword in call.keywords if keyword.arg == "start"]
    if _name_of(call) == "enumerate" and isinstance(target, ast.Tuple) and target.elts:
        target, starts = target.elts[0], starts + call.args[1:]
    elif _name_of(call) in ("range", "trange"):
        starts = call.args[:-1][:1]
    elif _name_of(call) == "count":
        starts += call.args[:1]
    else:
        return None
    alike = all(_SAME_START.fullmatch(ast.unparse(start)) for start in starts)
    return target.id if alike and isinstance(target, ast.Name) else None


def _name_of(call: ast.Call) -> str | None:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", None)


def _counter_of_while(loop: ast.While) -> str | None:
    tested = {node.id for node in ast.walk(loop.test) if isinstance(node, ast.Name)}
    raised = (
        node.target.id
        for node in loop.body
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name) and ast.unparse(node.value) == "1"
    )
    return next((name for name in raised if name in tested), None)
