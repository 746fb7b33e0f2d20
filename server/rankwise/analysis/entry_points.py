"""Runs a program: first its top level, and then whatever in it nobody called."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterator

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import EVERY, RANKS, SOLO
from rankwise.analysis.domain.memory import Store
from rankwise.analysis.domain.paths import Frame
from rankwise.analysis.domain.values import (
    UNCONDITIONAL,
    AbstractObject,
    Alternative,
    Argument,
    Arguments,
    Class,
    Const,
    Function,
    Value,
    atoms,
    instance,
    is_surely,
    taint_of,
)
from rankwise.analysis.facts import DistributedEvidence, Facts, LibraryCall, Root, Unit
from rankwise.analysis.interpreter import attributes, calls, parameters, statements, syntax
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import guesses, wrappers
from rankwise.analysis.project import Project
from rankwise.analysis.summaries import budget, relevance
from rankwise.libraries import index, types
from rankwise.libraries.vocabulary import Call, Role, Trait
from rankwise.source.source import Source

_GLOBALS = re.compile(r"global[ \t]+([\w, ]+)\n")
_SETS_UP = re.compile(r"_*set_?up")
_OWN_ATTRIBUTES = re.compile(r"self\.(\w+)\s*(?:[-+*/|]?=(?!=)|,|:)")


def analyse(entry: Source, project: Project) -> Facts:
    state = State(entry, project)
    statements.block(state, entry.tree.body)
    script, state.steps_abroad = state.unit, 0
    if _stays_on_one_gpu(state):
        script.evidence = DistributedEvidence.TRAINER
    if _is_declared(state):
        state.saw(DistributedEvidence.DISTRIBUTED)
    if state.wrappers or relevance.own(entry, entry.tree).has_ranks:
        _Uncalled(state, script).run_all()
    return state.facts


def _stays_on_one_gpu(state: State) -> bool:
    """A script that names GPU 0, and has an accelerator only to hand it to a helper, is meant for one process."""
    facts, entry = state.facts, state.entry.source
    if (
        not (state.unit.accelerators and facts.devices)
        or state.wrappers
        or facts.calls[Role.PREPARE]
        or facts.calls[Role.TRAINER]
    ):
        return False
    asks = any(each.source is entry for each, _ in facts.decisions) or any(
        each.site.source is entry for each in facts.collectives
    )
    return (
        len(facts.distributed) > 1
        and not asks
        and not facts.calls[Role.STOP]
        and all(is_surely(use.device, 0, None) for use in facts.devices)
    )


def _is_declared(state: State) -> bool:
    does_anything = state.facts.files or state.facts.devices or state.facts.calls
    return (
        bool(does_anything)
        and state.unit.evidence < DistributedEvidence.DISTRIBUTED
        and any(each.declared for each in state.facts.strategies)
    )


class _Uncalled:
    def __init__(self, state: State, script: Unit) -> None:
        self.state = state
        self.script = script
        self.source = state.entry.source
        self.uses = Counter(relevance.words(self.source.text))
        self.done: set[ast.AST] = set()

    def run_all(self) -> None:
        state = self.state
        self._settle()
        self._forget(
            state.entry.scope.store,
            {name.strip() for names in _GLOBALS.findall(self.source.text) for name in names.split(",")},
        )
        while waiting := [(node, value) for node, value in state.definitions.items() if node not in self.done]:
            # What nothing in the file mentions goes first, and so reaches the rest the way the program does.
            for node, value in sorted(waiting, key=lambda pair: self._mentions(pair[0])):
                if node in self.done or (isinstance(value, Function) and value.owner is not None):
                    self.done.add(node)
                    continue
                self.done.add(node)
                if not isinstance(node, relevance.Definition) or not self._may_show_something(node, value):
                    continue
                if isinstance(value, Class):
                    self._run_class(value)
                elif not self._was_called(value):
                    self._run_function(value)

    def _mentions(self, node: ast.AST) -> bool:
        return self.uses[getattr(node, "name", "")] > 1

    def _was_called(self, function: Function) -> bool:
        account = self.state.accounts.get(function.node)
        return account is not None and account.runs > 0

    def _may_show_something(self, node: relevance.Definition, value: Function | Class) -> bool:
        # A hook that is registered before `prepare` runs after it, when the names that it uses hold wrappers.
        is_closure = bool(self.state.wrappers) and value.scope.parent is not None
        is_extension = isinstance(value, Class) and value.type in (types.TRAINER, types.CALLBACK)
        return is_closure or is_extension or relevance.has_ranks(self.source, node)

    def _forget(self, store: Store, names: set[str]) -> None:
        """Constants that other code may have replaced before the call."""
        for name in names:
            value = store.values.get(name)
            if value is not None and all(isinstance(atom, Const) and not atom.taint.ranked for atom in atoms(value)):
                self.state.memory.write(
                    store, name, guesses.named(self.state, name.lower().lstrip("_"), self.source.tree)
                )

    def _settle(self) -> None:
        state = self.state
        for departure in reversed(state.exits):
            state.memory.release(departure.path.snapshot)
        state.exits, state.pending = [], ()
        state.live, state.guard, state.region, state.launch = EVERY, None, None, None
        state.frame, state.scope = Frame(state.entry.scope), state.entry.scope

    def _start(self, unit: Unit, function: Function | None, action: Callable[[], object], keep: bool = False) -> None:
        state = self.state
        state.root = Root(unit, (function.scope.module.source.path, function.node.lineno) if function else None)
        state.world = Store()
        before = state.memory.snapshot()
        action()
        self._settle()
        if not keep:
            # The frames of this call stay as they are, for the functions defined in them.
            state.memory.restore(before)
        state.memory.release(before)

    def _new_unit(self) -> Unit:
        unit = Unit(may_have_started=True)
        unit.is_one_node, unit.start_method = self.script.is_one_node, self.script.start_method
        return unit

    def _run_function(self, function: Function) -> None:
        unit = self._new_unit()
        self._start(unit, function, lambda: self._call(function, Arguments(spread=parameters.UNSEEN)))

    def _call(self, function: Function, arguments: Arguments) -> None:
        result = calls.follow(
            self.state, function, arguments, None, (lambda value: None) if function.is_context_manager else None
        )
        is_loss = function.owner is not None and bool(index.override(function.owner.type, function.name))
        self.state.facts.trained.update(dict.fromkeys(taint_of(result).forwards, is_loss))

    def _run_class(self, cls: Class) -> None:
        state = self.state
        methods = [method for method in self._methods(cls) if not self._was_called(method)]
        if not methods:
            return
        unit = self._new_unit()
        if types.TRAINER in index.lineage(cls.type) or cls.type == types.CALLBACK:
            unit.evidence = (
                DistributedEvidence.DISTRIBUTED
                if any(each.declared for each in state.facts.strategies)
                else DistributedEvidence.TRAINER
            )
        initialiser = attributes.find(cls, "__init__")
        obj = cls.instance
        before = state.memory.snapshot()
        if obj is None or obj.cls is not cls:
            obj = instance(cls.type)
            obj.cls, obj.store = cls, state.memory.store()
            if isinstance(initialiser, Function):
                arguments = Arguments([Argument(obj)], spread=parameters.UNSEEN)
                self._start(unit, initialiser, lambda: self._call(initialiser, arguments), keep=True)
            else:
                parameters.fill_fields(state, obj, cls, Arguments(spread=parameters.UNSEEN))
        later = "\n".join(
            syntax.text_of(self.source, method.node) for method in self._methods(cls) if method is not initialiser
        )
        if obj.store is not None:
            self._forget(obj.store, set(_OWN_ATTRIBUTES.findall(later)))
        for method in sorted(methods, key=lambda each: (self._mentions(each.node), not _SETS_UP.match(each.name))):
            if not self._was_called(method) and self._is_worth_running(method, unit, obj):
                self._run_method(unit, cls, obj, method)
        state.memory.restore(before)
        state.memory.release(before)

    def _is_worth_running(self, method: Function, unit: Unit, obj: AbstractObject) -> bool:
        if isinstance(method.node, ast.Lambda) or relevance.has_ranks(self.source, method.node):
            return True
        words = relevance.own(self.source, method.node)
        if unit.evidence and (words.has_effects or index.override(obj.type, method.name)):
            return True
        attributes_held = obj.store.values.items() if obj.store else ()
        return any(name in words.names and budget.is_notable(value) for name, value in attributes_held)

    def _methods(self, cls: Class) -> Iterator[Function]:
        for statement in cls.node.body:
            method = self.state.definitions.get(statement)
            if isinstance(method, Function):
                yield method

    def _run_method(self, unit: Unit, cls: Class, obj: AbstractObject, method: Function) -> None:
        wrapped_parameter = index.override(cls.type, method.name)
        is_private = method.name.startswith("_") and not method.name.endswith("__")
        if wrapped_parameter is None and (cls.type in (types.TRAINER, types.CALLBACK) or is_private):
            unit = self._new_unit()  # Its library, or a subclass, may call it on one rank only.
            unit.may_be_alone = True
        receiver: list[Argument] = (
            [] if method.binding == "staticmethod" else [Argument(cls if method.binding == "classmethod" else obj)]
        )

        def call() -> None:
            arguments = Arguments(receiver, spread=parameters.UNSEEN)
            if wrapped_parameter:
                arguments.keywords[wrapped_parameter] = Argument(self._model_from_trainer(method))
            self._call(method, arguments)

        self._start(unit, method, call, keep=bool(_SETS_UP.match(method.name)))

    def _model_from_trainer(self, method: Function) -> Value:
        state = self.state
        made = LibraryCall(state.site(method.node), types.TRAINER, Call(role=Role.PREPARE), Arguments(), {})
        model = AbstractObject()
        model.type = types.MODULE
        wrapper = wrappers.wrap(state, made, model, types.DDP, Trait.NONE)
        return join.union([Alternative(RANKS, UNCONDITIONAL, wrapper), Alternative(SOLO, UNCONDITIONAL, model)], EVERY)
