"""Which of the project's calls are followed, and what stands in for the others."""

from __future__ import annotations

import ast

from rankwise.analysis import limits
from rankwise.analysis.domain.lanes import EVERY, RANKS
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint
from rankwise.analysis.domain.values import Arguments, Function
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import collectives, files, layers, networks, scores
from rankwise.analysis.summaries.call_graph import node_of
from rankwise.analysis.summaries.effects import Effect
from rankwise.analysis.summaries.mentions import mentions_of
from rankwise.analysis.summaries.relevance import is_telling, may_matter


def should_follow(state: State, function: Function, arguments: Arguments, node: ast.expr) -> bool:
    is_partial = networks.is_partial(state)
    if is_partial and mentions_of(function.node).assigned:
        return True  # What it sets, only some ranks have.
    if state.facts.iterations and scores.may_show(state, function, arguments):
        return True
    if state.forward is not None and function.owner is not None and layers.may_skip_layer(function):
        return True
    is_used = not (type(state.statement) is ast.Expr and state.statement.value is node)
    is_test = state.facts.is_test
    if is_test and _depth_in_other_files(state) >= limits.UNCALLED_DEPTH and not function.scope.module.is_entry:
        not_followed(state, node, function)
        return False
    if not is_partial and not any(is_telling(each.value) for each in arguments.every()):
        if _is_checked_with_its_file(state, function):
            not_followed(state, node, function)
            return False
        if not is_used and state.live == EVERY and _starts_program_again(state, function):
            state.saw(state.facts.roots[0].evidence)
            state.unit.may_have_started = True
            not_followed(state, node, function)
            return False
    if not (state.facts.may_be_job and state.live & RANKS):
        # All that can go wrong in one process has to do with wrappers and with a loader's workers.
        return may_matter(state.facts.graph, function, arguments, Effect.SETUP | Effect.LOADER, is_used)
    if is_test:  # Nothing that a test writes is reported.
        return may_matter(state.facts.graph, function, arguments, Effect.DISTRIBUTED, is_used)
    # A read matters only after a write that it may race with.
    wanted = Effect.RECORDED | (Effect.READ if files.may_be_unfinished(state) else 0)
    return may_matter(state.facts.graph, function, arguments, wanted | Effect.MAKES | Effect.DRAWS, is_used)


def _is_checked_with_its_file(state: State, function: Function) -> bool:
    if function.scope.module.is_entry or state.root.assumed_call is None or state.root.evidence:
        return False
    return _depth_in_other_files(state) >= limits.UNCALLED_DEPTH


def _depth_in_other_files(state: State) -> int:
    frame, depth = state.frame, 0
    while frame.caller is not None:
        frame, depth = frame.caller, depth + (not frame.scope.module.is_entry)
    return depth


def _starts_program_again(state: State, function: Function) -> bool:
    """Whether a function that nothing calls only offers another way to run what the top level runs."""
    if state.frame.function is None and state.scope is state.entry.scope:
        state.mains.add(function.node)
    return function.node in state.mains and state.root.assumed_call is not None and state.frame.depth == 1


def result_of(state: State, function: Function) -> Taint:
    return DOUBT if state.facts.graph.reaches(node_of(function), Effect.RANK | Effect.DOUBT) else CLEAN


def not_followed(state: State, node: ast.AST, function: Function | None = None) -> Taint:
    if function is None or state.facts.graph.reaches(node_of(function), Effect.COLLECTIVE):
        collectives.record_opaque(state, node)
    return DOUBT if function is None else result_of(state, function)
