"""Calls. Project code is followed with its arguments, within a budget; libraries are looked up; the rest is unknown."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass

from rankwise.analysis import (
    attributes,
    branches,
    budget,
    builtin_calls,
    collectives,
    conditions,
    containers,
    expressions,
    forwards,
    library_calls,
    mixing,
    parameters,
    statements,
    syntax,
    unknown_calls,
    wrappers,
)
from rankwise.analysis import marks as marking
from rankwise.analysis.lanes import RANKS, Lanes
from rankwise.analysis.paths import Decision, Frame, Guard, Outcome, Path, Region, Truth, regions
from rankwise.analysis.run import Account, Run
from rankwise.analysis.values import (
    NONE,
    UNBOUND,
    Alternative,
    Argument,
    Arguments,
    Bound,
    Class,
    Const,
    External,
    Function,
    Mixed,
    Partial,
    Scope,
    Thing,
    Value,
    atoms,
    instance,
    marks_of_all,
    unknown,
)
from rankwise.libraries import index, types


@dataclass(eq=False)
class Suspended(Value):
    """A `@contextmanager` function that has been called, and runs when a `with` enters it."""

    function: Function
    arguments: Arguments


def evaluate(run: Run, node: ast.Call) -> Value:
    known = len(run.facts.hidden_attributes)
    callee = expressions.evaluate(run, node.func)
    hidden = callee.marks.hidden
    if len(run.facts.hidden_attributes) > known and _leads_to(node.func, run.facts.hidden_attributes[-1].site.node):
        hidden = run.facts.hidden_attributes[-1]
    arguments = Arguments([], {})
    for each in node.args:
        value = expressions.evaluate(run, each)
        if type(each) is not ast.Starred:
            if arguments.spread is None:
                arguments.positional.append(Argument(value, each))
        elif isinstance(value, Thing) and value.items is not None and (value.items or value.type == types.TUPLE):
            arguments.positional += [Argument(run.narrow(item)) for item in value.items]
        else:
            arguments.spread = value
    for keyword in node.keywords:
        value = expressions.evaluate(run, keyword.value)
        if keyword.arg is not None:
            arguments.keywords[keyword.arg] = Argument(value, keyword.value)
            continue
        if isinstance(value, Thing) and value.type == types.DICT and value.store is not None:
            for name, entry in value.store.values.items():
                entry = mixing.mapped(run.narrow(entry), run.live, lambda atom: NONE if atom is UNBOUND else atom)
                arguments.keywords[str(name)] = Argument(entry)
            if value.size is not None:
                continue
        arguments.spread = value
    result = call(run, callee, arguments, node) if run.live else Thing()
    return wrappers.around_wrapper(run, hidden, result) if hidden is not None else result


def _leads_to(callee: ast.AST, attribute: ast.AST) -> bool:
    """Whether the callee is that attribute, or is reached through it."""
    while callee is not attribute and isinstance(callee, ast.Attribute | ast.Subscript):
        callee = callee.value
    return callee is attribute


def call(run: Run, callee: Value, arguments: Arguments, node: ast.expr) -> Value:
    if type(callee) is Mixed:
        return _call_mixed(run, callee, arguments, node)
    if isinstance(callee, External):
        if callee.spec is not None:
            return library_calls.call(run, callee.name, callee.spec, callee.receiver, arguments, node)
        found = index.function(callee.name)
        if found is not None:
            return library_calls.call(run, *found, None, arguments, node)
        if callee.name.startswith("builtins."):
            return builtin_calls.call(run, callee, arguments, node)
    elif isinstance(callee, Function):
        return follow(run, callee, arguments, node)
    elif isinstance(callee, Bound):
        return follow(run, callee.function, with_receiver(callee.receiver, arguments), node)
    elif isinstance(callee, Class):
        return construct(run, callee, arguments, node)
    elif isinstance(callee, Partial):
        given = callee.arguments
        merged = Arguments(given.positional + arguments.positional, given.keywords | arguments.keywords)
        merged.spread = arguments.spread or given.spread
        return call(run, run.narrow(callee.callee), merged, node)
    elif isinstance(callee, Thing) and (callee.type or callee.cls):
        if callee.cls is not None and attributes.find(callee.cls, "__call__"):
            return call_method(run, callee, "__call__", arguments, node)
        if callee.is_a(types.MODULE):
            return forwards.forward(run, callee, arguments, node)
        found = index.method(callee.type, "__call__")
        if found is not None:
            return library_calls.call(run, *found, callee, arguments, node)
    return unknown_calls.call(run, callee, arguments, node)


def is_tabled(callee: Value) -> bool:
    return isinstance(callee, External) and (callee.spec is not None or index.function(callee.name) is not None)


def with_receiver(receiver: Value, arguments: Arguments) -> Arguments:
    return Arguments([Argument(receiver), *arguments.positional], arguments.keywords, arguments.spread)


def call_method(run: Run, receiver: Value, name: str, arguments: Arguments, node: ast.expr) -> Value:
    return call(run, attributes.read(run, receiver, name, node), arguments, node)


def _call_mixed(run: Run, callee: Mixed, arguments: Arguments, node: ast.expr) -> Value:
    live, guard = run.live, run.guard
    found = [atom for atom in dict.fromkeys(atoms(callee, live)) if not isinstance(atom, Const)]
    if not found:
        return callee  # A guess from its name, such as `is_main_process`, which may as well be a function.
    if any(isinstance(atom, Thing) and atom.is_a(types.MODULE) and atom.inner is not None for atom in found):
        return forwards.forward(run, callee, arguments, node)
    results: dict[Value, Value] = {}
    # Project code may write to objects, so each alternative starts from the same state.
    start = run.memory.snapshot() if any(isinstance(atom, Function | Bound) for atom in found) else None
    paths: list[Path] = []
    lanes_of = dict.fromkeys(found, 0)
    for each in callee.alternatives:
        if each.atom in lanes_of:
            lanes_of[each.atom] |= each.lanes & live
    choice = _choice_by_rank(run, list(lanes_of.values()), node) if start is not None else None
    for atom, lanes in lanes_of.items():
        run.live, run.guard = lanes, Guard(guard, choice, atom is found[0]) if choice else guard
        results[atom] = call(run, atom, arguments, node)
        if start is not None:
            paths.append(run.set_aside())
            run.memory.restore(start)
    if start is not None:
        run.meet(paths)
        run.memory.release(start)
    run.live, run.guard = live, guard
    options: list[Alternative] = []
    for each in callee.alternatives:
        if each.atom in results and each.lanes & live:
            options += mixing.under(results[each.atom], each.lanes & live, each.conditions)
    return mixing.mix(options, live)


def _choice_by_rank(run: Run, lanes: list[Lanes], node: ast.expr) -> Decision | None:
    """Which of two functions is called may itself be a rank test."""
    if len(lanes) != 2 or lanes[0] & lanes[1]:
        return None
    truth = Truth(Outcome(lanes[0]), Outcome(lanes[1]), marking.Marks(ranked=run.origin("the rank", node)))
    return Decision(node, node, run.frame, truth, doubt=False)


def construct(run: Run, cls: Class, arguments: Arguments, node: ast.expr) -> Thing:
    thing = cls.instance = instance(cls.type)
    thing.cls, thing.store = cls, run.memory.store()
    marks = marks_of_all([argument.value for argument in arguments.every()])
    if marks.may_differ and not thing.is_a(types.MODULE):
        thing.marks = marking.Marks(local=marks.local, ranked=marks.ranked, doubt=marks.doubt)
    initialiser = attributes.find(cls, "__init__")
    if isinstance(initialiser, Function):
        follow(run, initialiser, with_receiver(thing, arguments), node)
    elif (found := index.function(cls.base) if cls.base else None) and not parameters.fields(cls):
        library_calls.call(run, *found, thing, arguments, node)
    else:
        parameters.fill_fields(run, thing, cls, arguments)
        parameters.order_fields(thing, cls)
        if attributes.find(cls, "__post_init__"):
            call_method(run, thing, "__post_init__", Arguments(), node)
    return thing


def follow(
    run: Run,
    function: Function,
    arguments: Arguments,
    node: ast.expr | None,
    on_yield: Callable[[Value], None] | None = None,
) -> Value:
    """Runs a function of the project. Without a `node` nobody calls it, and it is run to see what it would do."""
    if function.is_context_manager and on_yield is None and node is not None:
        return Suspended(function, arguments)
    if function.only_on is None:
        return _follow_within_budget(run, function, arguments, node, on_yield)
    test = node or ast.Constant(None, lineno=function.node.lineno, col_offset=function.node.col_offset)
    made = conditions.decision(run, test, test, conditions.truth_of(run, run.narrow(function.only_on)))
    return branches.choose(
        run, made, lambda: _follow_within_budget(run, function, arguments, node, on_yield), lambda: NONE
    )


def _follow_within_budget(
    run: Run, function: Function, arguments: Arguments, node: ast.expr | None, on_yield: Callable[[Value], None] | None
) -> Value:
    if node is not None and on_yield is None and not budget.may_matter(run, function, arguments):
        return _skipped(function, arguments, marking.NONE)
    account = run.accounts.get(function.node)
    if account is None:
        account = run.accounts[function.node] = Account()
    if node is not None and not account.is_called and not account.is_active and run.frame.depth < budget.DEEPEST:
        account.is_called = True
        run.facts.called.add((function.scope.module.source.path, function.node.lineno))
    run.facts.entered[function.node] += 1
    key = _fingerprint(run, function, arguments) if on_yield is None else None
    if key in account.results:
        known = account.results[key]
        return unknown(known.marks) if mixing.is_plain(known) else known
    is_too_deep = run.frame.depth >= budget.DEEPEST
    if (account.is_active and on_yield is None) or is_too_deep or budget.is_spent(run, function, account, arguments):
        if node is not None and (account.has_collectives or is_too_deep):
            run.skips += 1
            collectives.record(run, node, "", "", "opaque")
        return _skipped(function, arguments, marking.DOUBT if account.may_differ else marking.NONE)
    steps, order, writes, recorded = run.steps, run.order, run.memory.writes, len(run.facts.collectives)
    live, was_active = run.live, account.is_active
    account.is_active = True
    result = _execute(run, function, arguments, node, on_yield)
    account.is_active = was_active
    account.runs += 1
    account.steps += run.steps - steps
    if run.scope.module.is_entry and not function.scope.module.is_entry:
        run.steps_abroad += run.steps - steps
    account.has_collectives = account.has_collectives or len(run.facts.collectives) > recorded
    account.may_differ = account.may_differ or marks_of_all([result]).may_differ
    is_fresh = isinstance(result, Thing) and result.certain
    if key is not None and (order, writes, live) == (run.order, run.memory.writes, run.live) and not is_fresh:
        account.results[key] = result
    return result


def _skipped(function: Function, arguments: Arguments, own: marking.Marks) -> Thing:
    if (
        function.owner is not None
        and arguments.positional
        and isinstance(receiver := arguments.positional[0].value, Thing)
    ):
        receiver.is_dynamic = True
    marks = marks_of_all([argument.value for argument in arguments.every()])
    if marks is marking.NONE:
        return unknown(own)
    return unknown(marking.Marks(ranked=marks.ranked, doubt=marks.doubt or own.doubt, forwards=marks.forwards))


def _fingerprint(run: Run, function: Function, arguments: Arguments) -> object:
    """Calls that agree in this, and of which the first recorded and changed nothing, give the same result."""
    parts: list[object] = [
        run.live,
        run.root,
        run.launch,
        function.scope,
        function.scope.store.version,
        run.world.version,
    ]
    for value, _ in arguments.every():
        if isinstance(value, Thing):
            parts.append((value, value.store.version) if value.store else value)
        else:
            parts.append((value.value, value.marks.ranked) if isinstance(value, Const) else value)
    return (*parts, *arguments.keywords, arguments.spread)


def _execute(
    run: Run, function: Function, arguments: Arguments, node: ast.expr | None, on_yield: Callable[[Value], None] | None
) -> Value:
    caller = run.frame, run.scope, run.region, run.statement
    live, guard, since = run.live, run.guard, len(run.exits)
    definition = function.node
    run.memory.clock += 1
    run.scope = Scope(run.memory.store(), function.scope, function.scope.module)
    frame = run.frame = Frame(
        run.scope, function, run.frame, node, run.frame.depth + 1, run.memory.clock, on_yield=on_yield
    )
    parameters.bind(run, function, arguments)
    if function.region:
        run.region = Region(run.region, "with", definition, frame, guard, function.region)
    if on_yield is None and syntax.is_generator(run.source, definition):
        frame.yields = []
    result: Value | None = NONE
    if isinstance(definition, ast.Lambda):
        result = expressions.evaluate(run, definition.body)
    else:
        last = definition.body[-1]
        statements.block(run, definition.body[:-1] if type(last) is ast.Return else definition.body)
        if isinstance(last, ast.Return) and last.value is not None and run.live:
            run.statement = last
            run.steps += 1
            result = expressions.evaluate(run, last.value)
    returns = run.take_exits(since, "return")
    if returns:
        result = run.meet([*(departure.path for departure in returns), run.set_aside(result)])
    if frame.yields is not None:
        result, run.live = _generator(run, frame, caller[2]), live
    if run.live & RANKS == live & RANKS and len(run.exits) == since:
        run.guard = guard
    run.frame, run.scope, run.region, run.statement = caller
    return result or Thing()


def _generator(run: Run, frame: Frame, outside: Region | None) -> Thing:
    """A generator's body is run when it is called, and stands for what it yields."""
    yields = frame.yields or []
    result = instance(types.LIST, marks_of_all(yields))
    result.holds = tuple(dict.fromkeys(yields))
    for region in regions(frame.yielded_in):
        if region is outside:
            break
        if isinstance(region.node, ast.While):
            result.marks = result.marks._replace(uneven=None)
        elif region.uneven:
            result.marks = result.marks._replace(uneven=region.uneven)
    containers.forget_items(result)
    return result
