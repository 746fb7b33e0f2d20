"""Runs a program: first its top level, and then whatever in it nobody called."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterator

from rankwise.analysis import (
    attributes,
    budget,
    calls,
    guesses,
    mixing,
    parameters,
    relevance,
    statements,
    syntax,
    wrappers,
)
from rankwise.analysis.facts import Facts, LibraryCall, Root, Sign, Unit
from rankwise.analysis.lanes import EVERY, RANKS, SOLO
from rankwise.analysis.memory import Store
from rankwise.analysis.paths import Frame
from rankwise.analysis.project import Project
from rankwise.analysis.run import Run
from rankwise.analysis.values import (
    UNCONDITIONAL,
    Alternative,
    Argument,
    Arguments,
    Class,
    Const,
    Function,
    Thing,
    Value,
    atoms,
    instance,
    is_surely,
    marks_of,
)
from rankwise.libraries import index, types
from rankwise.libraries.vocabulary import Call, Role, Trait
from rankwise.source.source import Source

_GLOBALS = re.compile(r"global[ \t]+([\w, ]+)\n")
_SETS_UP = re.compile(r"_*set_?up")
_OWN_ATTRIBUTES = re.compile(r"self\.(\w+)\s*(?:[-+*/|]?=(?!=)|,|:)")


def analyse(entry: Source, project: Project) -> Facts:
    run = Run(entry, project)
    statements.block(run, entry.tree.body)
    script, run.steps_abroad = run.unit, 0
    if _stays_on_one_gpu(run):
        script.sign = Sign.TRAINER
    if _is_declared(run):
        run.saw(Sign.DISTRIBUTED)
    if run.wrappers or relevance.own(entry, entry.tree).has_ranks:
        _Uncalled(run, script).run_all()
    return run.facts


def _stays_on_one_gpu(run: Run) -> bool:
    """A script that names GPU 0, and has an accelerator only to hand it to a helper, is meant for one process."""
    facts, entry = run.facts, run.entry.source
    if (
        not (run.unit.accelerators and facts.devices)
        or run.wrappers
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


def _is_declared(run: Run) -> bool:
    does_anything = run.facts.files or run.facts.devices or run.facts.calls
    return (
        bool(does_anything) and run.unit.sign < Sign.DISTRIBUTED and any(each.declared for each in run.facts.strategies)
    )


class _Uncalled:
    def __init__(self, run: Run, script: Unit) -> None:
        self.run = run
        self.script = script
        self.source = run.entry.source
        self.uses = Counter(relevance.words(self.source.text))
        self.done: set[ast.AST] = set()

    def run_all(self) -> None:
        run = self.run
        self._settle()
        self._forget(
            run.entry.scope.store,
            {name.strip() for names in _GLOBALS.findall(self.source.text) for name in names.split(",")},
        )
        while waiting := [(node, value) for node, value in run.definitions.items() if node not in self.done]:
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
        account = self.run.accounts.get(function.node)
        return account is not None and account.runs > 0

    def _may_show_something(self, node: relevance.Definition, value: Function | Class) -> bool:
        # A hook that is registered before `prepare` runs after it, when the names that it uses hold wrappers.
        is_closure = bool(self.run.wrappers) and value.scope.parent is not None
        is_extension = isinstance(value, Class) and value.type in (types.TRAINER, types.CALLBACK)
        return is_closure or is_extension or relevance.has_ranks(self.source, node)

    def _forget(self, store: Store, names: set[str]) -> None:
        """Constants that other code may have replaced before the call."""
        for name in names:
            value = store.values.get(name)
            if value is not None and all(isinstance(atom, Const) and not atom.marks.ranked for atom in atoms(value)):
                self.run.memory.write(store, name, guesses.named(self.run, name.lower().lstrip("_"), self.source.tree))

    def _settle(self) -> None:
        run = self.run
        for departure in reversed(run.exits):
            run.memory.release(departure.path.snapshot)
        run.exits, run.pending = [], ()
        run.live, run.guard, run.region, run.launch = EVERY, None, None, None
        run.frame, run.scope = Frame(run.entry.scope), run.entry.scope

    def _start(self, unit: Unit, function: Function | None, action: Callable[[], object], keep: bool = False) -> None:
        run = self.run
        run.root = Root(unit, (function.scope.module.source.path, function.node.lineno) if function else None)
        run.world = Store()
        before = run.memory.snapshot()
        action()
        self._settle()
        if not keep:
            # The frames of this call stay as they are, for the functions defined in them.
            run.memory.restore(before)
        run.memory.release(before)

    def _new_unit(self) -> Unit:
        unit = Unit(may_have_started=True)
        unit.is_one_node, unit.start_method = self.script.is_one_node, self.script.start_method
        return unit

    def _run_function(self, function: Function) -> None:
        unit = self._new_unit()
        self._start(unit, function, lambda: self._call(function, Arguments(spread=parameters.UNSEEN)))

    def _call(self, function: Function, arguments: Arguments) -> None:
        result = calls.follow(
            self.run, function, arguments, None, (lambda value: None) if function.is_context_manager else None
        )
        is_loss = function.owner is not None and bool(index.override(function.owner.type, function.name))
        self.run.facts.trained.update(dict.fromkeys(marks_of(result).forwards, is_loss))

    def _run_class(self, cls: Class) -> None:
        run = self.run
        methods = [method for method in self._methods(cls) if not self._was_called(method)]
        if not methods:
            return
        unit = self._new_unit()
        if types.TRAINER in index.lineage(cls.type) or cls.type == types.CALLBACK:
            unit.sign = Sign.DISTRIBUTED if any(each.declared for each in run.facts.strategies) else Sign.TRAINER
        initialiser = attributes.find(cls, "__init__")
        thing = cls.instance
        before = run.memory.snapshot()
        if thing is None or thing.cls is not cls:
            thing = instance(cls.type)
            thing.cls, thing.store = cls, run.memory.store()
            if isinstance(initialiser, Function):
                arguments = Arguments([Argument(thing)], spread=parameters.UNSEEN)
                self._start(unit, initialiser, lambda: self._call(initialiser, arguments), keep=True)
            else:
                parameters.fill_fields(run, thing, cls, Arguments(spread=parameters.UNSEEN))
        later = "\n".join(
            syntax.text_of(self.source, method.node) for method in self._methods(cls) if method is not initialiser
        )
        if thing.store is not None:
            self._forget(thing.store, set(_OWN_ATTRIBUTES.findall(later)))
        for method in sorted(methods, key=lambda each: (self._mentions(each.node), not _SETS_UP.match(each.name))):
            if not self._was_called(method) and self._is_worth_running(method, unit, thing):
                self._run_method(unit, cls, thing, method)
        run.memory.restore(before)
        run.memory.release(before)

    def _is_worth_running(self, method: Function, unit: Unit, thing: Thing) -> bool:
        if isinstance(method.node, ast.Lambda) or relevance.has_ranks(self.source, method.node):
            return True
        words = relevance.own(self.source, method.node)
        if unit.sign and (words.has_effects or index.override(thing.type, method.name)):
            return True
        attributes_held = thing.store.values.items() if thing.store else ()
        return any(name in words.names and budget.is_notable(value) for name, value in attributes_held)

    def _methods(self, cls: Class) -> Iterator[Function]:
        for statement in cls.node.body:
            method = self.run.definitions.get(statement)
            if isinstance(method, Function):
                yield method

    def _run_method(self, unit: Unit, cls: Class, thing: Thing, method: Function) -> None:
        wrapped_parameter = index.override(cls.type, method.name)
        is_private = method.name.startswith("_") and not method.name.endswith("__")
        if wrapped_parameter is None and (cls.type in (types.TRAINER, types.CALLBACK) or is_private):
            unit = self._new_unit()  # Its library, or a subclass, may call it on one rank only.
            unit.may_be_alone = True
        receiver: list[Argument] = (
            [] if method.binding == "staticmethod" else [Argument(cls if method.binding == "classmethod" else thing)]
        )

        def call() -> None:
            arguments = Arguments(receiver, spread=parameters.UNSEEN)
            if wrapped_parameter:
                arguments.keywords[wrapped_parameter] = Argument(self._model_from_trainer(method))
            self._call(method, arguments)

        self._start(unit, method, call, keep=bool(_SETS_UP.match(method.name)))

    def _model_from_trainer(self, method: Function) -> Value:
        run = self.run
        made = LibraryCall(run.site(method.node), types.TRAINER, Call(role=Role.PREPARE), Arguments(), {})
        model = Thing()
        model.type = types.MODULE
        wrapper = wrappers.wrap(run, made, model, types.DDP, Trait.NONE)
        return mixing.mix([Alternative(RANKS, UNCONDITIONAL, wrapper), Alternative(SOLO, UNCONDITIONAL, model)], EVERY)
