"""Turns a test into the conditions under which each of its sides is taken."""

from __future__ import annotations

import ast
import operator
from functools import reduce

from rankwise.analysis import limits
from rankwise.analysis.domain.conditions import ALWAYS, NEVER, Condition, Variable, is_true
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.paths import Decision, Guard, Truth
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint, Topic
from rankwise.analysis.domain.unions import alternatives, is_none_by_rank, items_of
from rankwise.analysis.domain.values import (
    FALSE,
    TRUE,
    UNBOUND,
    AbstractObject,
    Const,
    Dictionary,
    External,
    GuardedUnion,
    Instance,
    Predicate,
    Series,
    Value,
)
from rankwise.analysis.facts import DistributedEvidence
from rankwise.analysis.interpreter import expressions
from rankwise.analysis.interpreter.state import State


def decide(state: State, test: ast.expr, statement: ast.AST) -> Decision:
    return decision(state, test, statement, _evaluate(state, test))


def decide_on(state: State, value: Value, test: ast.AST, statement: ast.AST) -> Decision:
    """The decision for a test whose value has been worked out already."""
    return decision(state, test, statement, truth_of(state, value))


def decision(state: State, test: ast.AST, statement: ast.AST, truth: Truth) -> Decision:
    made = Decision(test, statement, state.frame, truth)
    if made.local:
        state.facts.local_decisions.append(made)
    if made.is_ranked:
        state.facts.decisions.append((made, state.root))
        if truth.taint.ranked and truth.taint.ranked.source is not state.source and state.scope.module.is_entry:
            state.saw(DistributedEvidence.DISTRIBUTED, in_passing=True)
    return made


def enter(state: State, base: Guard | None, made: Decision, outcome: bool) -> bool:
    """Takes one side of a decision, and says whether any lane does."""
    yes, no, taint, _ = made.truth
    matters = (yes.lanes and no.lanes) or taint.topics
    state.resume(yes if outcome else no, Guard(base, made, outcome) if matters else base)
    if not state.live:
        state.guard = base
    return bool(state.live)


def _evaluate(state: State, test: ast.expr) -> Truth:
    if isinstance(test, ast.BoolOp):
        return _chain(state, test)
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _evaluate(state, test.operand).negated()
    value = expressions.evaluate(state, test)
    truth = truth_of(state, value)
    if type(value) is GuardedUnion and not truth.taint.ranked and is_none_by_rank(value):
        return truth._replace(taint=truth.taint._replace(ranked=state.origin("the rank", test)))
    return truth


def _chain(state: State, test: ast.BoolOp) -> Truth:
    """`and`; and `or`, as the negation of `and` over negations."""
    is_and = isinstance(test.op, ast.And)
    when, guard = state.when, state.guard
    passing, failing, taint, is_shared = when, NEVER, CLEAN, True
    for operand in test.values:
        truth = _evaluate(state, operand)
        passing, stopping, *_ = truth if is_and else truth.negated()
        failing, taint, is_shared = (failing | stopping).bounded(), taint | truth.taint, is_shared and truth.is_shared
        made = decision(state, operand, test, truth)
        if operand is test.values[-1] or not enter(state, state.guard, made, is_and):
            break
    state.resume(when, guard)
    whole = Truth(passing, failing, taint, is_shared)
    return whole if is_and else whole.negated()


def truth_of(state: State, value: Value) -> Truth:
    path = state.when
    if type(value) is not GuardedUnion:
        holds, taint = _truth(state, value)
        yes, no = path.split(holds)
        if holds.children and NEVER in (yes, no):
            state.consulted.append(holds)
        return Truth(yes, no, taint, is_shared=not taint.may_differ and holds.of_strategy() is ALWAYS)
    yes = no = NEVER
    taint = CLEAN
    options = [(when, *_truth(state, atom)) for when, atom in alternatives(value, path.lanes)]
    undecided = frozenset(holds for _, holds, _ in options if holds.unknowns)
    shared = _one_for_all(state, undecided) if len(undecided) > limits.TESTED_UNKNOWNS else None
    for when, holds, own in options:
        holds = shared if shared is not None and holds in undecided else holds
        yes, no = yes | (when & holds), no | (when & ~holds)
        if when.lanes & RANKS:
            taint |= own
    if yes.taint is not CLEAN:
        # What chose between the alternatives now decides this test too.
        taint |= yes.given(path.on(RANKS)).taint
    holds, yes, no = yes, yes & path, no & path
    if holds.unknowns and NEVER in (yes, no):
        state.consulted.append(holds)
    # A lane without a value got here on a path that the value's own conditions rule out.
    if unexplained := path.lanes & ~(yes.lanes | no.lanes):
        either = state.facts.diagrams.either_way(DOUBT).on(RANKS)
        yes, no = yes | (path.on(unexplained) & either), no | (path.on(unexplained) & ~either)
        taint |= DOUBT if unexplained & RANKS else CLEAN
    return Truth(yes, no, taint)


def _one_for_all(state: State, tests: frozenset[Condition]) -> Condition:
    """A diagram that picks one of many tests doubles with each. This stands for them, and its negation for theirs."""
    taint = reduce(operator.or_, (each.taint for each in tests))
    holds = state.constants.remembered(tests, lambda: state.facts.diagrams.either_way(taint))
    state.constants.remembered(frozenset(~each for each in tests), lambda: ~holds)
    return holds


def _truth(state: State, atom: Value) -> tuple[Condition, Taint]:
    """The condition under which an atom is true, and the taint of that."""
    if type(atom) is Const:
        state.settled_by_numbers += type(atom.value) in (int, float) and atom.taint is CLEAN
        return ALWAYS if atom.value else NEVER, atom.taint
    if type(atom) is Predicate:
        return atom.when, atom.taint
    if not isinstance(atom, AbstractObject | External):
        return state.facts.diagrams.either_way() if atom is UNBOUND else ALWAYS, CLEAN
    if isinstance(atom, AbstractObject) and atom.certain:
        if items_of(atom) or not _may_be_empty(atom):
            return ALWAYS, CLEAN
        if type(atom) in (Series, Dictionary, Instance) or atom.taint.may_differ:
            # Whether a container is empty has nothing to do with whose numbers it holds.
            taint = DOUBT if atom.taint.may_differ else CLEAN
            return state.facts.diagrams.either_way(taint), taint
    return is_true(variable_of(state, atom)), atom.taint


def _may_be_empty(obj: AbstractObject) -> bool:
    if type(obj) is Instance:
        return obj.cls.is_open or obj.cls.defines("__len__", "__bool__")
    return obj.type.startswith("builtins.") or obj.type.endswith("Dataset")


def variable_of(state: State, atom: AbstractObject | External) -> Variable:
    """The variable that stands for an unknown in conditions."""
    if isinstance(atom, External):
        return state.constants.remembered((Variable, atom.name), state.facts.diagrams.variable)
    return atom.remembered(Variable, lambda: state.facts.diagrams.variable(deciding_taint(atom.taint)))


def deciding_taint(taint: Taint) -> Taint:
    """What a value inherits when a test with this taint chooses it."""
    doubt = taint.doubt or (not taint.local and bool(taint.ranked or taint.uneven))
    topics = taint.topics & ~(Topic.STRATEGY | Topic.MAIN_MODULE)
    return (
        Taint(None if doubt else taint.local, None, doubt, topics=topics) if doubt or taint.local or topics else CLEAN
    )


def negation(state: State, atom: Value) -> Value:
    holds, taint = _truth(state, atom)
    return predicate(~holds, taint)


def conjunction(state: State, a: Value, b: Value) -> Value:
    (first, one), (second, other) = _truth(state, a), _truth(state, b)
    return predicate(first & second, one if first is NEVER else one | other)


def predicate(holds: Condition, taint: Taint = CLEAN) -> Value:
    """A boolean that is true under a condition."""
    if holds is not ALWAYS and holds is not NEVER:
        return Predicate(holds, taint)
    if taint is CLEAN:
        return TRUE if holds is ALWAYS else FALSE
    const = Const(holds is ALWAYS)
    const.taint = taint
    return const
