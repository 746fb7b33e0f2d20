"""Calls of which nothing is known but the name. The result inherits from the arguments, and no more is assumed."""

from __future__ import annotations

import ast
from functools import cache
from typing import NamedTuple

from rankwise.analysis.domain.lanes import MAIN, RANKS
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint, agreed, of_structure
from rankwise.analysis.domain.values import (
    NONE,
    AbstractObject,
    Arguments,
    Bound,
    Const,
    External,
    Function,
    Value,
    atoms,
    objects,
    taint_of,
    unknown,
)
from rankwise.analysis.interpreter import attributes, branches, calls, containers, decisions, parameters, syntax
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import collectives, distributed, files, networks, randomness, wrappers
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


def call(state: State, callee: Value, arguments: Arguments, node: ast.expr) -> Value:
    receiver = None
    name, is_foreign = "", True
    taint = CLEAN
    if isinstance(callee, External):
        package, _, rest = callee.name.partition(".")
        name, is_foreign = (rest or package).rpartition(".")[2], package not in index.PACKAGES
        is_foreign = is_foreign or callee.name.startswith("torch.distributed.")
    elif isinstance(callee, AbstractObject):
        name, receiver = callee.name, callee.parent
        is_foreign = receiver is None or not (receiver.taint.local or receiver.is_a(types.MODULE))
        taint = callee.taint if receiver is None or receiver.cls else attributes.taint_through(receiver, name)
    elif isinstance(callee, Const):
        return callee if callee.value is not None else AbstractObject()
    if is_foreign and name in conventions.MEANINGS:
        return distributed.value_of(state, conventions.MEANINGS[name], node, is_guess=True)
    held: tuple[Value, ...] = ()
    for keyword, argument in (*(("", each) for each in arguments.positional), *arguments.keywords.items()):
        value = argument.value
        if state.facts.files:
            files.notice_mention(state, value, node)
        if keyword == "device":
            distributed.use_device(state, argument, node)
            continue
        if type(value) is Const and value.taint is CLEAN:
            continue
        taint = taint | taint_of(value)
        if isinstance(value, External | Function) and syntax.meaning_of(value.name.rpartition(".")[2]).ranks:
            taint = taint | DOUBT
        held += _hand_over(state, value, name, is_foreign, node)
    if arguments.spread is not None:
        taint = taint | taint_of(arguments.spread)
    result = AbstractObject()
    if (
        name.startswith(("is_", "has_"))
        and not arguments.every()
        and receiver is None
        and not syntax.meaning_of(name).ranks
    ):
        return state.answers.setdefault(callee.name if isinstance(callee, External) else callee, unknown(taint))
    kind = _read(name)
    if name in pytorch.TYPE_TESTS and receiver is None:
        taint = of_structure(taint)
    elif is_foreign:
        taint = _foreign_effects(state, kind, arguments, taint, node)
        if not kind.may_communicate and not kind.may_unwrap and _may_hide_collective(state, receiver, arguments):
            collectives.record(state, node, "", "", "opaque")
    if taint is not CLEAN:
        result.taint = _result_taint(taint, name, is_foreign)
    if held and (name[:1].isupper() or name in conventions.KEEP_CALLABLES):
        result.holds = held + (receiver.holds if receiver else ())
    if receiver is not None:
        result.parent, result.name = receiver, name
        if receiver.traits and receiver.traits & Trait.RAGGED and name in pytorch.KEEP_LENGTH:
            result.traits = Trait.RAGGED
        elif receiver.type == types.DATASET and name in conventions.DATASET_METHODS:
            result.type = types.DATASET
            result.changed = state.site(node) if state.live & RANKS != RANKS and name != "shuffle" else None
    elif name in pytorch.KEEP_LENGTH and arguments.positional:
        if any(obj.traits & Trait.RAGGED for obj in objects(arguments.positional[0].value)):
            result.traits = Trait.RAGGED
    elif (name in ("zeros", "ones") and arguments.positional) or (name == "arange" and len(arguments.positional) == 1):
        containers.with_rows(state, result, arguments.positional[0].value, node)
    return result


def _result_taint(taint: Taint, name: str, is_foreign: bool) -> Taint:
    if taint.samples and (name in pytorch.REDUCTIONS or is_foreign or "loss" in name or "entropy" in name):
        taint = taint._replace(samples=None)
    if taint.length and name not in ("ceil", "floor"):
        taint = taint._replace(length=None)
    if taint.uneven and not name.endswith(("Dataset", "Subset", "tensor", "stack")):
        taint = taint._replace(uneven=None, doubt=taint.doubt or not taint.local)
    return taint._replace(weights=(), topics=0) if taint.weights or taint.topics else taint


def _foreign_effects(state: State, kind: _Name, arguments: Arguments, taint: Taint, node: ast.expr) -> Taint:
    if taint.forwards:
        for argument in arguments.every():
            state.facts.trained.update(
                {each: state.facts.trained.get(each, False) for each in taint_of(argument.value).forwards}
            )
    if kind.may_start:
        state.unit.may_have_started = True
    if kind.may_seed:
        randomness.forget(state)
    if kind.may_communicate and state.unit.evidence | bool(taint.may_differ) | (
        state.guard is not None and state.guard.is_split
    ):
        collectives.record(state, node, "", "", "opaque")
        for argument in arguments.every():
            collectives.synchronise(state, argument)
        return agreed(taint)
    return taint | DOUBT if kind.may_test_rank else taint


def _may_hide_collective(state: State, receiver: AbstractObject | None, arguments: Arguments) -> bool:
    """Unseen code that is given the means to communicate, or that is what the other ranks run."""
    if receiver is None and state.live & RANKS and not state.live & MAIN:
        return True
    if not state.unit.evidence:
        return False
    given = (obj for argument in arguments.every() for obj in objects(argument.value))
    return any(
        wrappers.is_wrapper(obj) or obj.type == types.ACCELERATOR or (obj.type == types.LOADER and obj.inner)
        for obj in given
    )


def _hand_over(state: State, value: Value, name: str, is_foreign: bool, node: ast.expr) -> tuple[Value, ...]:
    """Notes that unseen code has the value, and gives what of it the result might keep."""
    held: tuple[Value, ...] = ()
    for atom in atoms(value):
        if isinstance(atom, Function | Bound):
            held += (atom,)
            function = atom.function if isinstance(atom, Bound) else atom
            if "hook" not in name and function.scope.module.is_entry and function.node not in state.accounts:
                run_unseen(state, atom, node)
        elif isinstance(atom, AbstractObject):
            if atom.holds or atom.items or atom.type or atom.parent:
                held += (atom,)
            if is_foreign and atom.type:
                state.facts.escaped.add(atom)
                networks.notice_escape(atom)
    return held


def run_unseen(state: State, callback: Value, node: ast.expr) -> Value:
    """Runs a function that was given to unseen code: now, since later the names that it uses may mean other things."""
    made = decisions.decision(state, node, node, decisions.truth_of(state, unknown(DOUBT)))
    since, recorded = len(state.exits), len(state.facts.collectives)
    result = branches.choose(
        state, made, lambda: calls.call(state, callback, Arguments(spread=parameters.UNSEEN), node), lambda: NONE
    )
    for collective in state.facts.collectives[recorded:]:
        collective.kind = "opaque"  # When and where it runs is up to the unseen code.
    for departure in reversed(state.take_exits(since, "quit")):
        state.memory.release(departure.path.snapshot)
    return result
