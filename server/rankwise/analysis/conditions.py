"""Works out which lanes take which side of a test."""

from __future__ import annotations

import ast
from typing import NamedTuple

from rankwise.analysis import expressions, mixing, syntax
from rankwise.analysis import marks as marking
from rankwise.analysis.lanes import RANKS, SOLO, Lanes
from rankwise.analysis.marks import Marks
from rankwise.analysis.paths import Decision, Guard, Outcome, Truth
from rankwise.analysis.run import Run
from rankwise.analysis.values import (
    NO,
    UNBOUND,
    UNCONDITIONAL,
    YES,
    Alternative,
    Conditions,
    Const,
    External,
    Mixed,
    Selector,
    Thing,
    Value,
    is_none_by_rank,
    parting_marks,
)
from rankwise.libraries import types

_NEVER = Outcome(0)
_SIZED = (types.LIST, types.TUPLE, types.DICT, types.DATASET, types.INTEGER)


def decide(run: Run, test: ast.expr, statement: ast.AST) -> Decision:
    return decision(run, test, statement, evaluate(run, test))


def decision(run: Run, test: ast.expr, statement: ast.AST, truth: Truth) -> Decision:
    marks = truth.marks
    undecided = truth.yes.lanes & truth.no.lanes & RANKS
    doubt = bool(undecided) and (marks.doubt or (not marks.local and bool(marks.ranked or marks.uneven)))
    words = syntax.words_of(test)
    # A test that speaks of ranks, and was not traced to one, may have been given a stand-in such as `rank = 0`.
    doubt = doubt or (words.ranks and not marks.ranked)
    if words.topics & ~marks.topics:
        truth = truth._replace(marks=marks._replace(topics=marks.topics | words.topics))
    made = Decision(test, statement, run.frame, truth, doubt)
    if made.is_ranked:
        # What is open there is some other conjunct, as in `rank == 0 and step % 10 == 0`.
        made.doubt = bool(undecided) and marks.doubt
        run.facts.decisions.append((made, run.root))
    return made


def enter(run: Run, base: Guard | None, made: Decision, outcome: bool) -> bool:
    """Takes one side of a decision, and says whether any lane does."""
    truth = made.truth
    run.live = (truth.yes if outcome else truth.no).lanes
    matters = (truth.yes.lanes and truth.no.lanes) or made.doubt or truth.marks.topics
    run.guard = Guard(base, made, outcome) if matters and run.live else base
    return bool(run.live)


def evaluate(run: Run, test: ast.expr) -> Truth:
    if isinstance(test, ast.BoolOp):
        return _chain(run, test)
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return evaluate(run, test.operand).negated()
    value = expressions.evaluate(run, test)
    truth = truth_of(run, value)
    if type(value) is Mixed and is_none_by_rank(value):
        return truth._replace(marks=truth.marks._replace(ranked=run.origin("the rank", test)))
    return truth


def _chain(run: Run, test: ast.BoolOp) -> Truth:
    """`and`; and `or`, as the negation of `and` over negations."""
    is_and = isinstance(test.op, ast.And)
    live, guard = run.live, run.guard
    parts: list[Truth] = []
    for operand in test.values:
        truth = evaluate(run, operand)
        parts.append(truth if is_and else truth.negated())
        made = decision(run, operand, test, truth)
        if operand is test.values[-1] or not enter(run, run.guard, made, is_and):
            break
    run.live, run.guard = live, guard
    marks, failing = marking.NONE, 0
    assumed: dict[object, int] = {}
    excluded: tuple[Conditions, ...] = ()
    for part in parts:
        marks = marking.combined(marks, part.marks)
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
    truth = Truth(Outcome(passing, assumed, excluded), no, marks)
    return truth if is_and else truth.negated()


class _Sides(NamedTuple):
    yes: Lanes
    no: Lanes
    key: Value | None = None
    if_yes: int = YES


def truth_of(run: Run, value: Value) -> Truth:
    if isinstance(value, Mixed):
        return _truth_of_mixed(run, value)
    yes, no, key, if_yes = _sides(run, value, run.live)
    marks = _marks(value)
    if key is None:
        return Truth(Outcome(yes) if yes else _NEVER, Outcome(no) if no else _NEVER, marks)
    return Truth(Outcome(yes, {key: if_yes}), Outcome(no, {key: YES + NO - if_yes}), marks)


def _marks(atom: Value) -> Marks:
    if isinstance(atom, Thing):
        if atom.is_parameter:
            return marking.combined(atom.marks, marking.DOUBT)
        if atom.certain:
            # Whether a container is empty has nothing to do with whose numbers it holds.
            return marking.DOUBT if atom.marks.may_differ and atom.type in _SIZED else marking.NONE
    return atom.marks


def _sides(run: Run, atom: Value, lanes: Lanes) -> _Sides:
    if isinstance(atom, Const):
        return _Sides(lanes, 0) if atom.value else _Sides(0, lanes)
    if isinstance(atom, External):
        return _open(run, atom, YES, lanes)
    if not isinstance(atom, Thing):
        return _Sides(lanes, lanes if atom is UNBOUND else 0)
    if atom.items or (atom.certain and atom.cls is None and atom.type not in _SIZED):
        return _Sides(lanes, 0)
    if atom.cls is not None and not atom.cls.is_open and not atom.cls.defines("__len__", "__bool__"):
        return _Sides(lanes, 0)
    return _open(run, atom, YES, lanes) if atom.negates is None else _open(run, atom.negates, NO, lanes)


def _open(run: Run, key: Value, if_yes: int, lanes: Lanes) -> _Sides:
    distributed = run.distributed_if.get(key)
    if distributed is not None:
        several, one = lanes & RANKS, lanes & SOLO
        return _Sides(several, one, key, if_yes) if distributed == if_yes else _Sides(one, several, key, if_yes)
    known = run.guard.assumed.get(key, -1) if run.guard else -1
    return _Sides(lanes if known & if_yes else 0, lanes if known & ~if_yes else 0, key, if_yes)


def _truth_of_mixed(run: Run, value: Mixed) -> Truth:
    present = [each for each in value.alternatives if each.lanes & run.live]
    sides = [_sides(run, each.atom, each.lanes & run.live) for each in present]
    marks, covered = marking.NONE, 0
    for each in present:
        covered |= each.lanes
        if each.lanes & RANKS:
            marks = marking.combined(marks, _marks(each.atom))
    if len({(bool(side.yes), bool(side.no)) for side in sides if (side.yes | side.no) & RANKS}) > 1:
        marks = marking.combined(marks, parting_marks([each for each in present if each.lanes & RANKS]))
    # A lane without a value got here on a path that the value's own conditions rule out.
    unexplained = run.live & ~covered
    if unexplained & RANKS:
        marks = marking.combined(marks, marking.DOUBT)
    yes = _outcome(present, [(side.yes, side.key, side.if_yes) for side in sides], unexplained & RANKS)
    no = _outcome(present, [(side.no, side.key, YES + NO - side.if_yes) for side in sides], unexplained)
    return Truth(yes, no, marks)


def _outcome(present: list[Alternative], takers: list[tuple[Lanes, Value | None, int]], others: Lanes) -> Outcome:
    """What the alternatives that take one side have in common. The run with one process only selects."""
    lanes = others
    assumed: Conditions | None = None
    selected: Conditions | None = None
    for each, (taking, key, mask) in zip(present, takers, strict=True):
        lanes |= taking
        if taking:
            selected = each.conditions if selected is None else mixing.either(selected, each.conditions)
        if taking & RANKS:
            conditions = each.conditions if key is None else {**each.conditions, key: mask}
            assumed = conditions if assumed is None else mixing.either(assumed, conditions)
    known = {key: mask for key, mask in (assumed or UNCONDITIONAL).items() if type(key) is not Selector}
    known.update((key, mask) for key, mask in (selected or UNCONDITIONAL).items() if type(key) is Selector)
    return Outcome(lanes, known)
