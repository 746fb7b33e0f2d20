"""Runs a program: first its top level, and then each function in it that nobody called."""

from __future__ import annotations

from rankwise.analysis.domain.conditions import Diagrams
from rankwise.analysis.domain.unions import is_surely
from rankwise.analysis.facts import DistributedEvidence, Facts, Unit
from rankwise.analysis.interpreter import statements
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import distributed, semantics
from rankwise.analysis.project import Project
from rankwise.analysis.summaries.call_graph import CallGraph, Node
from rankwise.analysis.summaries.effects import Effect
from rankwise.analysis.summaries.mentions import DEFINITIONS, bindings_of, mentions_of
from rankwise.analysis.uncalled import Uncalled, is_about_ranks
from rankwise.libraries import index
from rankwise.libraries.vocabulary import Role
from rankwise.source.source import Source


def analyse(entry: Source, project: Project) -> Facts:
    facts = Facts(entry, project, CallGraph(project), Diagrams())
    definitions = [
        Node(entry, each)
        for found in bindings_of(entry.tree).values()
        for each in found
        if isinstance(each, DEFINITIONS)
    ]
    is_distributed = facts.graph.reaches(Node(entry, entry.tree), Effect.DISTRIBUTED)
    has_entry_points = any(is_about_ranks(facts.graph, node) for node in definitions)
    if not (is_distributed or has_entry_points or _is_declared(facts)):
        return facts
    nodes, asks = [Node(entry, entry.tree), *definitions], Effect.RANK | Effect.COLLECTIVE
    facts.may_be_job = _is_declared(facts) or any(
        is_about_ranks(facts.graph, node, asks) or facts.graph.reaches(node, Effect.SETUP) for node in nodes
    )
    state = State(facts, semantics)
    facts.roots.append(state.root)
    distributed.assume_declared_strategies(state)
    statements.block(state, entry.tree.body)
    if _stays_on_one_gpu(facts, state.unit):
        state.unit.evidence = state.root.own_evidence = DistributedEvidence.TRAINER
    if _is_for_another_framework(facts, state.unit):
        return Facts(entry, project, facts.graph, facts.diagrams)
    if (facts.files or facts.devices or facts.calls) and _is_declared(facts):
        state.saw(DistributedEvidence.DISTRIBUTED)
        state.root.signs.clear()
    Uncalled(state).run_all()
    return facts


def _is_declared(facts: Facts) -> bool:
    return any(each.declared for each in facts.strategies)


def _stays_on_one_gpu(facts: Facts, script: Unit) -> bool:
    """A script that names GPU 0, and has an accelerator only to hand it to a helper, is meant for one process."""
    is_spread = facts.wrappers or any(facts.calls[role] for role in (Role.PREPARE, Role.TRAINER, Role.STOP))
    if is_spread or not (script.accelerators and facts.devices) or len(facts.distributed) < 2:
        return False
    asking = [*(each.source for each, _ in facts.decisions), *(each.site.source for each in facts.collectives)]
    return facts.entry not in asking and all(is_surely(use.device, 0, None) for use in facts.devices)


def _is_for_another_framework(facts: Facts, script: Unit) -> bool:
    """A JAX script that reads `LOCAL_RANK`, or asks for `process_index`, is no job of torch's."""
    packages = {each.module.partition(".")[0] for each in mentions_of(facts.entry.tree).imports.values()}
    is_torch = script.start or facts.wrappers or any(each.kind != "opaque" for each in facts.collectives)
    return (
        not packages.isdisjoint(index.OTHER_FRAMEWORKS) and not is_torch and bool(facts.decisions or facts.distributed)
    )
