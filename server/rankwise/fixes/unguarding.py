"""Moves collectives out of a rank guard."""

import ast
from collections.abc import Callable, Sequence
from itertools import groupby

from rankwise.fixes.fix import Fix
from rankwise.fixes.literals import comments_in
from rankwise.fixes.offer import offer
from rankwise.fixes.patch import Patch, moved
from rankwise.fixes.scopes import bound_in, fresh_name, jumps_out, used_in
from rankwise.fixes.syntax import FUNCTIONS, Syntax, called_name, conjuncts, root_of, syntax_of, walk
from rankwise.source.source import Source

_TITLE = "Move out of the guard, so that every rank runs it"
_DEFERRING = (ast.Lambda, ast.IfExp, ast.BoolOp, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
RankTest = Callable[[ast.expr], bool]


def move_out_of_guard(
    source: Source, guard: ast.If, collectives: Sequence[ast.AST], *, is_rank_test: RankTest, safe: bool = True
) -> Fix | None:
    """Splits the guard around the statements that make these calls. A guard may also be `if not main: return`.

    A call whose result is handed to another, as in `print(gather(x))`, moves alone and gets a name. The conjuncts
    that are not rank tests stay around it all. None if what moves uses something that only the guarded ranks have.
    """
    syntax = syntax_of(source)
    if guard not in syntax.parents or guard.orelse or syntax.is_elif(guard) or not syntax.is_plain(guard):
        return None
    is_early_return = not syntax.within(collectives[0], [guard])
    body = _after_early_return(syntax, guard) if is_early_return else guard.body
    steps = _steps(syntax, body, collectives) if body and syntax.is_run(body) else None
    tests = conjuncts(guard.test)
    ranks = [test for test in tests if is_rank_test(test)]
    others = [test for test in tests if test not in ranks]
    if steps is None or not ranks or (is_early_return and others) or not _can_split(syntax, guard, steps):
        return None
    # What follows a rank test may rely on it, as in `is_main and best < score`.
    if _needs_the_guard(syntax, [*others, *(node for node, is_free in steps if is_free)], ranks, body, is_rank_test):
        return None

    def write(patch: Patch) -> None:
        indent = syntax.indent(guard)
        unit = syntax.unit(guard.body[0])
        outer = indent + unit if others else indent
        rank_test = _negated(syntax, guard.test) if is_early_return else _conjunction(syntax, ranks)
        lines = [f"{indent}if {_conjunction(syntax, others)}:"] if others else []
        names: dict[ast.AST, str] = {}
        for is_free, group in groupby(steps, key=lambda step: step[1]):
            for index, (node, _) in enumerate(group):
                text = _rendered(syntax, node, outer if is_free else outer + unit, names)
                if not is_free and not index:
                    gap = "\n" * (len(text) - len(text.lstrip("\n"))) if lines else ""
                    lines.append(f"{gap}{outer}if {rank_test}:")
                    text = text.lstrip("\n")
                lines.append(text if lines else text.lstrip("\n"))
        notes = comments_in(syntax, syntax.start(guard), syntax.head(body[0], blanks=True))
        if notes and (others or not steps[0][1]):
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


Step = tuple[ast.AST, bool]
"""A statement, or a call that is taken out of one, and whether every rank is to run it."""


def _steps(syntax: Syntax, body: list[ast.stmt], collectives: Sequence[ast.AST]) -> list[Step] | None:
    if any(syntax.statement(call) not in body or hasattr(syntax.statement(call), "body") for call in collectives):
        return None
    steps: list[Step] = []
    for statement in body:
        own = [call for call in collectives if syntax.statement(call) is statement]
        calls = sorted((call for call in own if not syntax.within(syntax.parents[call], own)), key=syntax.start)
        around = [(child, parent) for call in calls for child, parent in syntax.lineage(call)]
        around = [(child, parent) for child, parent in around if syntax.within(parent, [statement])]
        if not any(isinstance(parent, ast.Call) and child is not parent.func for child, parent in around):
            steps.append((statement, bool(calls)))
            continue
        are_simple = all(isinstance(call, ast.Call) and "\n" not in syntax.code(call) for call in calls)
        if not are_simple or any(isinstance(parent, _DEFERRING) for _, parent in around):
            return None
        steps += [*((call, True) for call in calls), (statement, False)]
    return steps


def _rendered(syntax: Syntax, node: ast.AST, indent: str, names: dict[ast.AST, str]) -> str:
    if not isinstance(node, ast.stmt):
        wanted = "gathered" if "gather" in (called_name(node) or "") else "shared"
        names[node] = fresh_name(syntax, wanted, names.values())
        return f"{indent}{names[node]} = {syntax.code(node)}"
    patch = Patch(syntax)
    for call, name in names.items():
        if syntax.statement(call) is node:
            patch.substitute(call, name)
    return moved(syntax, node, indent, blanks=True, patch=patch)


def _can_split(syntax: Syntax, guard: ast.If, steps: list[Step]) -> bool:
    last = max(index for index, (_, is_free) in enumerate(steps) if is_free)
    passed = [node for node, _ in steps[: last + 1] if isinstance(node, ast.stmt)]
    if passed and jumps_out(syntax, passed):
        return False
    if any(isinstance(each, ast.NamedExpr) for each in walk([guard.test, *(node for node, _ in steps)])):
        return False
    if bound_in(syntax, [node for node, _ in steps]) & used_in(syntax, [guard.test]):
        return False
    for index, (node, is_free) in enumerate(steps):
        earlier = [other for other, is_other_free in steps[:index] if not is_other_free]
        if is_free and earlier:
            stores = [part for part in walk(earlier) if isinstance(getattr(part, "ctx", None), ast.Store)]
            changed = {ast.unparse(root_of(part) if isinstance(part, ast.Subscript) else part) for part in stores}
            if bound_in(syntax, earlier) & used_in(syntax, [node]) or changed & (_read([node]) - _stored(node)):
                return False
    return True


def _read(nodes: Sequence[ast.AST]) -> set[str]:
    return {ast.unparse(part) for part in walk(nodes) if isinstance(part, ast.Name | ast.Attribute)}


def _stored(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}


def _needs_the_guard(
    syntax: Syntax, freed: list[ast.AST], ranks: list[ast.expr], body: list[ast.stmt], is_rank_test: RankTest
) -> bool:
    """Whether they use what the guard tests for being there, or what is bound under another rank test."""
    for test in ranks:
        subject = test.left if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Is | ast.IsNot) else test
        if ast.unparse(subject) in _read(freed):
            return True
    elsewhere = (
        binding for each in used_in(syntax, freed) for binding in each.bindings if not syntax.within(binding, body)
    )
    choices = (
        parent.value if isinstance(parent, ast.Assign) else parent
        for binding in elsewhere
        for _, parent in syntax.lineage(binding)
    )
    return any(
        isinstance(choice, ast.If | ast.IfExp)
        and not syntax.within(body[0], [choice])
        and any(map(is_rank_test, conjuncts(choice.test)))
        for choice in choices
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
