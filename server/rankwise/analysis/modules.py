"""Imports. An imported module is never run whole: asking for a name runs only the statements that bind it."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from rankwise.analysis import assignments, attributes, guesses, statements, syntax
from rankwise.analysis.facts import Facts
from rankwise.analysis.lanes import EVERY
from rankwise.analysis.paths import Frame
from rankwise.analysis.run import Run
from rankwise.analysis.values import Class, External, Imported, Module, Scope, Value
from rankwise.libraries import index
from rankwise.source.source import Source

_MOST_STARS = 64
"""A search through more star imports than this would parse a whole library for one name."""


def execute_import(run: Run, node: ast.Import) -> None:
    for alias in node.names:
        name = alias.name if alias.asname else alias.name.partition(".")[0]
        assignments.bind(run, alias.asname or name, Imported(name, 0, None, run.source))


def execute_import_from(run: Run, node: ast.ImportFrom) -> None:
    for alias in node.names:
        if alias.name == "*":
            run.scope.module.stars.append(Imported(node.module or "", node.level, None, run.source))
        else:
            assignments.bind(
                run, alias.asname or alias.name, Imported(node.module or "", node.level, alias.name, run.source)
            )


def resolve(run: Run, imported: Imported) -> Value:
    if imported.resolved is None:
        name = ".".join(part for part in (imported.module, imported.member) if part)
        imported.resolved = External("." * imported.level + name)  # Also what an import cycle sees.
        module = _module(run, imported.module, imported.level, imported.importer)
        if module is None and imported.member is not None and _is_unknown_object(imported.member, name, imported.level):
            imported.resolved = guesses.named(run, imported.member, run.statement)
        if module is not None and imported.member is None:
            imported.resolved = module
        elif module is not None and imported.member is not None:
            own = member(run, module, imported.member) if module.source is not imported.importer else None
            imported.resolved = own or _module(run, name, imported.level, imported.importer) or imported.resolved
    return imported.resolved


def _is_unknown_object(member: str, name: str, level: int) -> bool:
    """A class keeps its qualified name, since it may be looked up as a base."""
    is_tabled = not level and (name.partition(".")[0] in index.PACKAGES or index.function(name) is not None)
    return not is_tabled and not member[:1].isupper()


def _module(run: Run, name: str, level: int, importer: Source) -> Module | None:
    if not level and name.partition(".")[0] in index.PACKAGES:
        return None
    return _opened(run, run.project.module(name, level, importer))


def _opened(run: Run, source: Source | None) -> Module | None:
    if source is None:
        return None
    if source.path not in run.modules:
        run.modules[source.path] = Module(source, is_entry=False)
    return run.modules[source.path]


def submodule(run: Run, package: Module, name: str) -> Module | None:
    is_package = package.source.path.name == "__init__.py" or not package.source.text
    return _module(run, name, 1, package.source) if is_package else None


def installed_class(run: Run, name: str) -> Class | None:
    """A base class from an installed package, which may itself extend a class that the tables know."""
    package, _, class_name = name.rpartition(".")
    if not package or package.partition(".")[0] in index.PACKAGES or not class_name.endswith(("Trainer", "Callback")):
        return None
    module = _opened(run, run.project.installed_module(package, run.source))
    found = member(run, module, class_name) if module else None
    return found if isinstance(found, Class) else None


def member(run: Run, module: Module, name: str) -> Value | None:
    if not module.is_entry and name not in module.loaded:
        module.loaded.add(name)
        _load(run, module, name)
    value = module.scope.store.values.get(name)
    if isinstance(value, Imported):
        return resolve(run, value)
    if value is None and module not in run.searching:
        if not module.is_entry and "*" not in module.loaded:
            module.loaded.add("*")
            _load(run, module, "*")
        return _from_stars(run, module, name) if 0 < len(module.stars) <= _MOST_STARS else None
    return value


def _from_stars(run: Run, module: Module, name: str) -> Value | None:
    run.searching.add(module)
    try:
        for star in reversed(module.stars):
            origin = resolve(run, star) if isinstance(star, Imported) else star
            if isinstance(origin, Module) and (value := member(run, origin, name)) is not None:
                return value
            if isinstance(origin, External) and index.function(f"{origin.name}.{name}"):
                return attributes.of_external(origin, name)
        return None
    finally:
        run.searching.discard(module)


def _load(run: Run, module: Module, name: str) -> None:
    binders = [each for each in syntax.binders(module.source.tree).get(name, ()) if each not in module.loaded]
    if not binders:
        return
    module.loaded.update(binders)
    run_as_imported(run, module.scope, binders)


def run_as_imported(run: Run, scope: Scope, body: Sequence[ast.stmt]) -> None:
    """Runs statements of another file's top level, or of a class there, as if they had run before the program."""
    saved = run.facts, run.frame, run.scope, run.live, run.guard, run.region, run.exits, run.pending, run.launch
    # What the module's top level does wrong is found when it is checked itself.
    run.facts = Facts(run.facts.entry, run.project, called=run.facts.called)
    run.frame, run.scope = Frame(scope, depth=run.frame.depth + 1), scope
    run.guard, run.region, run.exits, run.pending, run.launch = None, None, [], (), None
    writes = run.memory.writes
    with run.memory.detached():
        for statement in dict.fromkeys(body):
            run.live = EVERY
            statements.block(run, [statement])
    run.memory.writes = writes
    run.facts, run.frame, run.scope, run.live, run.guard, run.region, run.exits, run.pending, run.launch = saved
