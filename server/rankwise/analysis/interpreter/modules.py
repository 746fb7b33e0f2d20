"""Imports. An imported module is never run whole: asking for a name runs only the statements that bind it."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Sequence

from rankwise.analysis import limits
from rankwise.analysis.domain.conditions import ALWAYS
from rankwise.analysis.domain.paths import Frame
from rankwise.analysis.domain.values import Class, External, Imported, Module, Scope, Value
from rankwise.analysis.facts import Facts
from rankwise.analysis.interpreter import assignments, attributes, statements, syntax
from rankwise.analysis.interpreter.state import State
from rankwise.source.source import Source


def execute_import(state: State, node: ast.Import) -> None:
    for alias in node.names:
        name = alias.name if alias.asname else alias.name.partition(".")[0]
        assignments.bind(state, alias.asname or name, Imported(name, 0, None, state.source))


def execute_import_from(state: State, node: ast.ImportFrom) -> None:
    for alias in node.names:
        if alias.name == "*":
            state.scope.module.stars.append(Imported(node.module or "", node.level, None, state.source))
        else:
            assignments.bind(
                state, alias.asname or alias.name, Imported(node.module or "", node.level, alias.name, state.source)
            )


def resolve(state: State, imported: Imported) -> Value:
    if imported.resolved is None:
        name = ".".join(part for part in (imported.module, imported.member) if part)
        imported.resolved = External("." * imported.level + name)  # Also what an import cycle sees.
        if tabled := state.facts.graph.tabled_name(imported.importer, imported.level, name):
            imported.resolved = External(tabled)
            return imported.resolved
        module = _module(state, imported.module, imported.level, imported.importer)
        if module is None and imported.member is not None and _is_unknown_object(state, imported, name):
            imported.resolved = state.models.unseen(state, imported.member, state.statement)
        if module is not None and imported.member is None:
            imported.resolved = module
        elif module is not None and imported.member is not None:
            own = member(state, module, imported.member) if module.source is not imported.importer else None
            imported.resolved = own or _module(state, name, imported.level, imported.importer) or imported.resolved
    return imported.resolved


def _is_unknown_object(state: State, imported: Imported, name: str) -> bool:
    """A class keeps its qualified name, since it may be looked up as a base."""
    member = imported.member or ""
    is_class = member[:1].isupper() and not member.isupper()
    return not is_class and (imported.level > 0 or not state.models.is_tabled(name))


def _module(state: State, name: str, level: int, importer: Source) -> Module | None:
    return _opened(state, state.facts.project.module(name, level, importer))


def _opened(state: State, source: Source | None) -> Module | None:
    if source is None:
        return None
    if source.path not in state.modules:
        state.modules[source.path] = Module(source, is_entry=False)
    return state.modules[source.path]


def submodule(state: State, package: Module, name: str) -> Module | None:
    is_package = package.source.path.name == "__init__.py" or not package.source.text
    return _module(state, name, 1, package.source) if is_package else None


def installed_class(state: State, name: str) -> Class | None:
    """A base class from an installed package, which may itself extend a class that the tables know."""
    package, _, class_name = name.rpartition(".")
    if not package or state.models.is_tabled(name) or not class_name.endswith(("Trainer", "Callback")):
        return None
    module = _opened(state, state.facts.project.installed_module(package, state.source))
    found = member(state, module, class_name) if module else None
    return found if isinstance(found, Class) else None


def member(state: State, module: Module, name: str) -> Value | None:
    if not module.is_entry and name not in module.loaded:
        module.loaded.add(name)
        _load(state, module, name)
    value: Value | None = module.scope.store.values.get(name)
    if isinstance(value, Imported):
        return resolve(state, value)
    if value is None and module not in state.searching:
        if not module.is_entry and "*" not in module.loaded:
            module.loaded.add("*")
            _load(state, module, "*")
        if len(module.stars) <= limits.STAR_IMPORTS:
            return _from_stars(state, module, name) if module.stars else None
        if not hasattr(builtins, name):
            state.hit_limit(
                module.source, module.source.tree, f"names from more than {limits.STAR_IMPORTS} star imports"
            )
    return value


def _from_stars(state: State, module: Module, name: str) -> Value | None:
    state.searching.add(module)
    try:
        for star in reversed(module.stars):
            origin = resolve(state, star) if isinstance(star, Imported) else star
            if isinstance(origin, Module) and (value := member(state, origin, name)) is not None:
                return value
            if isinstance(origin, External) and state.models.has_entry(f"{origin.name}.{name}"):
                return attributes.of_external(origin, name)
        return None
    finally:
        state.searching.discard(module)


def _load(state: State, module: Module, name: str) -> None:
    binders = [each for each in syntax.binders(module.source.tree).get(name, ()) if each not in module.loaded]
    if not binders:
        return
    module.loaded.update(binders)
    run_as_imported(state, module.scope, binders)


def run_as_imported(state: State, scope: Scope, body: Sequence[ast.stmt]) -> None:
    """Runs statements of another file's top level, or of a class there, as if they had run before the program."""
    saved = state.facts, state.frame, state.scope, state.when, state.guard, state.region, state.exits, state.pending
    launch, facts = state.launch, state.facts
    # What the module's top level does wrong is found when it is checked itself.
    state.facts = Facts(facts.entry, facts.project, facts.graph, facts.diagrams, limits=facts.limits)
    state.frame, state.scope = Frame(scope, depth=state.frame.depth + 1), scope
    state.region, state.exits, state.pending, state.launch = None, [], (), None
    with state.memory.detached():
        for statement in dict.fromkeys(body):
            state.resume(ALWAYS, None)
            statements.block(state, [statement])
    state.facts, state.frame, state.scope, state.when, state.guard, state.region, state.exits, state.pending = saved
    state.launch = launch
