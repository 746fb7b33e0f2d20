"""Fixes to a call of `accelerator.prepare` and the names that take its result."""

import ast

from rankwise.fixes.arguments import can_remove
from rankwise.fixes.fix import Fix
from rankwise.fixes.items import remove_items
from rankwise.fixes.literals import has_comment
from rankwise.fixes.offer import offer
from rankwise.fixes.patch import Patch
from rankwise.fixes.scopes import scope_of, variable
from rankwise.fixes.syntax import Syntax, is_reference, same_code, syntax_of, walk
from rankwise.source.source import Source


def assign_prepared(source: Source, call: ast.Call, *, safe: bool = True) -> Fix | None:
    """`prepare(a, b)` becomes `a, b = prepare(a, b)`. None if that would make a local of an outer variable."""
    syntax = syntax_of(source)
    statement = syntax.parents[call]
    if not isinstance(statement, ast.Expr) or not call.args or not syntax.is_intact(statement):
        return None
    if not all(is_reference(each) and each.lineno == each.end_lineno for each in call.args):
        return None
    scope = scope_of(syntax, call)
    for name in (each for each in call.args if isinstance(each, ast.Name)):
        declarations = (each for each in syntax.mentions[name.id] if isinstance(each, ast.Global | ast.Nonlocal))
        is_declared = any(scope_of(syntax, each) is scope for each in declarations)
        if variable(syntax, name.id, name).scope is not scope and not is_declared:
            return None
    targets = ", ".join(map(syntax.code, call.args))
    return offer(
        syntax, "Assign the result", safe, lambda patch: patch.insert(syntax.start(statement), f"{targets} = ")
    )


def _assignment(syntax: Syntax, call: ast.Call) -> ast.Assign | None:
    statement = syntax.parents[call]
    is_simple = isinstance(statement, ast.Assign) and len(statement.targets) == 1 and syntax.is_plain(statement)
    spelled_out = not any(isinstance(each, ast.Starred) for each in call.args)
    return statement if isinstance(statement, ast.Assign) and is_simple and spelled_out else None


def reorder_targets(source: Source, call: ast.Call, *, safe: bool = True) -> Fix | None:
    """Puts the names that unpack the result in the order of the arguments, if they are the same names."""
    syntax = syntax_of(source)
    statement = _assignment(syntax, call)
    if statement is None or not isinstance(targets := statement.targets[0], ast.Tuple | ast.List):
        return None
    wanted, written = [*map(ast.unparse, call.args)], [*map(ast.unparse, targets.elts)]
    if wanted == written or sorted(wanted) != sorted(written):
        return None

    def write(patch: Patch) -> None:
        for target, name in zip(targets.elts, wanted, strict=True):
            patch.substitute(target, syntax.code(targets.elts[written.index(name)]))
        patch.claim(syntax.start(targets), syntax.end(targets))

    return offer(syntax, "Unpack in the order of the arguments", safe, write)


def remove_from_prepare(source: Source, call: ast.Call, value: ast.expr, *, safe: bool = True) -> Fix | None:
    """Takes an argument that `prepare` returns unchanged out of the call, and its target out of the unpacking."""
    syntax = syntax_of(source)
    statement = syntax.statement(call)
    if value not in call.args or call.keywords or syntax.parents[call] is not statement:
        return None
    assignment = _assignment(syntax, call)
    is_dropped = isinstance(statement, ast.Expr) and syntax.is_plain(statement)
    if assignment is None and not (is_dropped and is_reference(value)):
        return None
    targets = assignment.targets[0] if assignment else None
    is_alone = len(call.args) == 1
    target = targets
    if targets is not None and not is_alone:
        if not isinstance(targets, ast.Tuple | ast.List) or len(targets.elts) != len(call.args):
            return None
        target = targets.elts[call.args.index(value)]
    if isinstance(target, ast.Starred) or (targets is not None and has_comment(syntax, targets)):
        return None
    keeps_binding = target is not None and not same_code(target, value)
    around = syntax.text[syntax.start(call) : syntax.start(value)] + syntax.text[syntax.end(value) : syntax.end(call)]
    if keeps_binding and ("#" in around or isinstance(value, ast.GeneratorExp)):
        return None
    if not keeps_binding and not can_remove(syntax, call, value):
        return None
    if keeps_binding and not is_alone and _is_read_by_others(call, target, value):
        return None

    def write(patch: Patch) -> None:
        if is_alone and not keeps_binding:
            patch.remove(statement)
            return
        if keeps_binding and target is not None:
            inner = Patch(syntax)
            start, end = syntax.start(value), syntax.end(value)
            inner.shift([value], start + 1, end, syntax.margin(start), syntax.indent(statement))
            code = inner.render(start, end)
            code = code if isinstance(value, ast.Call | ast.Name) else f"({code})"
            if is_alone:
                patch.substitute(call, code)
                return
            patch.insert_before(statement, [f"{syntax.code(target)} = {code}"], above_comment=False)
        remove_items(patch, call, [value])
        if isinstance(targets, ast.Tuple | ast.List):
            others = [each for each in targets.elts if each is not target]
            if len(others) == 1:
                patch.substitute(targets, syntax.code(others[0]))
            else:
                remove_items(patch, targets, [each for each in targets.elts if each is target])

    return offer(syntax, "Do not pass it to prepare", safe, write)


def _is_read_by_others(call: ast.Call, target: ast.expr | None, value: ast.expr) -> bool:
    others = walk(each for each in call.args if each is not value)
    return target is not None and any(same_code(each, target) for each in others)
