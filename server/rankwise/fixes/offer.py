"""Makes a lazy fix of a function that writes to a patch, and puts the imports right afterwards."""

import ast
import re
from collections.abc import Callable

from rankwise.fixes.fix import Fix
from rankwise.fixes.imports import Import, import_from, place_for
from rankwise.fixes.items import add_item, remove_items
from rankwise.fixes.patch import Patch
from rankwise.fixes.syntax import Syntax, is_docstring, names_bound_by
from rankwise.source.source import Edit


def offer(syntax: Syntax, title: str, safe: bool, write: Callable[[Patch], None]) -> Fix:
    def build() -> list[Edit]:
        patch = Patch(syntax)
        write(patch)
        _mend_imports(patch)
        return patch.edits()

    return Fix(title, safe, syntax.source, build)


def _mend_imports(patch: Patch) -> None:
    syntax = patch.syntax
    unused = _left_unused(patch)
    for new, at in patch.imports.items():
        existing = import_from(syntax, new.module, at) if new.name else None
        if existing is None:
            # Several names from one module share a statement.
            fellows = sorted(each.item for each in patch.imports if each.name and each.module == new.module)
            if not new.name or new.item == fellows[0]:
                _add_statement(patch, Import(new.module, ", ".join(fellows)) if new.name else new, at)
        elif spare := next((alias for alias in existing.names if alias in unused), None):
            unused.remove(spare)
            patch.substitute(spare, new.item)
        else:
            names = [alias.name for alias in existing.names]
            index = sum(name < new.item for name in names) if names == sorted(names) else None
            add_item(patch, existing, new.item, index)
    for statement in syntax.imports:
        if all(alias in unused for alias in statement.names):
            _remove_statement(patch, statement)
        elif any(alias in unused for alias in statement.names):
            remove_items(patch, statement, unused)


def _add_statement(patch: Patch, new: Import, at: ast.AST) -> None:
    syntax = patch.syntax
    anchor, goes_after = place_for(syntax, new, at)
    if goes_after:
        patch.insert_after(anchor, ["", new.statement] if is_docstring(syntax, anchor) else [new.statement])
    else:
        gap = "" if isinstance(anchor, ast.Import | ast.ImportFrom) else "\n"
        # Ahead of whatever else the fix writes there, which may need the import.
        patch.changes.insert(0, (syntax.head(anchor), syntax.head(anchor), f"{new.statement}\n{gap}"))


def _remove_statement(patch: Patch, statement: ast.stmt) -> None:
    tail = patch.syntax.tail(statement)
    successor = next((change for change in patch.changes if change[:2] == (tail, tail)), None)
    if successor is None:
        patch.remove(statement)
    else:
        patch.changes.remove(successor)
        patch.substitute(statement, successor[2].lstrip())


def _left_unused(patch: Patch) -> list[ast.alias]:
    """The imports whose last mention the patch removes.

    The text is searched rather than the tree, which lacks `__all__`, quoted annotations and lines that do not parse.
    """
    syntax = patch.syntax
    removed = {word for start, end, _ in patch.changes for word in re.findall(r"\w+", syntax.text[start:end])}
    suspects = [
        (statement, alias, name)
        for statement in syntax.imports
        for alias in statement.names
        if (name := names_bound_by(alias)[0]) in removed and alias.asname != alias.name and syntax.is_plain(statement)
    ]
    if not suspects or syntax.source.path.name == "__init__.py":
        return []
    result = patch.render(0, len(syntax.text))

    def mentions(name: str, text: str) -> int:
        lines = (line for line in text.split("\n") if name in line and not line.lstrip().startswith("#"))
        return sum(len(re.findall(rf"(?<![\w.]){name}\b", line)) for line in lines)

    return [
        alias
        for statement, alias, name in suspects
        if mentions(name, syntax.text) > mentions(name, result) == mentions(name, syntax.code(statement))
    ]
