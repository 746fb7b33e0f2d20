"""Calls. The project's own code is followed with its arguments, and everything else is left to the models."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rankwise.analysis import limits
from rankwise.analysis.domain import join
from rankwise.analysis.domain.conditions import Condition, any_of
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.paths import Decision, Frame, Guard, PathState, Region, Truth, regions
from rankwise.analysis.domain.taint import CLEAN, Taint
from rankwise.analysis.domain.unions import objects, taint_of_all
from rankwise.analysis.domain.values import (
    LIST,
    NONE,
    TUPLE,
    UNBOUND,
    AbstractObject,
    Alternative,
    Argument,
    Arguments,
    Bound,
    Class,
    Const,
    Dictionary,
    External,
    Function,
    GuardedUnion,
    Instance,
    Partial,
    Scope,
    Series,
    Value,
    unknown,
)
from rankwise.analysis.facts import Invocation
from rankwise.analysis.interpreter import (
    attributes,
    branches,
    builtin_calls,
    containers,
    decisions,
    expressions,
    merging,
    parameters,
    reuse,
    statements,
    syntax,
)
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.summaries.mentions import mentions_of


@dataclass(eq=False)
class Suspended(Value):
    """A `@contextmanager` function that has been called, and runs when a `with` enters it."""

    function: Function
    arguments: Arguments


OnYield = Callable[[Value], None]


def evaluate(state: State, node: ast.Call) -> Value:
    callee = expressions.evaluate(state, node.func)
    arguments = Arguments([], {})
    for each in node.args:
        value = expressions.evaluate(state, each)
        if type(each) is not ast.Starred:
            if arguments.spread is None:
                arguments.positional.append(Argument(value, each))
        elif type(value) is Series and value.items is not None and (value.items or value.type == TUPLE):
            arguments.positional += [Argument(state.narrow(item)) for item in value.items]
        else:
            arguments.spread = value
    for keyword in node.keywords:
        value = expressions.evaluate(state, keyword.value)
        if keyword.arg is not None:
            arguments.keywords[keyword.arg] = Argument(value, keyword.value)
            continue
        if type(value) is Dictionary:
            for name, entry in value.store.values.items():
                entry = join.mapped(state.narrow(entry), state.live, lambda atom: NONE if atom is UNBOUND else atom)
                arguments.keywords[str(name)] = Argument(entry)
            if value.is_exact:
                continue
        arguments.spread = value
    result = call(state, callee, arguments, node) if state.live else AbstractObject()
    return state.models.returned(state, node, callee, result)


def call(state: State, callee: Value, arguments: Arguments, node: ast.expr) -> Value:
    if type(callee) is External:
        if callee.name.startswith("builtins.") and (result := builtin_calls.call(state, callee, arguments, node)):
            return result
    elif type(callee) is GuardedUnion and not state.models.calls_as_one(callee):
        return _call_each(state, callee, arguments, node)
    elif type(callee) is Function:
        return follow(state, callee, arguments, node)
    elif type(callee) is Bound:
        return follow(state, callee.function, with_receiver(callee.receiver, arguments), node)
    elif type(callee) is Class:
        return construct(state, callee, arguments, node)
    elif type(callee) is Partial:
        given = callee.arguments
        merged = Arguments(given.positional + arguments.positional, given.keywords | arguments.keywords)
        merged.spread = arguments.spread or given.spread
        return call(state, state.narrow(callee.callee), merged, node)
    elif type(callee) is Instance and attributes.find(callee.cls, "__call__"):
        return call_method(state, callee, "__call__", arguments, node)
    return state.models.call(state, callee, arguments, node)


def with_receiver(receiver: Value, arguments: Arguments) -> Arguments:
    return Arguments([Argument(receiver), *arguments.positional], arguments.keywords, arguments.spread)


def call_method(state: State, receiver: Value, name: str, arguments: Arguments, node: ast.expr) -> Value:
    return call(state, attributes.read(state, receiver, name, node), arguments, node)


def _call_each(state: State, callee: GuardedUnion, arguments: Arguments, node: ast.expr) -> Value:
    """Calls each alternative under its own condition."""
    when, guard = state.when, state.guard
    found = [each for each in callee.alternatives if type(each.atom) is not Const and each.when.lanes_with(when)]
    found = _by_function(found)
    if len(found) == 1 and type(found[0].atom) is Bound and type(found[0].atom.receiver) is GuardedUnion:
        return call(state, found[0].atom, arguments, node)
    if not found:
        return callee  # A guess from its name, such as `is_main_process`, which may as well be a function.
    # Project code may write to objects, so each alternative starts from the same state.
    start = state.memory.snapshot() if any(type(atom) in (Function, Bound) for _, atom in found) else None
    choice = _choice(state, [each.when & when for each in found], node) if start else None
    paths: list[PathState] = []
    options: list[Alternative] = []
    for own, atom in found:
        state.resume(own & when, Guard(guard, choice, atom is found[0].atom) if choice else guard)
        options += join.under(call(state, atom, arguments, node), own)
        if start is not None:
            paths.append(state.set_aside())
            state.memory.restore(start)
    if start is not None:
        merging.merge(state, paths)
        state.memory.release(start)
    state.resume(when, guard)
    return join.union(options)


def _by_function(callees: list[Alternative]) -> list[Alternative]:
    """A method that several of the objects share is called once, with any of them."""
    groups: dict[object, list[Alternative]] = {}
    for each in callees:
        groups.setdefault(each.atom.function if type(each.atom) is Bound else each, []).append(each)
    found = []
    for key, group in groups.items():
        receivers = [each for when, atom in group if type(atom) is Bound for each in join.under(atom.receiver, when)]
        is_shared = isinstance(key, Function) and len(group) > 1
        found += (
            [Alternative(any_of(when for when, _ in group), Bound(key, join.union(receivers)))]
            if is_shared and isinstance(key, Function)
            else group
        )
    return found


def _choice(state: State, sides: list[Condition], node: ast.expr) -> Decision | None:
    """Which of two functions is called may itself be a rank test."""
    if len(sides) != 2 or sides[0].lanes & sides[1].lanes:
        return None
    return Decision(node, node, state.frame, Truth(sides[0], sides[1], Taint(ranked=state.origin("the rank", node))))


def construct(state: State, cls: Class, arguments: Arguments, node: ast.expr) -> Value:
    obj = cls.instance = Instance(cls, state.memory.store())
    if not state.models.is_closed(cls.type):
        obj.taint = taint_of_all(argument.value for argument in arguments.every()).of_difference()
    initialiser = attributes.find(cls, "__init__")
    if isinstance(initialiser, Function):
        follow(state, initialiser, with_receiver(obj, arguments), node)
    elif parameters.fields(cls) or not state.models.initialise(state, obj, arguments, node):
        parameters.fill_fields(state, obj, arguments)
        if attributes.find(cls, "__post_init__"):
            call_method(state, obj, "__post_init__", Arguments(), node)
    return obj


def follow(
    state: State, function: Function, arguments: Arguments, node: ast.expr | None, on_yield: OnYield | None = None
) -> Value:
    """Runs a function of the project. Without a `node` nobody calls it, and it is run to see what it would do."""
    if function.is_context_manager and on_yield is None and node is not None:
        return Suspended(function, arguments)
    run = partial(_follow_if_it_matters, state, function, arguments, node, on_yield)
    if function.only_on is None:
        return run()
    test = node or ast.Constant(None, lineno=function.node.lineno, col_offset=function.node.col_offset)
    return branches.choose(
        state, decisions.decide_on(state, state.narrow(function.only_on), test, test), run, lambda: NONE
    )


def _follow_if_it_matters(
    state: State, function: Function, arguments: Arguments, node: ast.expr | None, on_yield: OnYield | None
) -> Value:
    key = function.node, function.scope
    was_active = key in state.active
    state.facts.invocations.append(Invocation(state.site(node or function.node), function))
    state.facts.entered[function.node] += 1
    if node is not None:
        if on_yield is None and not state.models.should_follow(state, function, arguments, node):
            return _summarised(state, function, arguments)
        if _is_past_limit(state, function, node) or (was_active and on_yield is None):
            return _left_out(state, function, arguments, node)
        state.root.called.add((function.scope.module.source.path, function.node.lineno))
    state.active.add(key)
    run = partial(_execute, state, function, arguments, node, on_yield)
    result = run() if node is None or on_yield else reuse.run_once(state, function, arguments, run)
    if not was_active:
        state.active.remove(key)
    return result


def _summarised(state: State, function: Function, arguments: Arguments) -> Value:
    """Stands in for a call that cannot matter: what it may set is no longer known, and it answers alike each time."""
    mentions = mentions_of(function.node)
    given = [argument.value for argument in arguments.every()]
    is_method = function.owner is not None and any(chain[0] == "self" for chain in mentions.chains)
    changed = [obj for value in given if mentions.assigned or is_method for obj in objects(value)]
    for obj in changed:
        if type(obj) is Instance:
            attributes.write_any(
                state, obj, None if function.name == "__init__" else mentions.assigned | _set_later(obj.cls)
            )
        elif type(obj) in (Series, Dictionary):
            containers.write_item(state, obj, AbstractObject(), AbstractObject())
    if function.binding == "classmethod" and given and type(cls := given[0]) is Class:
        for name in mentions.assigned:
            if type(attributes.find(cls, name)) is Const:
                state.memory.write(cls.store, name, AbstractObject())
    result = partial(_result_from, arguments, state.models.result_of(state, function))
    if changed or any(value.taint is not CLEAN or type(value) is GuardedUnion for value in given):
        return result()
    question = (function.node, *arguments.keywords, *(each.value if type(each) is Const else each for each in given))
    return state.constants.remembered(question, result)


def _set_later(cls: Class) -> set[str]:
    """The attributes that some method sets once the object is made."""
    methods = (
        each for base in cls.lineage for each in base.node.body if getattr(each, "name", "__init__") != "__init__"
    )
    return set().union(*(mentions_of(each).assigned for each in methods))


def _is_past_limit(state: State, function: Function, node: ast.expr) -> bool:
    if state.frame.depth >= limits.CALL_DEPTH:
        state.hit_limit(state.source, node, f"calls that are more than {limits.CALL_DEPTH} deep")
    elif state.steps > limits.REPETITIONS and function.node in state.followed:
        state.hit_limit(
            state.source, node, f"further calls of functions, once {limits.REPETITIONS:,} statements were repeated"
        )
    else:
        return False
    return True


def _left_out(state: State, function: Function, arguments: Arguments, node: ast.expr) -> Value:
    """The result of a call that may matter, and yet cannot be followed."""
    for receiver in objects(arguments.positional[0].value) if function.owner and arguments.positional else ():
        receiver.update(state.memory, is_dynamic=True)
    return _result_from(arguments, state.models.not_followed(state, node, function))


def _result_from(arguments: Arguments, own: Taint) -> Value:
    taint = taint_of_all(argument.value for argument in arguments.every())
    return unknown(
        own if taint is CLEAN else own | Taint(ranked=taint.ranked, doubt=taint.doubt, forwards=taint.forwards)
    )


def _execute(
    state: State, function: Function, arguments: Arguments, node: ast.expr | None, on_yield: OnYield | None
) -> Value:
    caller = state.frame, state.scope, state.region, state.statement
    when, guard, since = state.when, state.guard, len(state.exits)
    definition, invocation = function.node, state.facts.invocations[-1]
    state.scope = Scope(state.memory.store(), function.scope, function.scope.module)
    frame = state.frame = Frame(state.scope, function, state.frame, node, state.frame.depth + 1, on_yield=on_yield)
    invocation.frame, frame.is_repeated = frame, definition in state.followed
    state.followed.add(definition)
    frame.context = caller[0].context
    if on_yield is None and len(when.unknowns - state.unit.axioms.unknowns) > limits.PATH_VARIABLES:
        frame.context += (when,)
        state.resume(when.of_strategy(), guard)
    parameters.bind(state, function, arguments)
    if function.region:
        state.region = Region(state.region, "with", definition, frame, guard, function.region)
    if on_yield is None and mentions_of(definition).yields:
        frame.yields = []
    result: Value | None = NONE
    if isinstance(definition, ast.Lambda):
        result = expressions.evaluate(state, definition.body)
    elif function.owner is not None and syntax.is_stub(definition):
        result = AbstractObject()  # Some subclass does return.
    else:
        statements.block(state, definition.body)
    result = merging.rejoin(state, state.take_exits(since, "return"), result)
    if frame.yields is not None:
        result, state.when = _generator(frame, caller[2]), when
    if state.live & RANKS == when.lanes & RANKS and len(state.exits) == since:
        # What the function checked of its own values is of no use to its caller.
        state.resume(when if state.when is when else when & state.when.of_strategy(), guard)
    elif frame.context is not caller[0].context:
        state.resume(when & state.when, state.guard)
    state.frame, state.scope, state.region, state.statement = caller
    return result or AbstractObject()


def _generator(frame: Frame, outside: Region | None) -> Series:
    """A generator's body is run when it is called, and stands for what it yields."""
    result = Series(LIST, taint_of_all(frame.yields or ()))
    result.holds = join.held(frame.yields or ())
    for region in regions(frame.yielded_in):
        if region is outside:
            break
        if isinstance(region.node, ast.While):
            result.taint = result.taint._replace(uneven=None)
        elif region.uneven:
            result.taint = result.taint._replace(uneven=region.uneven)
    return result
