"""`with` and `try`: code that runs around a body, however that body is left."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from functools import reduce

from rankwise.analysis.domain import join
from rankwise.analysis.domain.conditions import NEVER
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.memory import now
from rankwise.analysis.domain.paths import Decision, Exit, Guard, PathState, Region, Truth, regions
from rankwise.analysis.domain.unions import atoms, objects
from rankwise.analysis.domain.values import AbstractObject, Arguments, Instance, Value
from rankwise.analysis.interpreter import assignments, attributes, calls, expressions, merging, statements, syntax
from rankwise.analysis.interpreter.state import State

# These say nothing about a rank's own data, so all ranks catch them alike.
_SHARED = frozenset(
    {
        "StopIteration",
        "KeyboardInterrupt",
        "SystemExit",
        "ImportError",
        "ModuleNotFoundError",
        "AttributeError",
        "TypeError",
        "NameError",
        "NotImplementedError",
        "FileExistsError",
    }
)
_EXPECTING = frozenset({"raises", "assertRaises", "assertRaisesRegex"})


def execute_with(state: State, node: ast.With | ast.AsyncWith, position: int = 0) -> None:
    if position == len(node.items):
        statements.block(state, node.body)
        return
    item = node.items[position]
    if isinstance(item.context_expr, ast.Call) and syntax.last_name(item.context_expr.func) in _EXPECTING:
        return  # A test does wrong on purpose here.
    manager = expressions.evaluate(state, item.context_expr)

    def body(value: Value) -> None:
        if item.optional_vars is not None:
            assignments.assign(state, item.optional_vars, value)
        execute_with(state, node, position + 1)

    found = atoms(manager, state.live & RANKS or state.live)
    only = found[0] if len(found) == 1 else None
    if isinstance(only, calls.Suspended):
        _with_generator(state, only, item.context_expr, body)
    elif type(only) is Instance and attributes.find(only.cls, "__enter__"):
        entered = calls.call_method(state, only, "__enter__", Arguments(), item.context_expr)
        leaving = Arguments(spread=AbstractObject())
        _finally(
            state, lambda: body(entered), lambda: calls.call_method(state, only, "__exit__", leaving, item.context_expr)
        )
    else:
        traits = reduce(operator.or_, (obj.traits for obj in objects(manager)), AbstractObject.traits)
        if any(isinstance(atom, calls.Suspended) for atom in found):
            state.models.not_followed(state, item.context_expr)
        outer = state.region
        if isinstance(item.context_expr, ast.Call) and syntax.last_name(item.context_expr.func) == "suppress":
            state.region = Region(
                outer, "try", item.context_expr, state.frame, state.guard, catches_attribute_error=True
            )
            if {syntax.last_name(each) for each in item.context_expr.args} - _SHARED:
                state.region.swallows = item.context_expr
        elif traits:
            state.region = Region(outer, "with", item.context_expr, state.frame, state.guard, traits)
        body(
            join.mapped(
                manager, state.live, lambda atom: atom if isinstance(atom, AbstractObject) else AbstractObject()
            )
        )
        state.region = outer


class _Detour:
    """Holds the exits of a body while the code after it runs, and then lets them go on."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.exits: list[Exit] = []
        self.when = NEVER
        self.guard: Guard | None = None

    def through(self, body: Callable[[], None]) -> None:
        state = self.state
        since = len(state.exits)
        body()
        exits = state.take_exits(since, "return", "break", "continue")
        self.when, self.guard = self.when | state.when, state.guard
        self.exits += exits
        merging.rejoin(state, exits)

    def resume(self) -> None:
        state = self.state
        if not self.exits:
            return
        live = state.live
        for departure in self.exits:
            path = departure.path
            departure.path = PathState(state.memory.snapshot(), path.when.on(live), path.guard, path.value)
            state.add_exit(departure)
        state.resume(self.when.on(live), self.guard)


def _finally(state: State, body: Callable[[], None], after: Callable[[], object]) -> None:
    detour = _Detour(state)
    detour.through(body)
    if state.live:
        after()
    detour.resume()


def _with_generator(state: State, manager: calls.Suspended, node: ast.expr, body: Callable[[Value], None]) -> None:
    frame, scope, statement = state.frame, state.scope, state.statement
    detour = _Detour(state)
    entered = False

    def on_yield(value: Value) -> None:
        nonlocal entered
        entered = True
        inside = state.frame, state.scope, state.statement
        state.frame, state.scope, state.statement = frame, scope, statement
        detour.through(lambda: body(value))
        state.frame, state.scope, state.statement = inside

    when = state.when
    calls.follow(state, manager.function, manager.arguments, node, on_yield)
    if not entered:
        state.when = when
        body(AbstractObject())
    detour.resume()


def execute_try(state: State, node: ast.Try) -> None:
    if node.finalbody:
        _finally(state, lambda: _handled(state, node), lambda: statements.block(state, node.finalbody))
    else:
        _handled(state, node)


def _handled(state: State, node: ast.Try) -> None:
    if not node.handlers:
        statements.block(state, node.body)
        return
    when, base = state.when, state.guard
    region = state.region = Region(state.region, "try", node, state.frame, base)
    caught = [_caught(handler) for handler in node.handlers]
    region.catches_attribute_error = any("AttributeError" in names for names in caught)
    start = state.memory.snapshot()
    statements.block(state, node.body)
    state.region = region.parent
    statements.block(state, node.orelse)
    paths = [state.set_aside()]
    for handler, names in zip(node.handlers, caught, strict=True):
        state.memory.restore(start)
        made = Decision(handler, node, state.frame, Truth(when, when))
        made.is_handler = True
        state.resume(when, Guard(base, made, True))
        if handler.name:
            assignments.bind(state, handler.name, AbstractObject())
        since, recorded = len(state.exits), len(state.facts.collectives)
        statements.block(state, handler.body)
        skips = any(departure.kind == "continue" for departure in state.exits[since:])
        if (skips or state.live & RANKS) and names - _SHARED and len(state.facts.collectives) == recorded:
            region.swallows = region.swallows or handler
            loop = next((each for each in regions(state.region) if each.kind == "loop"), None)
            if skips and loop is not None:
                loop.skipping.append((now(), region))
        paths.append(state.set_aside())
    merging.merge(state, paths)
    state.memory.release(start)


def _caught(handler: ast.ExceptHandler) -> set[str]:
    if handler.type is None:
        return {"BaseException"}
    return {
        syntax.last_name(each)
        for each in (handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type])
    }
