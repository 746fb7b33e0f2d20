"""What the other ranks do on the disk, and how it bears on a step that a guard leaves to rank 0."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import FileAccess, LibraryCall
from rankwise.analysis.queries import MAIN, Const, Value, atoms, pieces
from rankwise.fixes.syntax import called_name
from rankwise.libraries import purity, services
from rankwise.rules.safety import values
from rankwise.rules.safety.claims import Doubt
from rankwise.rules.safety.code import Code
from rankwise.rules.safety.readers import opens_log
from rankwise.rules.safety.timing import may_follow

_NEED_A_FOLDER = ("listdir", "scandir", "iterdir", "chdir")
Parts = tuple[tuple[str | Value, ...], ...]
"""A path, split at its slashes. Each part is made of text and of values that are not known."""


def folder_is_needed(code: Code, start: LibraryCall) -> Doubt | None:
    """A tracker makes its folder and those above it, and other ranks may count on them for files of their own."""
    given = next(filter(None, map(start.value, services.FOLDER_PARAMETERS)), None)
    default = services.DEFAULT_FOLDERS.get(start.title if start.title[0].isupper() else start.name)
    folders = list(_spellings(given or Const(default))) if given or default else []
    files = code.facts.files
    created = [(each.site.order, parts) for each in files if each.action == "create" for parts in _written(each)]

    def is_made_by_program(folder: Parts, before: int) -> bool:
        return any(order < before and parts[: len(folder)] == folder for order, parts in created)

    doubt = Doubt("that no other rank needs the folder that it makes")
    for access in files:
        needs_parent = access.action == "write" or (access.action == "create" and access.call.name != "os.makedirs")
        if needs_parent and access.site.ranks & ~MAIN and not access.main_only:
            for parent in (parts[:-1] for parts in _written(access)):
                is_from_tracker = parent and any(each[: len(parent)] == parent for each in folders)
                if is_from_tracker and not is_made_by_program(parent, access.site.order):
                    return doubt
    if given is None or all(is_made_by_program(each[:1], start.site.order) for each in folders):
        return None
    # Where a log file lies, or which folder is listed, is not followed.
    logs = (call for name in purity.OPEN_LOGS for call in code.calls_named(name) if opens_log(code, call))
    listings = (
        call for name in _NEED_A_FOLDER for call in code.calls_named(name) if may_follow(code, call, start.site)
    )
    return doubt if any(logs) or any(listings) or _is_handed_on(code, start) else None


def _is_handed_on(code: Code, start: LibraryCall) -> bool:
    """Whether what names a tracker's folder also goes into a call that no table knows, such as a profiler's."""
    given = next(filter(None, map(start.node, services.FOLDER_PARAMETERS)), None)
    for mention in _mentions(code, given) if given else ():
        calls = (parent for _, parent in code.syntax(mention).lineage(mention) if isinstance(parent, ast.Call))
        for call in calls:
            is_known = call in code.library_calls or code.callees(call) or code.qualified(call.func) == "builtins.print"
            if not (is_known or values.is_pure(code, call) or values.is_logged(code, call)):
                return True
    return False


def _mentions(code: Code, path: ast.expr) -> list[ast.AST]:
    """Of the variable, the option or the first folder with which a path starts."""
    match path:
        case ast.Name():
            return [*code.variable(path).uses]
        case ast.Attribute():
            return [*code.attributes(path.attr)]
        case ast.Constant(value=str(text)):
            top = text.removeprefix("./").partition("/")[0]
            texts = (each for each in code.syntax(path).parents if isinstance(each, ast.Constant))
            return [each for each in texts if str(each.value).removeprefix("./").partition("/")[0] == top]
        case (
            ast.Call(args=[first, *_])
            | ast.BinOp(left=first)
            | ast.JoinedStr(values=[first, *_])
            | ast.FormattedValue(value=first)
        ):
            return _mentions(code, first)
    return []


def may_take(call: LibraryCall, write: FileAccess) -> bool:
    """Whether what a call copies, moves or uploads may hold the file of a write. Only the ends of names tell."""
    source = next(filter(None, map(call.value, ("src", "path_or_fileobj"))), None)
    if source is None or called_name(call.site.node) in purity.TAKE_A_FOLDER:
        return True
    endings = [[_ending(each) for each in atoms(path)] for path in (source, write.paths[-1])] if write.paths else []
    return not endings or any(a.endswith(b) or b.endswith(a) for a in endings[0] for b in endings[1])


def _ending(path: Value) -> str:
    last = pieces(path)[-1]
    return last.rpartition("/")[2] if isinstance(last, str) else ""


def _written(access: FileAccess) -> Iterator[Parts]:
    return (parts for path in access.paths[-1:] for parts in _spellings(path))


def _spellings(path: Value) -> Iterator[Parts]:
    for atom in dict.fromkeys((path, *atoms(path))):
        parts: list[list[str | Value]] = [[]]
        for piece in pieces(atom):
            first, *others = piece.split("/") if isinstance(piece, str) else [piece]
            parts[-1].append(first)
            parts += [[each] for each in others]
        named = (tuple(each for each in part if each != "") for part in parts)
        yield tuple(part for part in named if part not in ((), (".",)))
