"""Calls. Project code is followed with its arguments, within a budget; libraries are looked up; the rest is unknown."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import RANKS, Lanes
from rankwise.analysis.domain.paths import Decision, Frame, Guard, Outcome, PathState, Region, Truth, regions
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint
from rankwise.analysis.domain.values import (
    NONE,
    UNBOUND,
    AbstractObject,
    Alternative,
    Argument,
    Arguments,
    Bound,
    Class,
    Const,
    External,
    Function,
    GuardedUnion,
    Partial,
    Scope,
    Value,
    atoms,
    instance,
    taint_of_all,
    unknown,
)
from rankwise.analysis.interpreter import (
    attributes,
    branches,
    builtin_calls,
    containers,
    decisions,
    expressions,
    parameters,
    statements,
    syntax,
)
from rankwise.analysis.interpreter.state import Account, State
from rankwise.analysis.models import collectives, forwards, library_calls, unknown_calls, wrappers
from rankwise.analysis.summaries import budget
from rankwise.libraries import index, types


@dataclass(eq=False)
class Suspended(Value):
    """A `@contextmanager` function that has been called, and runs when a `with` enters it."""

    function: Function
    arguments: Arguments


def evaluate(state: State, node: ast.Call) -> Value:
    known = len(state.facts.hidden_attributes)
    callee = expressions.evaluate(state, node.func)
    hidden = callee.taint.hidden
    if len(state.facts.hidden_attributes) > known and _leads_to(node.func, state.facts.hidden_attributes[-1].site.node):
        hidden = state.facts.hidden_attributes[-1]
    arguments = Arguments([], {})
    for each in node.args:
        value = expressions.evaluate(state, each)
        if type(each) is not ast.Starred:
            if arguments.spread is None:
                arguments.positional.append(Argument(value, each))
        elif (
            isinstance(value, AbstractObject) and value.items is not None and (value.items or value.type == types.TUPLE)
        ):
            arguments.positional += [Argument(state.narrow(item)) for item in value.items]
        else:
            arguments.spread = value
    for keyword in node.keywords:
        value = expressions.evaluate(state, keyword.value)
        if keyword.arg is not None:
            arguments.keywords[keyword.arg] = Argument(value, keyword.value)
            continue
        if isinstance(value, AbstractObject) and value.type == types.DICT and value.store is not None:
            for name, entry in value.store.values.items():
                entry = join.mapped(state.narrow(entry), state.live, lambda atom: NONE if atom is UNBOUND else atom)
                arguments.keywords[str(name)] = Argument(entry)
            if value.size is not None:
                continue
        arguments.spread = value
    result = call(state, callee, arguments, node) if state.live else AbstractObject()
    return wrappers.around_wrapper(state, hidden, result) if hidden is not None else result


def _leads_to(callee: ast.AST, attribute: ast.AST) -> bool:
    """Whether the callee is that attribute, or is reached through it."""
    while callee is not attribute and isinstance(callee, ast.Attribute | ast.Subscript):
        callee = callee.value
    return callee is attribute


def call(state: State, callee: Value, arguments: Arguments, node: ast.expr) -> Value:
    if type(callee) is GuardedUnion:
        return _call_mixed(state, callee, arguments, node)
    if isinstance(callee, External):
        if callee.spec is not None:
            return library_calls.call(state, callee.name, callee.spec, callee.receiver, arguments, node)
        found = index.function(callee.name)
        if found is not None:
            return library_calls.call(state, *found, None, arguments, node)
        if callee.name.startswith("builtins."):
            return builtin_calls.call(state, callee, arguments, node)
    elif isinstance(callee, Function):
        return follow(state, callee, arguments, node)
    elif isinstance(callee, Bound):
        return follow(state, callee.function, with_receiver(callee.receiver, arguments), node)
    elif isinstance(callee, Class):
        return construct(state, callee, arguments, node)
    elif isinstance(callee, Partial):
        given = callee.arguments
        merged = Arguments(given.positional + arguments.positional, given.keywords | arguments.keywords)
        merged.spread = arguments.spread or given.spread
        return call(state, state.narrow(callee.callee), merged, node)
    elif isinstance(callee, AbstractObject) and (callee.type or callee.cls):
        if callee.cls is not None and attributes.find(callee.cls, "__call__"):
            return call_method(state, callee, "__call__", arguments, node)
        if callee.is_a(types.MODULE):
            return forwards.forward(state, callee, arguments, node)
        found = index.method(callee.type, "__call__")
        if found is not None:
            return library_calls.call(state, *found, callee, arguments, node)
    return unknown_calls.call(state, callee, arguments, node)


def is_tabled(callee: Value) -> bool:
    return isinstance(callee, External) and (callee.spec is not None or index.function(callee.name) is not None)


def with_receiver(receiver: Value, arguments: Arguments) -> Arguments:
    return Arguments([Argument(receiver), *arguments.positional], arguments.keywords, arguments.spread)


def call_method(state: State, receiver: Value, name: str, arguments: Arguments, node: ast.expr) -> Value:
    return call(state, attributes.read(state, receiver, name, node), arguments, node)


def _call_mixed(state: State, callee: GuardedUnion, arguments: Arguments, node: ast.expr) -> Value:
    live, guard = state.live, state.guard
    found = [atom for atom in dict.fromkeys(atoms(callee, live)) if not isinstance(atom, Const)]
    if not found:
        return callee  # A guess from its name, such as `is_main_process`, which may as well be a function.
    if any(isinstance(atom, AbstractObject) and atom.is_a(types.MODULE) and atom.inner is not None for atom in found):
        return forwards.forward(state, callee, arguments, node)
    results: dict[Value, Value] = {}
    # Project code may write to objects, so each alternative starts from the same state.
    start = state.memory.snapshot() if any(isinstance(atom, Function | Bound) for atom in found) else None
    paths: list[PathState] = []
    lanes_of = dict.fromkeys(found, 0)
    for each in callee.alternatives:
        if each.atom in lanes_of:
            lanes_of[each.atom] |= each.lanes & live
    choice = _choice_by_rank(state, list(lanes_of.values()), node) if start is not None else None
    for atom, lanes in lanes_of.items():
        state.live, state.guard = lanes, Guard(guard, choice, atom is found[0]) if choice else guard
        results[atom] = call(state, atom, arguments, node)
        if start is not None:
            paths.append(state.set_aside())
            state.memory.restore(start)
    if start is not None:
        state.join(paths)
        state.memory.release(start)
    state.live, state.guard = live, guard
    options: list[Alternative] = []
    for each in callee.alternatives:
        if each.atom in results and each.lanes & live:
            options += join.under(results[each.atom], each.lanes & live, each.conditions)
    return join.union(options, live)


def _choice_by_rank(state: State, lanes: list[Lanes], node: ast.expr) -> Decision | None:
    """Which of two functions is called may itself be a rank test."""
    if len(lanes) != 2 or lanes[0] & lanes[1]:
        return None
    truth = Truth(Outcome(lanes[0]), Outcome(lanes[1]), Taint(ranked=state.origin("the rank", node)))
    return Decision(node, node, state.frame, truth, doubt=False)


def construct(state: State, cls: Class, arguments: Arguments, node: ast.expr) -> AbstractObject:
    obj = cls.instance = instance(cls.type)
    obj.cls, obj.store = cls, state.memory.store()
    taint = taint_of_all([argument.value for argument in arguments.every()])
    if taint.may_differ and not obj.is_a(types.MODULE):
        obj.taint = Taint(local=taint.local, ranked=taint.ranked, doubt=taint.doubt)
    initialiser = attributes.find(cls, "__init__")
    if isinstance(initialiser, Function):
        follow(state, initialiser, with_receiver(obj, arguments), node)
    elif (found := index.function(cls.base) if cls.base else None) and not parameters.fields(cls):
        library_calls.call(state, *found, obj, arguments, node)
    else:
        parameters.fill_fields(state, obj, cls, arguments)
        parameters.order_fields(obj, cls)
        if attributes.find(cls, "__post_init__"):
            call_method(state, obj, "__post_init__", Arguments(), node)
    return obj


def follow(
    state: State,
    function: Function,
    arguments: Arguments,
    node: ast.expr | None,
    on_yield: Callable[[Value], None] | None = None,
) -> Value:
    """Runs a function of the project. Without a `node` nobody calls it, and it is run to see what it would do."""
    if function.is_context_manager and on_yield is None and node is not None:
        return Suspended(function, arguments)
    if function.only_on is None:
        return _follow_within_budget(state, function, arguments, node, on_yield)
    test = node or ast.Constant(None, lineno=function.node.lineno, col_offset=function.node.col_offset)
    made = decisions.decision(state, test, test, decisions.truth_of(state, state.narrow(function.only_on)))
    return branches.choose(
        state, made, lambda: _follow_within_budget(state, function, arguments, node, on_yield), lambda: NONE
    )


def _follow_within_budget(
    state: State,
    function: Function,
    arguments: Arguments,
    node: ast.expr | None,
    on_yield: Callable[[Value], None] | None,
) -> Value:
    if node is not None and on_yield is None and not budget.may_matter(state, function, arguments):
        return _skipped(function, arguments, CLEAN)
    account = state.accounts.get(function.node)
    if account is None:
        account = state.accounts[function.node] = Account()
    if node is not None and not account.is_called and not account.is_active and state.frame.depth < budget.DEEPEST:
        account.is_called = True
        state.facts.called.add((function.scope.module.source.path, function.node.lineno))
    state.facts.entered[function.node] += 1
    key = _fingerprint(state, function, arguments) if on_yield is None else None
    if key in account.results:
        known = account.results[key]
        return unknown(known.taint) if join.is_plain(known) else known
    is_too_deep = state.frame.depth >= budget.DEEPEST
    if (account.is_active and on_yield is None) or is_too_deep or budget.is_spent(state, function, account, arguments):
        if node is not None and (account.has_collectives or is_too_deep):
            state.skips += 1
            collectives.record(state, node, "", "", "opaque")
        return _skipped(function, arguments, DOUBT if account.may_differ else CLEAN)
    steps, order, writes, recorded = state.steps, state.order, state.memory.writes, len(state.facts.collectives)
    live, was_active = state.live, account.is_active
    account.is_active = True
    result = _execute(state, function, arguments, node, on_yield)
    account.is_active = was_active
    account.runs += 1
    account.steps += state.steps - steps
    if state.scope.module.is_entry and not function.scope.module.is_entry:
        state.steps_abroad += state.steps - steps
    account.has_collectives = account.has_collectives or len(state.facts.collectives) > recorded
    account.may_differ = account.may_differ or taint_of_all([result]).may_differ
    is_fresh = isinstance(result, AbstractObject) and result.certain
    if key is not None and (order, writes, live) == (state.order, state.memory.writes, state.live) and not is_fresh:
        account.results[key] = result
    return result


def _skipped(function: Function, arguments: Arguments, own: Taint) -> AbstractObject:
    if (
        function.owner is not None
        and arguments.positional
        and isinstance(receiver := arguments.positional[0].value, AbstractObject)
    ):
        receiver.is_dynamic = True
    taint = taint_of_all([argument.value for argument in arguments.every()])
    if taint is CLEAN:
        return unknown(own)
    return unknown(Taint(ranked=taint.ranked, doubt=taint.doubt or own.doubt, forwards=taint.forwards))


def _fingerprint(state: State, function: Function, arguments: Arguments) -> object:
    """Calls that agree in this, and of which the first recorded and changed nothing, give the same result."""
    parts: list[object] = [
        state.live,
        state.root,
        state.launch,
        function.scope,
        function.scope.store.version,
        state.world.version,
    ]
    for value, _ in arguments.every():
        if isinstance(value, AbstractObject):
            parts.append((value, value.store.version) if value.store else value)
        else:
            parts.append((value.value, value.taint.ranked) if isinstance(value, Const) else value)
    return (*parts, *arguments.keywords, arguments.spread)


def _execute(
    state: State,
    function: Function,
    arguments: Arguments,
    node: ast.expr | None,
    on_yield: Callable[[Value], None] | None,
) -> Value:
    caller = state.frame, state.scope, state.region, state.statement
    live, guard, since = state.live, state.guard, len(state.exits)
    definition = function.node
    state.memory.clock += 1
    state.scope = Scope(state.memory.store(), function.scope, function.scope.module)
    frame = state.frame = Frame(
        state.scope, function, state.frame, node, state.frame.depth + 1, state.memory.clock, on_yield=on_yield
    )
    parameters.bind(state, function, arguments)
    if function.region:
        state.region = Region(state.region, "with", definition, frame, guard, function.region)
    if on_yield is None and syntax.is_generator(state.source, definition):
        frame.yields = []
    result: Value | None = NONE
    if isinstance(definition, ast.Lambda):
        result = expressions.evaluate(state, definition.body)
    else:
        last = definition.body[-1]
        statements.block(state, definition.body[:-1] if type(last) is ast.Return else definition.body)
        if isinstance(last, ast.Return) and last.value is not None and state.live:
            state.statement = last
            state.steps += 1
            result = expressions.evaluate(state, last.value)
    returns = state.take_exits(since, "return")
    if returns:
        result = state.join([*(departure.path for departure in returns), state.set_aside(result)])
    if frame.yields is not None:
        result, state.live = _generator(state, frame, caller[2]), live
    if state.live & RANKS == live & RANKS and len(state.exits) == since:
        state.guard = guard
    state.frame, state.scope, state.region, state.statement = caller
    return result or AbstractObject()


def _generator(state: State, frame: Frame, outside: Region | None) -> AbstractObject:
    """A generator's body is run when it is called, and stands for what it yields."""
    yields = frame.yields or []
    result = instance(types.LIST, taint_of_all(yields))
    result.holds = tuple(dict.fromkeys(yields))
    for region in regions(frame.yielded_in):
        if region is outside:
            break
        if isinstance(region.node, ast.While):
            result.taint = result.taint._replace(uneven=None)
        elif region.uneven:
            result.taint = result.taint._replace(uneven=region.uneven)
    containers.forget_items(result)
    return result
