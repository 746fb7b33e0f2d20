"""`with` and `try`: code that runs around a body, however that body is left."""

from __future__ import annotations

import ast
from collections.abc import Callable

from rankwise.analysis import assignments, attributes, calls, collectives, expressions, mixing, statements, syntax
from rankwise.analysis.lanes import RANKS
from rankwise.analysis.paths import Decision, Exit, Guard, Outcome, Path, Region, Truth, regions
from rankwise.analysis.run import Run
from rankwise.analysis.values import Arguments, Thing, Value, atoms, things
from rankwise.libraries.vocabulary import Trait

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
_REGIONS = Trait.NO_GRAD | Trait.NO_SYNC | Trait.MAIN_FIRST | Trait.JOIN | Trait.ACCUMULATE | Trait.LOCKED


def execute_with(run: Run, node: ast.With | ast.AsyncWith, position: int = 0) -> None:
    if position == len(node.items):
        statements.block(run, node.body)
        return
    item = node.items[position]
    if isinstance(item.context_expr, ast.Call) and syntax.last_name(item.context_expr.func) in _EXPECTING:
        return  # A test does wrong on purpose here.
    manager = expressions.evaluate(run, item.context_expr)

    def body(value: Value) -> None:
        if item.optional_vars is not None:
            assignments.assign(run, item.optional_vars, value)
        execute_with(run, node, position + 1)

    found = atoms(manager, run.live & RANKS or run.live)
    only = found[0] if len(found) == 1 else None
    if isinstance(only, calls.Suspended):
        _with_generator(run, only, item.context_expr, body)
    elif isinstance(only, Thing) and only.cls is not None and attributes.find(only.cls, "__enter__"):
        entered = calls.call_method(run, only, "__enter__", Arguments(), item.context_expr)
        leaving = Arguments(spread=Thing())
        _finally(
            run, lambda: body(entered), lambda: calls.call_method(run, only, "__exit__", leaving, item.context_expr)
        )
    else:
        traits = Trait.NONE
        for thing in things(manager):
            traits |= thing.traits & _REGIONS
        if any(isinstance(atom, calls.Suspended) for atom in found):
            collectives.record(run, item.context_expr, "", "", "opaque")
        outer = run.region
        if isinstance(item.context_expr, ast.Call) and syntax.last_name(item.context_expr.func) == "suppress":
            run.region = Region(outer, "try", item.context_expr, run.frame, run.guard, catches_attribute_error=True)
            if {syntax.last_name(each) for each in item.context_expr.args} - _SHARED:
                run.region.swallows = item.context_expr
        elif traits:
            run.region = Region(outer, "with", item.context_expr, run.frame, run.guard, traits)
        body(mixing.mapped(manager, run.live, lambda atom: atom if isinstance(atom, Thing) else Thing()))
        run.region = outer


class _Detour:
    """Holds the exits of a body while the code after it runs, and then lets them go on."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.exits: list[Exit] = []
        self.lanes = 0
        self.guard: Guard | None = None

    def through(self, body: Callable[[], None]) -> None:
        run = self.run
        since = len(run.exits)
        body()
        exits = run.take_exits(since, "return", "break", "continue")
        self.lanes, self.guard = self.lanes | run.live, run.guard
        if exits:
            self.exits += exits
            run.meet([*(departure.path for departure in exits), run.set_aside()])

    def resume(self) -> None:
        run = self.run
        if not self.exits:
            return
        live = run.live
        for departure in self.exits:
            path = departure.path
            departure.path = Path(run.memory.snapshot(), path.lanes & live, path.guard, path.value)
            run.add_exit(departure)
        run.live, run.guard = self.lanes & live, self.guard


def _finally(run: Run, body: Callable[[], None], after: Callable[[], object]) -> None:
    detour = _Detour(run)
    detour.through(body)
    if run.live:
        after()
    detour.resume()


def _with_generator(run: Run, manager: calls.Suspended, node: ast.expr, body: Callable[[Value], None]) -> None:
    frame, scope, statement = run.frame, run.scope, run.statement
    detour = _Detour(run)
    entered = False

    def on_yield(value: Value) -> None:
        nonlocal entered
        entered = True
        inside = run.frame, run.scope, run.statement
        run.frame, run.scope, run.statement = frame, scope, statement
        detour.through(lambda: body(value))
        run.frame, run.scope, run.statement = inside

    live = run.live
    calls.follow(run, manager.function, manager.arguments, node, on_yield)
    if not entered:
        run.live = live
        body(Thing())
    detour.resume()


def execute_try(run: Run, node: ast.Try) -> None:
    if node.finalbody:
        _finally(run, lambda: _handled(run, node), lambda: statements.block(run, node.finalbody))
    else:
        _handled(run, node)


def _handled(run: Run, node: ast.Try) -> None:
    if not node.handlers:
        statements.block(run, node.body)
        return
    live, base = run.live, run.guard
    region = run.region = Region(run.region, "try", node, run.frame, base)
    caught = [_caught(handler) for handler in node.handlers]
    region.catches_attribute_error = any("AttributeError" in names for names in caught)
    start = run.memory.snapshot()
    statements.block(run, node.body)
    run.region = region.parent
    statements.block(run, node.orelse)
    paths = [run.set_aside()]
    for handler, names in zip(node.handlers, caught, strict=True):
        run.memory.restore(start)
        made = Decision(handler, node, run.frame, Truth(Outcome(live), Outcome(live)), doubt=False)
        made.is_handler = True
        run.live, run.guard = live, Guard(base, made, True)
        if handler.name:
            assignments.bind(run, handler.name, Thing())
        since, recorded = len(run.exits), len(run.facts.collectives)
        statements.block(run, handler.body)
        skips = any(departure.kind == "continue" for departure in run.exits[since:])
        if (skips or run.live & RANKS) and names - _SHARED and len(run.facts.collectives) == recorded:
            region.swallows = region.swallows or handler
            loop = next((each for each in regions(run.region) if each.kind == "loop"), None)
            if skips and loop is not None:
                loop.skipping.append((run.order, region))
        paths.append(run.set_aside())
    run.meet(paths)
    run.memory.release(start)


def _caught(handler: ast.ExceptHandler) -> set[str]:
    if handler.type is None:
        return {"BaseException"}
    return {
        syntax.last_name(each)
        for each in (handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type])
    }
