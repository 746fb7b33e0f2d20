"""Reads, writes and uploads."""

from __future__ import annotations

import ast

from rankwise.analysis.domain.lanes import MAIN, RANKS
from rankwise.analysis.domain.taint import Taint, Topic
from rankwise.analysis.domain.values import (
    AbstractObject,
    Const,
    Value,
    constants,
    instance,
    is_surely,
    objects,
    taint_of,
    unknown,
)
from rankwise.analysis.facts import FileAccess, LibraryCall
from rankwise.analysis.interpreter import syntax, texts
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import library_calls
from rankwise.libraries import standard, types
from rankwise.libraries.vocabulary import Role

_RECENT = 8


def record(state: State, made: LibraryCall) -> None:
    spec = made.spec
    for parameter in spec.reads.split():
        path = made.value(parameter)
        if path is not None and not objects(path, types.FILE):
            state.facts.files.append(FileAccess(made.site, made, "read", [path]))
    paths = [path for parameter in spec.writes.split() if (path := made.value(parameter)) is not None]
    # Writing to an open file is counted where it was opened.
    if not spec.writes or not (paths or spec.action == "upload") or any(objects(path, types.FILE) for path in paths):
        return
    if any(current.site.statement is state.statement for current in state.facts.partial_state[-1:]):
        return  # The other ranks fail before they get that far.
    # An object that goes by this name guards itself, as every `Trainer` does.
    guards_itself = "is_main_process" in made.named or "trainer" in syntax.last_name(made.node("self")).lower()
    is_tolerant = any(name in made.named and not is_surely(made.value(name), False) for name in standard.TOLERANT)
    access = FileAccess(made.site, made, spec.action, paths, spec.main_only or guards_itself)
    access.is_tolerant = is_tolerant and spec.action != "upload"
    state.facts.files.append(access)


def notice_mention(state: State, value: Value, node: ast.expr) -> None:
    is_text = isinstance(value, Const) and isinstance(value.value, str)
    if state.live & RANKS & ~MAIN and (is_text or (isinstance(value, AbstractObject) and value.taint.local is None)):
        written = (access for access in state.facts.files[-_RECENT:] if access.action not in ("read", "upload"))
        if any(texts.overlap(path, value) for access in written for path in access.paths):
            state.facts.mentions.append((state.site(node), value))


def _open(state: State, made: LibraryCall) -> Value:
    path = made.value("self") or library_calls.first(made)
    mode = made.value("mode")
    modes = ["r"] if mode is None else [str(each) for each in constants(mode)]
    if modes and all(set(each) & set("wax") for each in modes):
        is_null = "devnull" in syntax.last_name(made.node("file")) or is_surely(path, "/dev/null")
        state.facts.files.append(FileAccess(made.site, made, "write", [path], is_tolerant=is_null))
    elif modes:
        state.facts.files.append(FileAccess(made.site, made, "read", [path]))
    return instance(types.FILE, taint_of(path))


def _path(state: State, made: LibraryCall) -> Value:
    parts = [argument.value for argument in made.arguments.positional]
    receiver = made.value("self")
    if made.arguments.spread is not None:
        parts.append(made.arguments.spread)
    return (
        texts.path([receiver, *parts] if receiver is not None else parts, made.spec.makes)
        if parts
        else AbstractObject()
    )


def _exists(state: State, made: LibraryCall) -> Value:
    path = made.value("self") or library_calls.first(made)
    if isinstance(state.statement, ast.While):
        state.facts.polls.append(state.site(state.statement))
    return unknown(Taint(topics=Topic.EXISTENCE, doubt=taint_of(path).may_differ))


def _load(state: State, made: LibraryCall) -> Value:
    return unknown(Taint(checkpoint=made, doubt=taint_of(library_calls.first(made)).may_differ))


HANDLERS: dict[Role, library_calls.Handler] = {
    Role.OPEN: _open,
    Role.PATH: _path,
    Role.EXISTS: _exists,
    Role.LOAD: _load,
}
