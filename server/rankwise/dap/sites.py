"""Reads a source file to find which functions a breakpoint is in, or why it can never fire."""

import ast
import bisect
import itertools
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import CodeType

from rankwise.dap.wire import Message
from rankwise.runtime.protocol.messages import Site

_COMPILERS = {
    "torch.jit.script": "TorchScript",
    "jit.script": "TorchScript",
    "torch.jit.script_method": "TorchScript",
    "triton.jit": "Triton",
    "numba.jit": "Numba",
    "numba.njit": "Numba",
    "njit": "Numba",
}
_SWITCHES = {"TorchScript": "PYTORCH_JIT=0", "Triton": "TRITON_INTERPRET=1", "Numba": "NUMBA_DISABLE_JIT=1"}
_NOT_PYTHON = (".sh", ".bash", ".yaml", ".yml", ".json", ".toml", ".ipynb", ".pyi", ".c", ".cpp", ".cu")


class SourceFile:
    def __init__(self, path: str) -> None:
        self._path = os.path.realpath(path)
        self._tree: ast.AST | None = None
        self._functions: dict[int, set[str]] = {}
        """By row. Empty if this Python cannot compile the file, which the job's may all the same."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._tree = ast.parse(Path(path).read_bytes())
                for code in _codes(compile(self._tree, path, "exec", dont_inherit=True)):
                    for _, _, row in code.co_lines():
                        if row:
                            self._functions.setdefault(row, set()).add(code.co_name)
        except (OSError, SyntaxError, ValueError, RecursionError):
            self._tree = None
        self._rows = sorted(self._functions)

    def site(self, row: int) -> Site:
        """As pydevd does, it moves a breakpoint on a line without code up to the last that has some."""
        index = bisect.bisect_right(self._rows, row)
        row = self._rows[index - 1] if index else row
        return Site(self._path, row, tuple(sorted(self._functions.get(row, ()))))

    def obstacle(self, row: int) -> str | None:
        if not os.path.isfile(self._path):
            return "No such file."
        if self._path.endswith(_NOT_PYTHON):
            return "Only Python scripts and modules can be stopped in."
        if self._tree is None:
            return None
        if not self._rows or row < self._rows[0]:
            return "There is no code on this line, or above it."
        row = self.site(row).row
        for node in ast.walk(self._tree):
            if isinstance(node, ast.FunctionDef) and node.body[0].lineno <= row <= (node.end_lineno or 0):
                names = (ast.unparse(each.func if isinstance(each, ast.Call) else each) for each in node.decorator_list)
                if compiler := next((_COMPILERS[name] for name in names if name in _COMPILERS), None):
                    return (
                        f'{compiler} compiles {node.name}, so no Python runs here. Set {_SWITCHES[compiler]} in "env".'
                    )
        return None


def module_name(path: str) -> str | None:
    """By which a file that lies in a package is imported."""
    file = Path(path)
    packages = list(itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), file.parents))
    names = [folder.name for folder in reversed(packages)] + ([] if file.stem == "__init__" else [file.stem])
    return ".".join(names) if packages else None


def syntax_error(breakpoint: Message) -> str | None:
    """Of its condition or its hit count."""
    hits = breakpoint.get("hitCondition", "").strip()
    texts = {
        "condition": breakpoint.get("condition", "").strip(),
        "hit count": f"1 {hits}" if hits.startswith(("%", "==", ">", "<")) else hits.replace("@HIT@", "1"),
    }
    for name, text in texts.items():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                compile(text or "1", name, "eval")
        except (SyntaxError, ValueError, RecursionError) as error:
            return f"Its {name} is no Python expression: {getattr(error, 'msg', error)}"
    return None


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
