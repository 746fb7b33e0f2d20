"""Claims that all ranks come to a place equally often."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rankwise.analysis.queries import last_name, mentions_of
from rankwise.fixes.scopes import loop_of
from rankwise.fixes.syntax import COMPREHENSIONS, DEFINITIONS, FUNCTIONS, called_name
from rankwise.libraries import purity
from rankwise.libraries.vocabulary import Role
from rankwise.rules.safety import values
from rankwise.rules.safety.aspects import Aspect
from rankwise.rules.safety.callers import callers_of
from rankwise.rules.safety.claims import Doubt, Grounds, claim
from rankwise.rules.safety.code import Code

_NOT_BY_RANK = ("KeyboardInterrupt", "ImportError", "ModuleNotFoundError")
_EXITS = ("exit", "quit", "_exit", "SystemExit")
_REPLACE_THE_PROCESS = ("execl", "execlp", "execv", "execve", "execvp", "execvpe")


@claim
def runs_everywhere(code: Code, node: ast.AST) -> Grounds:
    yield reached(node)
    yield called(code.frame(node))


@claim
def called(code: Code, frame: ast.AST) -> Grounds:
    """All ranks call a function equally often."""
    yield _never_left_alone()
    if isinstance(frame, ast.Module):
        yield _exit_together()
        return
    callers = callers_of(code, frame)
    if callers.doubt:
        yield callers.doubt
    has_caller = callers.calls or callers.launches or callers.is_called_back or _joins_the_job(code, frame)
    if not has_caller or mentions_of(frame).yields or isinstance(frame, ast.AsyncFunctionDef):
        yield Doubt(f"that all ranks call `{getattr(frame, 'name', 'it')}` equally often")
    for call in callers.calls:
        yield runs_everywhere(call)
        yield from values.same_callee(code, call)
    yield _exit_together()


def _joins_the_job(code: Code, function: ast.AST) -> bool:
    """A function that starts the process group is run by every rank, whoever calls it."""
    starts = (*code.facts.calls[Role.START], *code.facts.calls[Role.ACCELERATOR])
    return any(
        each.site.frame.function and each.site.frame.function.node is function and not each.name.endswith("State")
        for each in starts
    )


@claim
def _never_left_alone(code: Code) -> Grounds:
    """A program that goes on when it cannot join a job has a way to run that the analysis does not follow."""
    for start in code.facts.calls[Role.START]:
        for region in (each for each in start.site.regions if each.kind == "try"):
            handlers = filter(_goes_on, getattr(region.node, "handlers", ()))
            if any(last_name(each.type) not in _NOT_BY_RANK for each in handlers):
                yield Doubt(f"that it works where `{start.title}` has failed")


@claim
def _exit_together(code: Code) -> Grounds:
    """No rank ends well on its own. One that fails ends the whole job."""
    for call in (each for name in _EXITS for each in code.calls_named(name)):
        if not _fails(call):
            frame = code.frame(call)
            yield runs_everywhere(call) if frame in code.invocations else reached(call)
    for call in (each for name in _REPLACE_THE_PROCESS for each in code.calls_named(name)):
        yield runs_everywhere(call) if code.frame(call) in code.invocations else reached(call)
    for name in code.names("SystemExit"):
        if isinstance(code.parent(name), ast.Raise):
            yield reached(name)


def _fails(exit_call: ast.Call) -> bool:
    status = exit_call.args[0] if exit_call.args else None
    return isinstance(status, ast.JoinedStr | ast.UnaryOp) or (isinstance(status, ast.Constant) and bool(status.value))


@claim
def reached(code: Code, node: ast.AST) -> Grounds:
    """The ranks that run the function around a node, or its module, come to the node equally often."""
    syntax = code.syntax(node)
    if isinstance(node, ast.stmt):
        block, index = syntax.place(node)
        if index:
            yield from (reached(each) for each in jumps_out_of(code, block[index - 1]))
            yield reached(block[index - 1])
            return
    parent = syntax.parents[node]
    if isinstance(parent, (ast.Module, ast.Lambda, *FUNCTIONS)):
        return
    yield from _entered(code, node, parent)
    yield reached(parent)


def _entered(code: Code, child: ast.AST, parent: ast.AST) -> Grounds:
    """What decides whether a part of a statement or an expression runs."""
    match parent:
        case ast.If() | ast.IfExp() if child is not parent.test:
            yield values.same(parent.test, Aspect.VALUE)
        case ast.While():
            yield values.same(parent.test, Aspect.VALUE)
            yield from (reached(each) for each in _jumps_in(code, parent))
        case ast.For() if child is not parent.iter:
            yield values.same(parent.iter, Aspect.LENGTH)
            yield from (reached(each) for each in _jumps_in(code, parent))
        case ast.BoolOp():
            earlier = parent.values[: [*parent.values].index(child)]  # type: ignore[arg-type]
            yield from (values.same(each, Aspect.VALUE) for each in earlier)
        case ast.Match() if child is not parent.subject:
            tests = [parent.subject, *filter(None, (case.guard for case in parent.cases))]
            yield from (values.same(each, Aspect.VALUE) for each in tests)
        case ast.With() if isinstance(child, ast.stmt):
            for item in parent.items:
                if not _is_plain_context(code, item.context_expr):
                    yield Doubt(f"that all ranks pass {code.quoted(item.context_expr)} together")
        case ast.AsyncFor() | ast.AsyncWith():
            yield Doubt(f"that all ranks pass {code.quoted(parent)} together")
        case _ if isinstance(parent, COMPREHENSIONS) and not isinstance(child, ast.comprehension):
            for each in parent.generators:
                yield values.same(each.iter, Aspect.LENGTH)
                yield from (values.same(test, Aspect.VALUE) for test in each.ifs)
        case _ if hasattr(parent, "handlers") and child not in getattr(parent, "finalbody", ()):
            handlers = [child] if isinstance(child, ast.ExceptHandler) else [*filter(_goes_on, parent.handlers)]
            if any(last_name(each.type) not in _NOT_BY_RANK for each in handlers):
                yield Doubt(f"that no rank fails alone in {code.quoted(parent)}")
            elif any(last_name(each.type) == "KeyboardInterrupt" for each in handlers):
                yield _interrupted_together()


@claim
def _interrupted_together(code: Code) -> Grounds:
    """Ctrl-C reaches all ranks. A program that raises `KeyboardInterrupt` itself may do so on one."""
    for name in code.names("KeyboardInterrupt"):
        if isinstance(statement := code.syntax(name).statement(name), ast.Raise):
            yield runs_everywhere(statement)


def caught(code: Code, node: ast.AST, error: str) -> Doubt | None:
    """A function that goes on after the error works as it stands, and does something else once that is mended."""
    for child, parent in code.syntax(node).lineage(node):
        if isinstance(parent, DEFINITIONS):
            break
        for handler in parent.handlers if isinstance(parent, ast.Try) and child in parent.body else ():
            named = {last_name(each) for each in getattr(handler.type, "elts", [handler.type])}
            if (handler.type is None or named & {error, "Exception", "BaseException"}) and _goes_on(handler):
                return Doubt(f"that the program does not count on catching the {error}")
    return None


def _goes_on(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    call = last.value if isinstance(last, ast.Expr) else None
    has_jump = any(isinstance(each, ast.Return | ast.Break | ast.Continue) for each in ast.walk(handler))
    is_fatal = isinstance(call, ast.Call) and called_name(call) in _EXITS and _fails(call)
    return has_jump or not (isinstance(last, ast.Raise) or is_fatal)


def _is_plain_context(code: Code, context: ast.expr) -> bool:
    if isinstance(context, ast.IfExp):
        return _is_plain_context(code, context.body) and _is_plain_context(code, context.orelse)
    if isinstance(context, ast.Name):
        made = [getattr(code.parent(each), "value", None) for each in code.variable(context).bindings]
        return bool(made) and all(
            isinstance(one, ast.Call | ast.IfExp) and _is_plain_context(code, one) for one in made
        )
    return isinstance(context, ast.Call) and called_name(context) in purity.PLAIN_CONTEXTS and not code.callees(context)


def _jumps(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return | ast.Break | ast.Continue):
            yield child
        elif not isinstance(child, (ast.expr, *DEFINITIONS)):
            yield from _jumps(child)


def _jumps_in(code: Code, loop: ast.stmt) -> list[ast.stmt]:
    """Those that change how often a loop's body starts."""
    syntax = code.syntax(loop)
    return [
        each
        for each in _jumps(loop)
        if isinstance(each, ast.Return) or (isinstance(each, ast.Break) and loop_of(syntax, each) is loop)
    ]


def jumps_out_of(code: Code, statement: ast.stmt) -> list[ast.stmt]:
    """Those that skip what follows a statement."""
    syntax = code.syntax(statement)
    return [
        each
        for each in (() if isinstance(statement, DEFINITIONS) else _jumps(statement))
        if isinstance(each, ast.Return) or not syntax.within(loop_of(syntax, each) or syntax.tree, [statement])
    ]
