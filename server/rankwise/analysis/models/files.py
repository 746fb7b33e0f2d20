"""Reads, writes and uploads."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from itertools import takewhile

from rankwise.analysis import heuristics, limits
from rankwise.analysis.domain.lanes import MAIN, RANKS
from rankwise.analysis.domain.taint import Taint, Topic
from rankwise.analysis.domain.unions import atoms, constants, is_none, is_surely, objects, taint_of
from rankwise.analysis.domain.values import NONE, AbstractObject, Const, External, Value, instance, unknown
from rankwise.analysis.facts import FileAccess, LibraryCall
from rankwise.analysis.interpreter import syntax, texts
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models.registry import handles
from rankwise.libraries import standard, types
from rankwise.libraries.vocabulary import Call, Role


def record(state: State, made: LibraryCall) -> None:
    spec = made.spec
    for parameter in spec.reads.split():
        path = made.value(parameter)
        if path is not None and not objects(path, types.FILE):
            state.facts.files.append(FileAccess(made.site, made, "read", [path]))
    paths = [path for parameter in spec.writes.split() if (path := made.value(parameter)) is not None]
    written = [argument.value for argument in made.named.values() if argument.value not in paths]
    # Writing to an open file is counted where it was opened.
    notice_writing(paths, written)
    if not spec.writes or not (paths or spec.action == "upload") or any(objects(path, types.FILE) for path in paths):
        return
    if spec.action == "write" and any(all(map(_is_no_file, atoms(path))) for path in paths):
        return
    if any(current.site.statement is state.statement for current in state.facts.partial_state[-1:]):
        return  # The other ranks fail before they get that far.
    # An object that goes by this name guards itself, as every `Trainer` does.
    guards_itself = "is_main_process" in made.named or (
        made.name.startswith("*.") and heuristics.is_trainer(syntax.last_name(made.node("self")))
    )
    is_tolerant = any(name in made.named and not is_surely(made.value(name), False) for name in standard.TOLERANT)
    access = FileAccess(
        made.site, made, spec.action, paths, _is_main_only(state, spec) or guards_itself, contents=written
    )
    access.is_tolerant = is_tolerant and spec.action != "upload"
    state.facts.files.append(access)


def _is_no_file(target: Value) -> bool:
    return is_none(target) or (type(target) is External and target.name in ("sys.stdout", "sys.stderr"))


def _is_main_only(state: State, spec: Call) -> bool:
    """Of a release that is not known, the best is assumed."""
    if spec.main_only_since is None:
        return spec.main_only
    distribution, release = spec.main_only_since
    return (state.facts.project.version(distribution, state.facts.entry) or release) >= release


def notice_writing(given: Iterable[Value], written: Sequence[Value]) -> None:
    """Whatever is handed over together with an open file may end up in it."""
    for file in (file for value in given for file in objects(value, types.FILE)):
        if file.derived is not None and FileAccess in file.derived:
            file.derived[FileAccess].contents += [each for each in written if each is not file] or [AbstractObject()]


@handles(Role.SAVE)
def _save(state: State, made: LibraryCall) -> None:
    """`save` of an unknown object writes a file if that is a picture or a sound. A checkpointer may guard itself."""
    ending = texts.pieces(made.first)[-1]
    if isinstance(ending, str) and ending.lower().endswith(standard.MEDIA_SUFFIXES):
        state.facts.files.append(
            FileAccess(made.site, made, "write", [made.first], contents=[made.value("self") or NONE])
        )


def may_be_unfinished(state: State) -> bool:
    """Whether some ranks have changed a file since all of them last met."""
    met = state.facts.collectives[-1].site.order if state.facts.collectives else 0
    recent = takewhile(lambda access: access.site.order > met, reversed(state.facts.files))
    return any(access.action != "read" for access in recent)


def notice_mention(state: State, value: Value, node: ast.expr) -> None:
    is_text = isinstance(value, Const) and isinstance(value.value, str)
    if (
        state.facts.files
        and state.live & RANKS & ~MAIN
        and (is_text or (isinstance(value, AbstractObject) and value.taint.local is None))
    ):
        written = (
            access for access in state.facts.files[-limits.ALTERNATIVES :] if access.action not in ("read", "upload")
        )
        if any(texts.overlap(path, value) for access in written for path in access.paths):
            state.facts.mentions.append((state.site(node), value))


@handles(Role.OPEN)
def _open(state: State, made: LibraryCall) -> Value:
    path = made.value("self") or made.first
    mode = made.value("mode")
    modes = ["r"] if mode is None else [str(each) for each in constants(mode)]
    file = instance(types.FILE, taint_of(path))
    if modes and all(set(each) & set("wax") for each in modes):
        is_null = "devnull" in syntax.last_name(made.node("file")) or is_surely(path, "/dev/null")
        state.facts.files.append(FileAccess(made.site, made, "write", [path], is_tolerant=is_null))
        file.derived = {FileAccess: state.facts.files[-1]}
    elif modes:
        state.facts.files.append(FileAccess(made.site, made, "read", [path]))
    return file


@handles(Role.PATH)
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


@handles(Role.EXISTS)
def _exists(state: State, made: LibraryCall) -> Value:
    path = made.value("self") or made.first
    if isinstance(state.statement, ast.While):
        state.facts.polls.append(state.site(state.statement))
    return unknown(Taint(topics=Topic.EXISTENCE, doubt=taint_of(path).may_differ))


@handles(Role.LOAD)
def _load(state: State, made: LibraryCall) -> Value:
    return unknown(Taint(checkpoint=made, doubt=taint_of(made.first).may_differ))
