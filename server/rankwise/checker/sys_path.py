"""Reads the folders that a script adds to `sys.path`, where that is plain from its text."""

import ast
import os
import re
from pathlib import Path

from rankwise.source.parsing import parse
from rankwise.source.recovery import code_of
from rankwise.source.statements import scan

_ADDITION = re.compile(r"sys\.path(?:\.(?:insert|append|extend)\(|\s*\+?=[^=])")
_SAME_PATH = {"str", "Path", "PurePath", "fspath", "normpath", "as_posix"}
_ABSOLUTE_PATH = {"abspath", "realpath", "resolve", "absolute"}
_WORKING_FOLDER = {"getcwd", "cwd"}
_MAX_NAMES_FOLLOWED = 40


def added_folders(path: Path, text: str) -> list[str]:
    """Each is absolute, or relative to a working folder that the text does not tell."""
    if "sys.path" not in text:
        return []
    reader = _Reader(path, text.split("\n"))
    folders = []
    for index, line in enumerate(reader.lines):
        if (match := _ADDITION.search(line)) and "#" not in line[: match.start()]:
            for expression in _added(reader.statement(index, match.start())):
                folders.append(reader.evaluate(expression, index))
    return [folder for folder in folders if folder is not None]


def _added(node: ast.AST | None) -> list[ast.expr]:
    match node:
        case ast.Expr(ast.Call(args=[*_, value])) | ast.Assign(value=value) | ast.AugAssign(value=value):
            return _added(value)
        case ast.List(items) | ast.Tuple(items):
            return items
        case ast.BinOp(ast.List(items), ast.Add()) | ast.BinOp(_, ast.Add(), ast.List(items)):
            return items
        case ast.expr():
            return [node]
    return []


class _Reader:
    def __init__(self, path: Path, lines: list[str]) -> None:
        self._path = path
        self.lines = lines
        self._followed = 0

    def statement(self, index: int, column: int = 0) -> ast.stmt | None:
        lines = [self.lines[index][column:], *self.lines[index + 1 : index + 10]]
        try:
            return parse(code_of(lines, scan(lines, 0))[:1000]).body[0]
        except (SyntaxError, IndexError):
            return None

    def evaluate(self, node: ast.expr, before: int) -> str | None:
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Name("__file__"):
                return str(self._path)
            case ast.Name(name):
                return self._assigned(name, before)
            case ast.Attribute(_, "pardir"):
                return ".."
            case ast.Attribute(value, "parent"):
                return _up(self.evaluate(value, before), 1)
            case ast.Subscript(ast.Attribute(value, "parents"), ast.Constant(int(index))) if index < 50:
                return _up(self.evaluate(value, before), index + 1)
            case ast.BinOp(left, ast.Div() | ast.Add() as operator, right):
                first, second = self.evaluate(left, before), self.evaluate(right, before)
                if first is not None and second is not None:
                    return first + second if isinstance(operator, ast.Add) else os.path.join(first, second)
            case ast.Call(ast.Name(name), arguments):
                return self._call(name, arguments, before)
            case ast.Call(ast.Attribute(owner, name), arguments):
                is_method = name in ("resolve", "absolute", "as_posix", "joinpath")
                return self._call(name, [owner, *arguments] if is_method else arguments, before)
        return None

    def _call(self, name: str, arguments: list[ast.expr], before: int) -> str | None:
        values = [self.evaluate(argument, before) for argument in arguments]
        parts = [value for value in values if value is not None]
        if len(parts) < len(values):
            return None
        joined = os.path.join(*parts) if parts else "."
        if name == "dirname":
            return _up(joined, 1)
        return joined if name in {"join", "joinpath", *_SAME_PATH, *_ABSOLUTE_PATH, *_WORKING_FOLDER} else None

    def _assigned(self, name: str, before: int) -> str | None:
        self._followed += 1
        assignment = re.compile(rf"\s*{name}\s*=[^=]")
        index = next((index for index in reversed(range(before)) if assignment.match(self.lines[index])), None)
        if index is None or self._followed > _MAX_NAMES_FOLLOWED:
            return None
        statement = self.statement(index)
        return self.evaluate(statement.value, index) if isinstance(statement, ast.Assign) else None


def _up(path: str | None, levels: int) -> str | None:
    return None if path is None else os.path.normpath(os.path.join(path, *[".."] * levels))
