"""Decides which statements go under one guard."""

import ast
from collections.abc import Callable, Collection
from dataclasses import dataclass

from rankwise.fixes.names import free_names
from rankwise.fixes.scopes import bound_in, frame_of, jumps_out, last_binding, uses_after, variable
from rankwise.fixes.syntax import Syntax, called_name, root_of, walk

Predicate = Callable[[ast.stmt], bool]

_OPENERS = {"open", "fdopen", "File", "ZipFile", "TarFile", "GzipFile", "ExcelWriter", "PdfPages", "FileIO"}
_LOOKS_AT_DISK = {
    *("exists", "lexists", "isdir", "isfile", "islink", "is_dir", "is_file", "is_symlink", "repo_exists"),
    *("listdir", "scandir", "iterdir", "glob", "iglob", "rglob", "walk"),
}
MUTATORS = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "popleft", "clear", "step"}


def never(_: ast.stmt) -> bool:
    return False


@dataclass(frozen=True)
class Runs:
    """Finds the run of statements to guard. `settled` holds those whose results the caller has seen to."""

    syntax: Syntax
    condition: str
    joinable: Predicate
    must_run_everywhere: Predicate
    settled: Collection[ast.stmt] = ()

    def around(self, node: ast.AST) -> list[ast.stmt] | None:
        """The same run for each node that is joined in it, or None if the node cannot be guarded."""
        seed = self._holder(node)
        if seed is None:
            return None
        own = self.syntax.statement(node)
        run = self._run(seed, own)
        while run and self._holds_only(parent := self.syntax.parents[run[0]], run):
            assert isinstance(parent, ast.stmt)
            if not (outer := self._run(parent, own)):
                break
            run = outer
        return run

    def _holder(self, node: ast.AST) -> ast.stmt | None:
        """The statement that runs the node, or the `with` that opened the file that it writes to."""
        syntax = self.syntax
        statement = syntax.statement(node)
        if not _is_simple(statement) and not isinstance(statement, ast.With):
            return None
        if node is not statement and frame_of(syntax, node) is not frame_of(syntax, statement):
            return None
        names = {each.id for each in ast.walk(statement) if isinstance(each, ast.Name)}
        for _, parent in syntax.lineage(statement):
            if isinstance(parent, ast.With) and _opens_file(parent):
                handles = walk(item.optional_vars for item in parent.items if item.optional_vars)
                if any(isinstance(each, ast.Name) and each.id in names for each in handles):
                    statement = parent
        return statement

    def _run(self, seed: ast.stmt, own: ast.stmt) -> list[ast.stmt] | None:
        group = self._group(seed, own)
        if group is None or not self._joins(seed):
            return group
        run = group
        while (after := self.syntax.neighbour(run[-1], 1)) and self._joins(after):
            if not (more := self._group(after, own)):
                break
            run += more
        backwards, taken = run[::-1], set(run)
        while more := self._group_before(backwards[-1], own):
            backwards += [each for each in reversed(more) if each not in taken]
            taken.update(more)
        return backwards[::-1]

    def _group_before(self, statement: ast.stmt, own: ast.stmt) -> list[ast.stmt] | None:
        """The group that reaches up to the statement. It may begin some way above, at `f = open(...)`."""
        previous = self.syntax.neighbour(statement, -1)
        if previous is None:
            return None
        names = (each for each in ast.walk(previous) if isinstance(each, ast.Name))
        bindings = (last_binding(self.syntax, variable(self.syntax, name.id, name), previous) for name in names)
        for first in (previous, *filter(None, bindings if isinstance(previous, ast.Expr | ast.For) else ())):
            group = self._group(first, own) if self._joins(first) else None
            if group and previous in group:
                return group
        return None

    def _group(self, statement: ast.stmt, own: ast.stmt) -> list[ast.stmt] | None:
        """The statement with those after it that only use what it binds, if nothing that they bind gets out."""
        group = [statement]
        if not self._can_guard(statement, own):
            return None
        while self._escapes(group, own):
            after = self.syntax.neighbour(group[-1], 1)
            if after is None or not _only_uses(after, statement) or not self._can_guard(after, own):
                return None
            group.append(after)
        return group

    def _joins(self, statement: ast.stmt) -> bool:
        if isinstance(statement, ast.With):
            return _opens_file(statement) and (self.joinable(statement) or any(map(self._joins, statement.body)))
        if isinstance(statement, ast.If | ast.For):
            return self._holds_only(statement, statement.body) and all(map(self._joins, statement.body))
        return _is_simple(statement) and self.joinable(statement)

    def _holds_only(self, parent: ast.AST, run: list[ast.stmt]) -> bool:
        if not isinstance(parent, ast.If | ast.For) or parent.orelse or parent.body != run:
            return False
        return isinstance(parent, ast.For) or (looks_at_disk(parent) and not self.syntax.is_elif(parent))

    def _can_guard(self, statement: ast.stmt, own: ast.stmt) -> bool:
        syntax = self.syntax
        if not syntax.is_plain(statement) or jumps_out(syntax, [statement]) or self.must_run_everywhere(statement):
            return False
        return free_names(self.condition).isdisjoint(each.name for each in bound_in(syntax, [statement]))

    def _escapes(self, group: list[ast.stmt], own: ast.stmt) -> bool:
        """Whether the other ranks would miss a binding, or a change to an object, that the group makes."""
        syntax = self.syntax
        open_ones = [each for each in group if each not in self.settled]
        bound = bound_in(syntax, open_ones)
        if any(isinstance(each.scope, ast.ClassDef) or uses_after(syntax, each, group) for each in bound):
            return True
        for node in walk(open_ones):
            changed = None
            if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
                changed = root_of(node)
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in MUTATORS:
                statement = syntax.statement(node)
                is_the_effect = syntax.parents[node] is statement and (statement is own or self.joinable(statement))
                changed = None if is_the_effect or isinstance(node.func.value, ast.Call) else root_of(node.func)
            if changed and not (isinstance(changed, ast.Name) and variable(syntax, changed.id, changed) in bound):
                return True
        return False


def looks_at_disk(node: ast.AST) -> bool:
    """Whether an `if` or a loop goes by what is on disk, which ranks may see differently while one of them writes."""
    header = node.test if isinstance(node, ast.If | ast.While) else node.iter if isinstance(node, ast.For) else None
    return header is not None and any(called_name(each) in _LOOKS_AT_DISK for each in ast.walk(header))


def _is_simple(statement: ast.stmt) -> bool:
    return not hasattr(statement, "body") and not isinstance(statement, ast.Match)


def _opens_file(statement: ast.With) -> bool:
    return any(called_name(item.context_expr) in _OPENERS for item in statement.items)


def _only_uses(statement: ast.stmt, binding: ast.stmt) -> bool:
    """Whether the statement does nothing but write to, close or print what the binding made."""
    if isinstance(statement, ast.For):
        return not statement.orelse and all(_only_uses(each, binding) for each in statement.body)
    match binding, statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=made), ast.Expr(value=ast.Call() as call):
            takes_it = called_name(made) in _OPENERS or called_name(call) in ("print", "info", "debug")
            parts = ast.walk(call if takes_it else root_of(call.func))
            return any(isinstance(each, ast.Name) and each.id == name for each in parts)
    return False
