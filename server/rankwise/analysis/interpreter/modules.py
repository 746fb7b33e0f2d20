"""Imports. An imported module is never run whole: asking for a name runs only the statements that bind it."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from rankwise.analysis.domain.lanes import EVERY
from rankwise.analysis.domain.paths import Frame
from rankwise.analysis.domain.values import Class, External, Imported, Module, Scope, Value
from rankwise.analysis.facts import Facts
from rankwise.analysis.interpreter import assignments, attributes, statements, syntax
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import guesses
from rankwise.libraries import index
from rankwise.source.source import Source

_MOST_STARS = 64
"""A search through more star imports than this would parse a whole library for one name."""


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
        module = _module(state, imported.module, imported.level, imported.importer)
        if module is None and imported.member is not None and _is_unknown_object(imported.member, name, imported.level):
            imported.resolved = guesses.named(state, imported.member, state.statement)
        if module is not None and imported.member is None:
            imported.resolved = module
        elif module is not None and imported.member is not None:
            own = member(state, module, imported.member) if module.source is not imported.importer else None
            imported.resolved = own or _module(state, name, imported.level, imported.importer) or imported.resolved
    return imported.resolved


def _is_unknown_object(member: str, name: str, level: int) -> bool:
    """A class keeps its qualified name, since it may be looked up as a base."""
    is_tabled = not level and (name.partition(".")[0] in index.PACKAGES or index.function(name) is not None)
    return not is_tabled and not member[:1].isupper()


def _module(state: State, name: str, level: int, importer: Source) -> Module | None:
    if not level and name.partition(".")[0] in index.PACKAGES:
        return None
    return _opened(state, state.project.module(name, level, importer))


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
    if not package or package.partition(".")[0] in index.PACKAGES or not class_name.endswith(("Trainer", "Callback")):
        return None
    module = _opened(state, state.project.installed_module(package, state.source))
    found = member(state, module, class_name) if module else None
    return found if isinstance(found, Class) else None


def member(state: State, module: Module, name: str) -> Value | None:
    if not module.is_entry and name not in module.loaded:
        module.loaded.add(name)
        _load(state, module, name)
    value = module.scope.store.values.get(name)
    if isinstance(value, Imported):
        return resolve(state, value)
    if value is None and module not in state.searching:
        if not module.is_entry and "*" not in module.loaded:
            module.loaded.add("*")
            _load(state, module, "*")
        return _from_stars(state, module, name) if 0 < len(module.stars) <= _MOST_STARS else None
    return value


def _from_stars(state: State, module: Module, name: str) -> Value | None:
    state.searching.add(module)
    try:
        for star in reversed(module.stars):
            origin = resolve(state, star) if isinstance(star, Imported) else star
            if isinstance(origin, Module) and (value := member(state, origin, name)) is not None:
                return value
            if isinstance(origin, External) and index.function(f"{origin.name}.{name}"):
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
    saved = (
        state.facts,
        state.frame,
        state.scope,
        state.live,
        state.guard,
        state.region,
        state.exits,
        state.pending,
        state.launch,
    )
    # What the module's top level does wrong is found when it is checked itself.
    state.facts = Facts(state.facts.entry, state.project, called=state.facts.called)
    state.frame, state.scope = Frame(scope, depth=state.frame.depth + 1), scope
    state.guard, state.region, state.exits, state.pending, state.launch = None, None, [], (), None
    writes = state.memory.writes
    with state.memory.detached():
        for statement in dict.fromkeys(body):
            state.live = EVERY
            statements.block(state, [statement])
    state.memory.writes = writes
    (
        state.facts,
        state.frame,
        state.scope,
        state.live,
        state.guard,
        state.region,
        state.exits,
        state.pending,
        state.launch,
    ) = saved
