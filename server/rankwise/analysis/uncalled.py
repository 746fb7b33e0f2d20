"""Runs the functions and methods of a program that nothing in sight calls."""

from __future__ import annotations

import ast
from dataclasses import replace

from rankwise.analysis import heuristics
from rankwise.analysis.domain import join
from rankwise.analysis.domain.conditions import ALWAYS
from rankwise.analysis.domain.memory import Store
from rankwise.analysis.domain.paths import Frame
from rankwise.analysis.domain.taint import DOUBT
from rankwise.analysis.domain.unions import atoms
from rankwise.analysis.domain.values import NONE, Argument, Arguments, Class, Const, Function, Instance, Value, unknown
from rankwise.analysis.facts import DistributedEvidence, Root, Unit
from rankwise.analysis.interpreter import attributes, parameters
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import callbacks, guesses, wrappers
from rankwise.analysis.summaries.call_graph import CallGraph, Node, node_of
from rankwise.analysis.summaries.effects import Effect, set_by_rank
from rankwise.analysis.summaries.mentions import DEFINITIONS, definitions_in, mentions_of
from rankwise.analysis.summaries.relevance import is_telling
from rankwise.libraries import index, types


def is_about_ranks(graph: CallGraph, node: Node, effects: int = Effect.DISTRIBUTED) -> bool:
    """Whether a definition is worth running though nothing calls it. What it only leads to is checked on its own."""
    if graph.reaches(node, effects, in_own_file=True):
        return True
    members = [node]
    if isinstance(node.code, ast.ClassDef):
        members += [Node(node.source, each, node.code) for each in node.code.body if isinstance(each, DEFINITIONS)]
    used = (other for member in members for other in graph.neighbours(member) if other.source is not node.source)
    return any(graph.reaches(other, Effect.SETUP | Effect.RANK | Effect.COLLECTIVE, in_own_file=True) for other in used)


def _is_blank(atom: Value) -> bool:
    return not atom.taint.ranked and (type(atom) is Const or join.is_plain(atom))


class Uncalled:
    """Runs what the top level did not reach, as if a caller that is out of sight had called it on every rank."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.script = state.unit
        self.graph = state.facts.graph
        self.used: set[str] = set()
        """The names that some other code in the file reads."""
        self.assigned: set[str] = set()
        for node in definitions_in(state.entry.source.tree):
            mentions = mentions_of(node)
            self.used |= {*mentions.attributes, *(chain[0] for chain in mentions.chains)} - {getattr(node, "name", "")}
            self.assigned |= mentions.assigned

    def run_all(self) -> None:
        state = self.state
        self._settle()
        self._forget(state.entry.scope.store, self.assigned)
        done: set[ast.AST] = set()
        while waiting := [value for node, value in state.definitions.items() if node not in done]:
            done.update(state.definitions)
            # What nothing in the file mentions goes first, and so reaches the rest the way the program does.
            for value in sorted(waiting, key=self._is_mentioned):
                if isinstance(value, Class):
                    self._run_class(value)
                elif value.owner is None and value.node not in state.followed and self._is_worth_running(value):
                    self._start(self._new_unit(), value, Arguments(spread=parameters.UNSEEN))
        if state.facts.roots[0].evidence is DistributedEvidence.DISTRIBUTED:
            for cls in callbacks.imported_extensions(state):
                self._run_extension(cls)

    def _run_extension(self, cls: Class) -> None:
        """Its own file cannot tell that this script has a library call it on several ranks."""
        state, unit = self.state, self._new_unit()
        unit.evidence = DistributedEvidence.DISTRIBUTED
        obj = cls.instance or Instance(cls, state.memory.store())
        obj.is_dynamic = obj.is_dynamic or cls.instance is None
        names = (each.name for base in cls.lineage for each in base.node.body if isinstance(each, ast.FunctionDef))
        for name in dict.fromkeys(names):
            method = attributes.find(cls, name) if index.override(cls.type, name) is not None else None
            if (
                isinstance(method, Function)
                and method.node not in state.followed
                and self.graph.reaches(node_of(method), Effect.WRITE)
            ):
                self._run_method(unit, obj, method)

    def _is_mentioned(self, definition: Function | Class) -> bool:
        return getattr(definition.node, "name", "") in self.used

    def _is_worth_running(self, definition: Function | Class) -> bool:
        # A callback that is defined before `prepare` runs after it, when the names that it uses hold wrappers.
        is_closure = bool(self.state.facts.wrappers) and definition.scope.parent is not None
        return is_closure or is_about_ranks(self.graph, node_of(definition))

    def _forget(self, store: Store, names: set[str]) -> None:
        """Constants that other code may have replaced before the call."""
        state = self.state
        for name in names & store.values.keys():
            value = store.values[name]
            if all(type(atom) is Const and not atom.taint.ranked for atom in atoms(value)) and not is_telling(value):
                state.memory.write(store, name, guesses.named(state, name.lower().lstrip("_"), state.statement))

    def _settle(self) -> None:
        state = self.state
        state.drop_exits(0, "quit", "return", "break", "continue")
        state.when, state.guard, state.region, state.launch = ALWAYS, None, None, None
        state.frame, state.scope = Frame(state.entry.scope), state.entry.scope

    def _new_unit(self) -> Unit:
        script = self.script
        unit = Unit(axioms=script.axioms, may_have_started=True, picks_devices=script.picks_devices)
        unit.is_one_node, unit.start_method = script.is_one_node, script.start_method
        return unit

    def _start(self, unit: Unit, function: Function, arguments: Arguments, keep: bool = False) -> None:
        """With `keep`, what it sets up stays for the unit's later roots."""
        state = self.state
        state.root = Root(unit, (function.scope.module.source.path, function.node.lineno))
        state.facts.roots.append(state.root)
        state.facts.diagrams.forget_results()
        state.consulted.clear()
        state.world, state.steps, state.when = Store(keeps_conditions=True), 0, unit.axioms
        before = state.memory.snapshot()
        callbacks.call_as_library(state, function, arguments)
        self._settle()
        if keep:
            unit.evidence = state.root.evidence
        else:
            # The frames of this call stay as they are, for the functions defined in them.
            state.memory.restore(before)
        state.memory.release(before)

    def _run_class(self, cls: Class) -> None:
        state = self.state
        methods = [method for each in cls.node.body if isinstance(method := state.definitions.get(each), Function)]
        is_extension = index.is_called_back(cls.type)
        if all(method.node in state.followed for method in methods) or not (
            is_extension or self._is_worth_running(cls) or self._inherited_wrapping(cls)
        ):
            return
        unit = self._new_unit()
        if is_extension:
            unit.evidence = callbacks.evidence_for(state.facts, cls, self.script)
        before = state.memory.snapshot()
        obj = cls.instance or self._make(unit, cls)
        later = (mentions_of(method.node).assigned for method in methods if method.name != "__init__")
        self._forget(obj.own_store(), set().union(*later))
        for method in self._inherited_wrapping(cls):
            self._run_inherited(unit, obj, method)
        for method in sorted(methods, key=self._turn):
            if method.node in state.followed:
                continue
            if self._may_show_something(method, unit, obj):
                self._run_method(unit, obj, method)
            elif unit.evidence and self.graph.reaches(node_of(method), Effect.WRITE):
                # A caller that tells it what to write may give each rank its own, or call it on one.
                is_told = len(method.node.args.args) > 1
                self._run_method(replace(unit, evidence=DistributedEvidence.TRAINER) if is_told else unit, obj, method)
        for method in self._inherited(cls, obj):
            self._run_inherited(unit, obj, method)
        state.memory.restore(before)
        state.memory.release(before)

    def _run_inherited(self, unit: Unit, obj: Instance, method: Function) -> None:
        if method.node not in self.state.followed:
            self._run_method(unit, obj, method)
            # That the base's own file calls it, without the wrapper, cancels nothing.
            self.state.root.assumed_call = self.state.source.path, obj.cls.node.lineno

    def _inherited_wrapping(self, cls: Class) -> list[Function]:
        members = (each for base in cls.lineage[1:] for each in base.node.body if isinstance(each, ast.FunctionDef))
        found = (attributes.find(cls, each.name) for each in members if heuristics.may_wrap(each.name))
        return [each for each in found if isinstance(each, Function) and each.owner is not cls and self._sets_up(each)]

    def _sets_up(self, method: Function) -> bool:
        """Whether the object's other methods are meant to run after it, as after `init_distributed`."""
        mentions = mentions_of(method.node)
        replaces = any(chain[0] == "self" and chain[-1] in mentions.assigned for chain in mentions.chains)
        wraps = (
            replaces and heuristics.may_wrap(method.name) and self.graph.reaches(node_of(method), Effect.SETUP, True)
        )
        return wraps or heuristics.may_set_up(method.name)

    def _inherited(self, cls: Class, obj: Instance) -> list[Function]:
        """The public methods of its bases that use a wrapper which it has made. Their own file cannot know of that."""
        wrapped = {
            name for name, value in obj.own_store().values.items() if any(map(wrappers.is_wrapper, atoms(value)))
        }
        members = (
            each for base in cls.lineage[1:] if wrapped for each in base.node.body if isinstance(each, ast.FunctionDef)
        )
        using = (each for each in members if not each.name.startswith("_") and wrapped & mentions_of(each).attributes)
        names = [
            each.name
            for each in using
            if wrapped.isdisjoint(mentions_of(each).assigned) and not heuristics.may_set_up(each.name)
        ]
        return [
            found
            for name in names
            if isinstance(found := attributes.find(cls, name), Function) and found.owner is not cls
        ]

    def _turn(self, method: Function) -> tuple[bool, ...]:
        """What sets the object up goes first, and what may show that it is distributed comes before what cannot."""
        shows_ranks = is_about_ranks(self.graph, node_of(method))
        return (
            not heuristics.may_set_up(method.name),
            not self._sets_up(method),
            not shows_ranks,
            self._is_mentioned(method),
        )

    def _make(self, unit: Unit, cls: Class) -> Instance:
        obj = Instance(cls, self.state.memory.store())
        initialiser = attributes.find(cls, "__init__")
        if isinstance(initialiser, Function):
            self._start(unit, initialiser, Arguments([Argument(obj)], spread=parameters.UNSEEN), keep=True)
        else:
            obj.is_dynamic = True
        return obj

    def _may_show_something(self, method: Function, unit: Unit, obj: Instance) -> bool:
        if index.override(obj.type, method.name) is not None and unit.evidence:
            return True
        if is_about_ranks(self.graph, node_of(method)):
            return True
        used, held = mentions_of(method.node).attributes, obj.own_store().values
        return any(is_telling(held[name]) for name in used & held.keys())

    def _doubt_flags(self, obj: Instance, method: Function) -> None:
        """Another method may have run before this one, and have noted on the object which rank this is."""
        others = (each for base in obj.cls.lineage for each in base.node.body if isinstance(each, ast.FunctionDef))
        flags = {
            name
            for each in others
            if each.name != "__init__" and not heuristics.may_set_up(each.name)
            for name in set_by_rank(each)
        }
        mentions, store = mentions_of(method.node), obj.own_store()
        for name in sorted(flags & mentions.attributes - mentions.assigned):
            if name not in heuristics.MEANINGS and all(map(_is_blank, atoms(store.values.get(name, NONE)))):
                self.state.memory.write(store, name, unknown(DOUBT))

    def _run_method(self, unit: Unit, obj: Instance, method: Function) -> None:
        is_private = method.name.startswith("_") and not method.name.endswith("__")
        if index.override(obj.type, method.name) is None and (is_private or index.is_called_back(obj.type)):
            unit = replace(unit, may_be_alone=True)  # Its library, or a subclass, may call it on one rank only.
        self._doubt_flags(obj, method)
        receiver = obj.cls if method.binding == "classmethod" else obj
        arguments = Arguments(
            [] if method.binding == "staticmethod" else [Argument(receiver)], spread=parameters.UNSEEN
        )
        self._start(unit, method, arguments, keep=self._sets_up(method))
        if obj.type != types.MODULE:  # Whoever has a model decides on which ranks its other methods run.
            unit.evidence = self.state.root.evidence
