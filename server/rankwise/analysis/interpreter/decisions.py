"""Works out which lanes take which side of a test."""

from __future__ import annotations

import ast
from typing import NamedTuple

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import RANKS, SOLO, Lanes
from rankwise.analysis.domain.paths import Decision, Guard, Outcome, Truth
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint
from rankwise.analysis.domain.values import (
    NO,
    UNBOUND,
    UNCONDITIONAL,
    YES,
    AbstractObject,
    Alternative,
    Conditions,
    Const,
    External,
    GuardedUnion,
    Selector,
    Value,
    is_none_by_rank,
    parting_taint,
)
from rankwise.analysis.interpreter import expressions, syntax
from rankwise.analysis.interpreter.state import State
from rankwise.libraries import types

_NEVER = Outcome(0)
_SIZED = (types.LIST, types.TUPLE, types.DICT, types.DATASET, types.INTEGER)


def decide(state: State, test: ast.expr, statement: ast.AST) -> Decision:
    return decision(state, test, statement, evaluate(state, test))


def decision(state: State, test: ast.expr, statement: ast.AST, truth: Truth) -> Decision:
    taint = truth.taint
    undecided = truth.yes.lanes & truth.no.lanes & RANKS
    doubt = bool(undecided) and (taint.doubt or (not taint.local and bool(taint.ranked or taint.uneven)))
    words = syntax.words_of(test)
    # A test that speaks of ranks, and was not traced to one, may have been given a stand-in such as `rank = 0`.
    doubt = doubt or (words.ranks and not taint.ranked)
    if words.topics & ~taint.topics:
        truth = truth._replace(taint=taint._replace(topics=taint.topics | words.topics))
    made = Decision(test, statement, state.frame, truth, doubt)
    if made.is_ranked:
        # What is open there is some other conjunct, as in `rank == 0 and step % 10 == 0`.
        made.doubt = bool(undecided) and taint.doubt
        state.facts.decisions.append((made, state.root))
    return made


def enter(state: State, base: Guard | None, made: Decision, outcome: bool) -> bool:
    """Takes one side of a decision, and says whether any lane does."""
    truth = made.truth
    state.live = (truth.yes if outcome else truth.no).lanes
    matters = (truth.yes.lanes and truth.no.lanes) or made.doubt or truth.taint.topics
    state.guard = Guard(base, made, outcome) if matters and state.live else base
    return bool(state.live)


def evaluate(state: State, test: ast.expr) -> Truth:
    if isinstance(test, ast.BoolOp):
        return _chain(state, test)
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return evaluate(state, test.operand).negated()
    value = expressions.evaluate(state, test)
    truth = truth_of(state, value)
    if type(value) is GuardedUnion and is_none_by_rank(value):
        return truth._replace(taint=truth.taint._replace(ranked=state.origin("the rank", test)))
    return truth


def _chain(state: State, test: ast.BoolOp) -> Truth:
    """`and`; and `or`, as the negation of `and` over negations."""
    is_and = isinstance(test.op, ast.And)
    live, guard = state.live, state.guard
    parts: list[Truth] = []
    for operand in test.values:
        truth = evaluate(state, operand)
        parts.append(truth if is_and else truth.negated())
        made = decision(state, operand, test, truth)
        if operand is test.values[-1] or not enter(state, state.guard, made, is_and):
            break
    state.live, state.guard = live, guard
    taint, failing = CLEAN, 0
    assumed: dict[object, int] = {}
    excluded: tuple[Conditions, ...] = ()
    for part in parts:
        taint = taint | part.taint
        failing |= part.no.lanes
        assumed.update(part.yes.assumed)
        excluded += part.yes.excluded
    passing = parts[-1].yes.lanes
    ways_to_fail = [part.no for part in parts if part.no.lanes & RANKS]
    if len(ways_to_fail) == 1:
        no = ways_to_fail[0]._replace(lanes=failing)
    elif assumed:
        whole = (frozenset(assumed.items()), passing & RANKS)
        no = Outcome(failing, {whole: NO}, (dict(assumed),) if passing & RANKS == live & RANKS else ())
        assumed[whole] = YES
    else:
        no = Outcome(failing)
    truth = Truth(Outcome(passing, assumed, excluded), no, taint)
    return truth if is_and else truth.negated()


class _Sides(NamedTuple):
    yes: Lanes
    no: Lanes
    key: Value | None = None
    if_yes: int = YES


def truth_of(state: State, value: Value) -> Truth:
    if isinstance(value, GuardedUnion):
        return _truth_of_mixed(state, value)
    yes, no, key, if_yes = _sides(state, value, state.live)
    taint = _taint(value)
    if key is None:
        return Truth(Outcome(yes) if yes else _NEVER, Outcome(no) if no else _NEVER, taint)
    return Truth(Outcome(yes, {key: if_yes}), Outcome(no, {key: YES + NO - if_yes}), taint)


def _taint(atom: Value) -> Taint:
    if isinstance(atom, AbstractObject):
        if atom.is_parameter:
            return atom.taint | DOUBT
        if atom.certain:
            # Whether a container is empty has nothing to do with whose numbers it holds.
            return DOUBT if atom.taint.may_differ and atom.type in _SIZED else CLEAN
    return atom.taint


def _sides(state: State, atom: Value, lanes: Lanes) -> _Sides:
    if isinstance(atom, Const):
        return _Sides(lanes, 0) if atom.value else _Sides(0, lanes)
    if isinstance(atom, External):
        return _open(state, atom, YES, lanes)
    if not isinstance(atom, AbstractObject):
        return _Sides(lanes, lanes if atom is UNBOUND else 0)
    if atom.items or (atom.certain and atom.cls is None and atom.type not in _SIZED):
        return _Sides(lanes, 0)
    if atom.cls is not None and not atom.cls.is_open and not atom.cls.defines("__len__", "__bool__"):
        return _Sides(lanes, 0)
    return _open(state, atom, YES, lanes) if atom.negates is None else _open(state, atom.negates, NO, lanes)


def _open(state: State, key: Value, if_yes: int, lanes: Lanes) -> _Sides:
    distributed = state.distributed_if.get(key)
    if distributed is not None:
        several, one = lanes & RANKS, lanes & SOLO
        return _Sides(several, one, key, if_yes) if distributed == if_yes else _Sides(one, several, key, if_yes)
    known = state.guard.assumed.get(key, -1) if state.guard else -1
    return _Sides(lanes if known & if_yes else 0, lanes if known & ~if_yes else 0, key, if_yes)


def _truth_of_mixed(state: State, value: GuardedUnion) -> Truth:
    present = [each for each in value.alternatives if each.lanes & state.live]
    sides = [_sides(state, each.atom, each.lanes & state.live) for each in present]
    taint, covered = CLEAN, 0
    for each in present:
        covered |= each.lanes
        if each.lanes & RANKS:
            taint = taint | _taint(each.atom)
    if len({(bool(side.yes), bool(side.no)) for side in sides if (side.yes | side.no) & RANKS}) > 1:
        taint = taint | parting_taint([each for each in present if each.lanes & RANKS])
    # A lane without a value got here on a path that the value's own conditions rule out.
    unexplained = state.live & ~covered
    if unexplained & RANKS:
        taint = taint | DOUBT
    yes = _outcome(present, [(side.yes, side.key, side.if_yes) for side in sides], unexplained & RANKS)
    no = _outcome(present, [(side.no, side.key, YES + NO - side.if_yes) for side in sides], unexplained)
    return Truth(yes, no, taint)


def _outcome(present: list[Alternative], takers: list[tuple[Lanes, Value | None, int]], others: Lanes) -> Outcome:
    """What the alternatives that take one side have in common. The run with one process only selects."""
    lanes = others
    assumed: Conditions | None = None
    selected: Conditions | None = None
    for each, (taking, key, mask) in zip(present, takers, strict=True):
        lanes |= taking
        if taking:
            selected = each.conditions if selected is None else join.either(selected, each.conditions)
        if taking & RANKS:
            conditions = each.conditions if key is None else {**each.conditions, key: mask}
            assumed = conditions if assumed is None else join.either(assumed, conditions)
    known = {key: mask for key, mask in (assumed or UNCONDITIONAL).items() if type(key) is not Selector}
    known.update((key, mask) for key, mask in (selected or UNCONDITIONAL).items() if type(key) is Selector)
    return Outcome(lanes, known)
