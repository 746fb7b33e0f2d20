"""Reads, writes and uploads."""

from __future__ import annotations

import ast

from rankwise.analysis import library_calls, syntax, texts
from rankwise.analysis import marks as marking
from rankwise.analysis.facts import FileAccess, LibraryCall
from rankwise.analysis.lanes import MAIN, RANKS
from rankwise.analysis.marks import Marks
from rankwise.analysis.run import Run
from rankwise.analysis.values import Const, Thing, Value, constants, instance, is_surely, marks_of, things, unknown
from rankwise.libraries import standard, types
from rankwise.libraries.vocabulary import Role

_RECENT = 8


def record(run: Run, made: LibraryCall) -> None:
    spec = made.spec
    for parameter in spec.reads.split():
        path = made.value(parameter)
        if path is not None and not things(path, types.FILE):
            run.facts.files.append(FileAccess(made.site, made, "read", [path]))
    paths = [path for parameter in spec.writes.split() if (path := made.value(parameter)) is not None]
    # Writing to an open file is counted where it was opened.
    if not spec.writes or not (paths or spec.action == "upload") or any(things(path, types.FILE) for path in paths):
        return
    if any(state.site.statement is run.statement for state in run.facts.partial_state[-1:]):
        return  # The other ranks fail before they get that far.
    # An object that goes by this name guards itself, as every `Trainer` does.
    guards_itself = "is_main_process" in made.named or "trainer" in syntax.last_name(made.node("self")).lower()
    is_tolerant = any(name in made.named and not is_surely(made.value(name), False) for name in standard.TOLERANT)
    access = FileAccess(made.site, made, spec.action, paths, spec.main_only or guards_itself)
    access.is_tolerant = is_tolerant and spec.action != "upload"
    run.facts.files.append(access)


def notice_mention(run: Run, value: Value, node: ast.expr) -> None:
    is_text = isinstance(value, Const) and isinstance(value.value, str)
    if run.live & RANKS & ~MAIN and (is_text or (isinstance(value, Thing) and value.marks.local is None)):
        written = (access for access in run.facts.files[-_RECENT:] if access.action not in ("read", "upload"))
        if any(texts.overlap(path, value) for access in written for path in access.paths):
            run.facts.mentions.append((run.site(node), value))


def _open(run: Run, made: LibraryCall) -> Value:
    path = made.value("self") or library_calls.first(made)
    mode = made.value("mode")
    modes = ["r"] if mode is None else [str(each) for each in constants(mode)]
    if modes and all(set(each) & set("wax") for each in modes):
        is_null = "devnull" in syntax.last_name(made.node("file")) or is_surely(path, "/dev/null")
        run.facts.files.append(FileAccess(made.site, made, "write", [path], is_tolerant=is_null))
    elif modes:
        run.facts.files.append(FileAccess(made.site, made, "read", [path]))
    return instance(types.FILE, marks_of(path))


def _path(run: Run, made: LibraryCall) -> Value:
    parts = [argument.value for argument in made.arguments.positional]
    receiver = made.value("self")
    if made.arguments.spread is not None:
        parts.append(made.arguments.spread)
    return texts.path([receiver, *parts] if receiver is not None else parts, made.spec.makes) if parts else Thing()


def _exists(run: Run, made: LibraryCall) -> Value:
    path = made.value("self") or library_calls.first(made)
    if isinstance(run.statement, ast.While):
        run.facts.polls.append(run.site(run.statement))
    return unknown(Marks(topics=marking.EXISTENCE, doubt=marks_of(path).may_differ))


def _load(run: Run, made: LibraryCall) -> Value:
    return unknown(Marks(checkpoint=made, doubt=marks_of(library_calls.first(made)).may_differ))


HANDLERS: dict[Role, library_calls.Handler] = {
    Role.OPEN: _open,
    Role.PATH: _path,
    Role.EXISTS: _exists,
    Role.LOAD: _load,
}
