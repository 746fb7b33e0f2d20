"""Decides which calls are worth following, so that the cost of a program stays in proportion to its length."""

from __future__ import annotations

import ast

from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.paths import Frame
from rankwise.analysis.domain.values import AbstractObject, Arguments, Function, GuardedUnion, Module, Value
from rankwise.analysis.interpreter.state import Account, State
from rankwise.analysis.summaries import relevance
from rankwise.libraries import types

DEEPEST = 48
_FREE_RUNS = 3
_STEPS = 400
"""After its free runs, a function is followed until it has cost this many statements."""
_STEPS_WITH_COLLECTIVES = 6000
_LONG = 1000
"""A function that has cost this much is followed again only with a reason."""
_FARTHEST = 3
_THIN, _SHORT = 5, 12
"""A function of so few statements and lines may be all that stands between a call and a collective."""
_STEPS_ABROAD = 400
"""What the uncalled code of one file may spend in other files, before only what surely matters is followed."""
_SCRIPT_STEPS_ABROAD = 1500
_NOTABLE = (types.ACCELERATOR, types.STATE, types.LOADER, types.DISTRIBUTED_SAMPLER, types.TRAINER)


def is_notable(value: Value) -> bool:
    """Whether it is a wrapper, a loader or an accelerator, or differs between ranks."""
    if isinstance(value, GuardedUnion):
        return any(each.lanes & RANKS not in (0, RANKS) or is_notable(each.atom) for each in value.alternatives)
    if not isinstance(value, AbstractObject):
        return False
    return value.inner is not None or value.type in _NOTABLE or any(map(is_notable, (value.items or ())[:4]))


def _is_split(state: State) -> bool:
    return state.live & RANKS != RANKS or (state.guard is not None and state.guard.decision.local is not None)


def is_spent(state: State, function: Function, account: Account, arguments: Arguments) -> bool:
    allowed = _STEPS_WITH_COLLECTIVES if account.has_collectives else _STEPS
    if account.runs >= _FREE_RUNS and account.steps > allowed:
        return True
    if account.steps > _LONG and not _is_split(state) and not any(is_notable(each.value) for each in arguments.every()):
        return True
    if not account.runs or _is_split(state):
        return False
    if state.unit.is_script and (account.has_collectives or account.runs < _FREE_RUNS or _may_write(state, function)):
        return False
    return (
        account.steps > allowed // 16
        and account.steps > 4 * account.runs
        and not any(is_notable(each.value) for each in arguments.every())
    )


def _may_write(state: State, function: Function) -> bool:
    module, definition = function.scope.module, function.node
    if not (state.unit.evidence and module.is_entry) or isinstance(definition, ast.Lambda):
        return False
    return relevance.own(module.source, definition).has_effects


def may_matter(state: State, function: Function, arguments: Arguments) -> bool:
    """A script's own calls are followed. Farther away, and in code that nobody calls, a call has to show a reason."""
    definition, module = function.node, function.scope.module
    if isinstance(definition, ast.Lambda):
        return True
    distance = 0 if module.is_entry else _calls_from_entry(state.frame)
    is_script, is_split = state.unit.is_script, _is_split(state)
    is_thin = len(definition.body) <= _THIN and _lines_of_code(definition) < _SHORT
    is_near = distance == 0 and (module.is_entry or state.steps_abroad < _SCRIPT_STEPS_ABROAD)
    if (is_script or is_split) and (is_near or (is_thin and distance < _FARTHEST)):
        is_plain_script = (
            not module.is_entry
            and not is_split
            and not relevance.own(state.entry.source, state.entry.source.tree).has_ranks
        )
        if is_thin or not is_plain_script:
            return True
        if state.unit.evidence and relevance.own(module.source, module.source.tree).has_ranks:
            return True
    if (
        not is_script
        and not module.is_entry
        and (distance >= _FARTHEST or (state.steps_abroad > _STEPS_ABROAD and not is_thin))
    ):
        return False
    if relevance.has_ranks(module.source, definition) or (
        definition.name == "__init__" and (module.is_entry or _builds_model(state, function))
    ):
        return True
    if state.unit.evidence and distance < _FARTHEST - is_split and relevance.own(module.source, definition).has_effects:
        return True
    return _is_given_something(module, definition, arguments)


def is_aside(state: State, loop: ast.stmt) -> bool:
    """Whether a loop needs no second pass: it is outside the script, with no collective and no word about ranks."""
    function = state.frame.function
    if (
        function is None
        or isinstance(function.node, ast.Lambda)
        or (state.scope.module.is_entry and state.unit.evidence)
    ):
        return False
    if state.facts.collectives and loop in (region.node for region in state.facts.collectives[-1].site.regions):
        return False
    is_abroad = not state.scope.module.is_entry
    return (is_abroad or not state.unit.is_script) and not relevance.own(state.source, loop).has_ranks


def _lines_of_code(definition: ast.FunctionDef | ast.AsyncFunctionDef) -> int:
    first = definition.body[0]
    start = first.end_lineno if isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant) else first.lineno
    return (definition.end_lineno or 0) - (start or 0)


def _builds_model(state: State, function: Function) -> bool:
    """Whether a model has buffers shows only in the layers that it makes."""
    return (
        state.unit.is_script
        and bool(state.unit.evidence)
        and function.owner is not None
        and function.owner.type == types.MODULE
    )


def _is_given_something(module: Module, definition: relevance.Definition, arguments: Arguments) -> bool:
    for value, _ in arguments.every():
        if is_notable(value):
            return True
        if isinstance(value, AbstractObject) and value.cls is not None and value.store is not None:
            names = relevance.own(module.source, definition).names
            if any(name in names and is_notable(held) for name, held in value.store.values.items()):
                return True
    return False


def _calls_from_entry(frame: Frame) -> int:
    count = 0
    while frame.caller is not None and not frame.scope.module.is_entry:
        count, frame = count + 1, frame.caller
    return count + (not frame.scope.module.is_entry)  # An import is a step away too.
