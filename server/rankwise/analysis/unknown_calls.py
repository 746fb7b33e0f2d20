"""Calls of which nothing is known but the name. The result inherits from the arguments, and no more is assumed."""

from __future__ import annotations

import ast
from functools import cache
from typing import NamedTuple

from rankwise.analysis import (
    attributes,
    branches,
    calls,
    collectives,
    conditions,
    containers,
    files,
    job,
    models,
    parameters,
    randomness,
    syntax,
    wrappers,
)
from rankwise.analysis import marks as marking
from rankwise.analysis.lanes import MAIN, RANKS
from rankwise.analysis.run import Run
from rankwise.analysis.values import (
    NONE,
    Arguments,
    Bound,
    Const,
    External,
    Function,
    Thing,
    Value,
    atoms,
    marks_of,
    things,
    unknown,
)
from rankwise.libraries import conventions, index, pytorch, types
from rankwise.libraries.vocabulary import Trait


class _Name(NamedTuple):
    may_communicate: bool
    may_start: bool
    may_seed: bool
    may_unwrap: bool
    may_test_rank: bool


@cache
def _read(name: str) -> _Name:
    return _Name(
        bool(conventions.COLLECTIVE_LIKE.search(name)),
        bool(conventions.START_LIKE.search(name)),
        bool(conventions.SEED_LIKE.search(name)),
        bool(conventions.UNWRAP_LIKE.search(name)),
        syntax.meaning_of(name).ranks,
    )


def call(run: Run, callee: Value, arguments: Arguments, node: ast.expr) -> Value:
    receiver = None
    name, is_foreign = "", True
    marks = marking.NONE
    if isinstance(callee, External):
        package, _, rest = callee.name.partition(".")
        name, is_foreign = (rest or package).rpartition(".")[2], package not in index.PACKAGES
        is_foreign = is_foreign or callee.name.startswith("torch.distributed.")
    elif isinstance(callee, Thing):
        name, receiver = callee.name, callee.parent
        is_foreign = receiver is None or not (receiver.marks.local or receiver.is_a(types.MODULE))
        marks = callee.marks if receiver is None or receiver.cls else attributes.marks_through(receiver, name)
    elif isinstance(callee, Const):
        return callee if callee.value is not None else Thing()
    if is_foreign and name in conventions.MEANINGS:
        return job.value_of(run, conventions.MEANINGS[name], node, is_guess=True)
    held: tuple[Value, ...] = ()
    for keyword, argument in (*(("", each) for each in arguments.positional), *arguments.keywords.items()):
        value = argument.value
        if run.facts.files:
            files.notice_mention(run, value, node)
        if keyword == "device":
            job.use_device(run, argument, node)
            continue
        if type(value) is Const and value.marks is marking.NONE:
            continue
        marks = marking.combined(marks, marks_of(value))
        if isinstance(value, External | Function) and syntax.meaning_of(value.name.rpartition(".")[2]).ranks:
            marks = marking.combined(marks, marking.DOUBT)
        held += _hand_over(run, value, name, is_foreign, node)
    if arguments.spread is not None:
        marks = marking.combined(marks, marks_of(arguments.spread))
    result = Thing()
    if (
        name.startswith(("is_", "has_"))
        and not arguments.every()
        and receiver is None
        and not syntax.meaning_of(name).ranks
    ):
        return run.answers.setdefault(callee.name if isinstance(callee, External) else callee, unknown(marks))
    kind = _read(name)
    if name in pytorch.TYPE_TESTS and receiver is None:
        marks = marking.of_structure(marks)
    elif is_foreign:
        marks = _foreign_effects(run, kind, arguments, marks, node)
        if not kind.may_communicate and not kind.may_unwrap and _may_hide_collective(run, receiver, arguments):
            collectives.record(run, node, "", "", "opaque")
    if marks is not marking.NONE:
        result.marks = _result_marks(marks, name, is_foreign)
    if held and (name[:1].isupper() or name in conventions.KEEP_CALLABLES):
        result.holds = held + (receiver.holds if receiver else ())
    if receiver is not None:
        result.parent, result.name = receiver, name
        if receiver.traits and receiver.traits & Trait.RAGGED and name in pytorch.KEEP_LENGTH:
            result.traits = Trait.RAGGED
        elif receiver.type == types.DATASET and name in conventions.DATASET_METHODS:
            result.type = types.DATASET
            result.changed = run.site(node) if run.live & RANKS != RANKS and name != "shuffle" else None
    elif name in pytorch.KEEP_LENGTH and arguments.positional:
        if any(thing.traits & Trait.RAGGED for thing in things(arguments.positional[0].value)):
            result.traits = Trait.RAGGED
    elif (name in ("zeros", "ones") and arguments.positional) or (name == "arange" and len(arguments.positional) == 1):
        containers.with_rows(run, result, arguments.positional[0].value, node)
    return result


def _result_marks(marks: marking.Marks, name: str, is_foreign: bool) -> marking.Marks:
    if marks.samples and (name in pytorch.REDUCTIONS or is_foreign or "loss" in name or "entropy" in name):
        marks = marks._replace(samples=None)
    if marks.length and name not in ("ceil", "floor"):
        marks = marks._replace(length=None)
    if marks.uneven and not name.endswith(("Dataset", "Subset", "tensor", "stack")):
        marks = marks._replace(uneven=None, doubt=marks.doubt or not marks.local)
    return marks._replace(weights=(), topics=0) if marks.weights or marks.topics else marks


def _foreign_effects(
    run: Run, kind: _Name, arguments: Arguments, marks: marking.Marks, node: ast.expr
) -> marking.Marks:
    if marks.forwards:
        for argument in arguments.every():
            run.facts.trained.update(
                {each: run.facts.trained.get(each, False) for each in marks_of(argument.value).forwards}
            )
    if kind.may_start:
        run.unit.may_have_started = True
    if kind.may_seed:
        randomness.forget(run)
    if kind.may_communicate and run.unit.sign | bool(marks.may_differ) | (run.guard is not None and run.guard.is_split):
        collectives.record(run, node, "", "", "opaque")
        for argument in arguments.every():
            collectives.synchronise(run, argument)
        return marking.agreed(marks)
    return marking.combined(marks, marking.DOUBT) if kind.may_test_rank else marks


def _may_hide_collective(run: Run, receiver: Thing | None, arguments: Arguments) -> bool:
    """Unseen code that is given the means to communicate, or that is what the other ranks run."""
    if receiver is None and run.live & RANKS and not run.live & MAIN:
        return True
    if not run.unit.sign:
        return False
    given = (thing for argument in arguments.every() for thing in things(argument.value))
    return any(
        wrappers.is_wrapper(thing) or thing.type == types.ACCELERATOR or (thing.type == types.LOADER and thing.inner)
        for thing in given
    )


def _hand_over(run: Run, value: Value, name: str, is_foreign: bool, node: ast.expr) -> tuple[Value, ...]:
    """Notes that unseen code has the value, and gives what of it the result might keep."""
    held: tuple[Value, ...] = ()
    for atom in atoms(value):
        if isinstance(atom, Function | Bound):
            held += (atom,)
            function = atom.function if isinstance(atom, Bound) else atom
            if "hook" not in name and function.scope.module.is_entry and function.node not in run.accounts:
                run_unseen(run, atom, node)
        elif isinstance(atom, Thing):
            if atom.holds or atom.items or atom.type or atom.parent:
                held += (atom,)
            if is_foreign and atom.type:
                run.facts.escaped.add(atom)
                models.notice_escape(atom)
    return held


def run_unseen(run: Run, callback: Value, node: ast.expr) -> Value:
    """Runs a function that was given to unseen code: now, since later the names that it uses may mean other things."""
    made = conditions.decision(run, node, node, conditions.truth_of(run, unknown(marking.DOUBT)))
    since, recorded = len(run.exits), len(run.facts.collectives)
    result = branches.choose(
        run, made, lambda: calls.call(run, callback, Arguments(spread=parameters.UNSEEN), node), lambda: NONE
    )
    for collective in run.facts.collectives[recorded:]:
        collective.kind = "opaque"  # When and where it runs is up to the unseen code.
    for departure in reversed(run.take_exits(since, "quit")):
        run.memory.release(departure.path.snapshot)
    return result
