"""Moves a statement out of a rank guard, or under another statement's condition."""

import ast
from collections.abc import Callable
from itertools import groupby

from rankwise.fixes.fix import Fix
from rankwise.fixes.literals import comments_in
from rankwise.fixes.offer import offer
from rankwise.fixes.patch import Patch, moved
from rankwise.fixes.runs import Predicate, never
from rankwise.fixes.scopes import bound_in, frame_of, jumps_out, sees, used_in
from rankwise.fixes.syntax import FUNCTIONS, Syntax, called_name, conjuncts, root_of, syntax_of, walk
from rankwise.source.source import Source

_TITLE = "Move out of the guard, so that every rank runs it"


def move_out_of_guard(
    source: Source,
    node: ast.AST,
    guard: ast.If,
    *,
    is_rank_test: Callable[[ast.expr], bool],
    must_run_everywhere: Predicate = never,
    safe: bool = True,
) -> Fix | None:
    """Splits the guard around the statement that holds the node, and around others that must run everywhere.

    The conjuncts that are not rank tests stay around it all. A guard may also be `if not main: return`.
    None if what moves uses something that is bound or changed under the guard.
    """
    syntax = syntax_of(source)
    statement = syntax.statement(node)
    if guard not in syntax.parents or guard.orelse or syntax.is_elif(guard) or not syntax.is_plain(guard):
        return None
    is_early_return = statement not in guard.body
    body = _after_early_return(syntax, guard) if is_early_return else guard.body
    if statement not in body or not syntax.is_run(body):
        return None
    free = [each for each in body if each is statement or must_run_everywhere(each)]
    kept = [each for each in body if each not in free]
    tests = conjuncts(guard.test)
    ranks = [test for test in tests if is_rank_test(test)]
    others = [test for test in tests if test not in ranks]
    if not ranks or (is_early_return and others) or not _can_split(syntax, guard, body, free):
        return None
    if any(isinstance(each, ast.NamedExpr) for each in ast.walk(guard.test)):
        return None
    # What follows a rank test may rely on it, as in `is_main and best < score`.
    if any(_is_bound_under_guard(syntax, test, is_rank_test) for test in others):
        return None

    def write(patch: Patch) -> None:
        indent = syntax.indent(guard)
        unit = syntax.unit(guard.body[0])
        outer = indent + unit if others else indent
        rank_test = _negated(syntax, guard.test) if is_early_return else _conjunction(syntax, ranks)
        lines = [f"{indent}if {_conjunction(syntax, others)}:"] if others else []
        for is_free, group in groupby(body, key=free.__contains__):
            for index, each in enumerate(group):
                text = moved(syntax, each, outer if is_free else outer + unit, blanks=True)
                if not is_free and not index:
                    gap = "\n" * (len(text) - len(text.lstrip("\n"))) if lines else ""
                    lines.append(f"{gap}{outer}if {rank_test}:")
                    text = text.lstrip("\n")
                lines.append(text if lines else text.lstrip("\n"))
        notes = comments_in(syntax, syntax.start(guard), syntax.head(body[0], blanks=True))
        if notes and (others or body[0] in kept):
            lines[0] += "  " + notes.pop(0)
        text = "\n".join([*(indent + note for note in notes), *lines])
        patch.replace(syntax.line_start(syntax.start(guard)), syntax.tail(body[-1]), text)

    return offer(syntax, _TITLE, safe, write)


def _after_early_return(syntax: Syntax, guard: ast.If) -> list[ast.stmt]:
    match guard.body:
        case [ast.Return(value=None | ast.Constant(value=None))] if isinstance(syntax.parents[guard], FUNCTIONS):
            block, index = syntax.place(guard)
            return block[index + 1 :] if syntax.neighbour(guard, 1) else []
    return []


def _can_split(syntax: Syntax, guard: ast.If, body: list[ast.stmt], free: list[ast.stmt]) -> bool:
    before = body[: body.index(free[-1])]
    kept = [each for each in before if each not in free]
    if jumps_out(syntax, [*before, free[-1]]) or any(hasattr(each, "body") for each in free):
        return False
    if bound_in(syntax, body) & used_in(syntax, [guard.test]):
        return False
    for index, each in enumerate(body):
        earlier = [other for other in body[:index] if other in kept]
        if each in free and earlier:
            stores = [part for part in walk(earlier) if isinstance(getattr(part, "ctx", None), ast.Store)]
            changed = {ast.unparse(root_of(part) if isinstance(part, ast.Subscript) else part) for part in stores}
            read = {ast.unparse(part) for part in ast.walk(each) if isinstance(part, ast.Name | ast.Attribute)}
            if bound_in(syntax, earlier) & used_in(syntax, [each]) or changed & (read - _stored(each)):
                return False
    # `print(gather(x))` would print on every rank.
    return not any(called_name(part) in ("print", "log", "info", "save", "write") for part in _outer_calls(free))


def _stored(statement: ast.stmt) -> set[str]:
    return {each.id for each in ast.walk(statement) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}


def _outer_calls(statements: list[ast.stmt]) -> list[ast.AST]:
    calls = (each.value for each in statements if isinstance(each, ast.Expr) and isinstance(each.value, ast.Call))
    return [call for call in calls if any(isinstance(part, ast.Call) for part in walk([*call.args, *call.keywords]))]


def _is_bound_under_guard(syntax: Syntax, test: ast.expr, is_rank_test: Callable[[ast.expr], bool]) -> bool:
    return any(
        isinstance(parent, ast.If)
        and not syntax.within(test, [parent])
        and any(map(is_rank_test, conjuncts(parent.test)))
        for each in used_in(syntax, [test])
        for binding in each.bindings
        for _, parent in syntax.lineage(binding)
    )


def operand(syntax: Syntax, test: ast.expr) -> str:
    """The test on one line, fit to stand beside `and`."""
    text = syntax.code(test) if test.lineno == test.end_lineno else ast.unparse(test)
    return f"({text})" if isinstance(test, ast.BoolOp | ast.IfExp | ast.Lambda) else text


def _conjunction(syntax: Syntax, tests: list[ast.expr]) -> str:
    if len(tests) == 1 and tests[0].lineno == tests[0].end_lineno:
        return syntax.code(tests[0])
    return " and ".join(operand(syntax, test) for test in tests)


def _negated(syntax: Syntax, test: ast.expr) -> str:
    opposites = {ast.NotEq: "==", ast.Eq: "!=", ast.NotIn: "in", ast.In: "not in", ast.Gt: "<=", ast.GtE: "<"}
    match test:
        case ast.UnaryOp(op=ast.Not(), operand=inner):
            return _conjunction(syntax, [inner])
        case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in opposites:
            if not any(isinstance(side, ast.Compare | ast.UnaryOp) for side in (left, right)):
                return f"{operand(syntax, left)} {opposites[type(op)]} {operand(syntax, right)}"
    return f"not {operand(syntax, test)}"


def move_under_condition(source: Source, node: ast.AST, branch: ast.If, *, safe: bool = True) -> Fix | None:
    """Moves the statement that holds the node to the top of a later `if` in its block, such as the optimiser's step.

    An `if` that holds nothing else, such as `if args.clip:`, moves with it.
    """
    syntax = syntax_of(source)
    statement = syntax.statement(node)
    if branch not in syntax.parents or frame_of(syntax, node) is not frame_of(syntax, branch):
        return None
    block, index = syntax.place(branch)
    while statement not in block:
        parent = syntax.parents[statement]
        if not isinstance(parent, ast.If) or parent.orelse or parent.body != [statement] or syntax.is_elif(parent):
            return None
        statement = parent
    run = block[block.index(statement) : index + 1]
    if len(run) < 2 or not syntax.is_run(run) or jumps_out(syntax, [statement]):
        return None
    if bound_in(syntax, run[1:-1]) & used_in(syntax, [statement]):
        return None
    # Unscaling must come first, and only once a step.
    if any(called_name(each) == "unscale_" for each in walk(block[: index + 1])):
        return None
    for each in bound_in(syntax, [statement]):
        outside = (use for use in each.uses if not syntax.within(use, [statement, *branch.body]))
        if any(sees(syntax, use, each, [statement]) for use in outside):
            return None

    def write(patch: Patch) -> None:
        first = branch.body[0]
        text = moved(syntax, statement, syntax.indent(first))
        patch.remove(statement, keep_comments=False)
        if syntax.starts_line(first):
            patch.insert(syntax.head(first), text + "\n")
        else:
            patch.insert_before(first, [text.lstrip()])

    return offer(syntax, "Move under the condition of the optimiser's step", safe, write)
