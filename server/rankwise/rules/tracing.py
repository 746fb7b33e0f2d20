"""Follows a name back to the expressions that may have given it its value, for what the facts do not keep."""

import ast
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rankwise.analysis.facts import Site
from rankwise.analysis.queries import Frame, last_name, mentions_of
from rankwise.fixes.arguments import argument
from rankwise.fixes.scopes import last_binding
from rankwise.fixes.syntax import FUNCTIONS
from rankwise.rules.safety.code import Code

Operands = Callable[[ast.expr], Sequence[ast.expr]]
"""The parts of an expression whose origins count as its own. With none, it is an origin itself."""


class Written(NamedTuple):
    node: ast.AST
    """An expression, or a binding whose value cannot be seen."""
    frame: Frame | None


def origins(code: Code, node: ast.expr, frame: Frame | None, operands: Operands = lambda _: ()) -> list[Written]:
    """Looks through variables, parameters, attributes of `self` and the project's functions. `x += y` keeps `x`."""
    waiting, found = [Written(node, frame)], []
    seen = {node}
    for written in waiting:
        earlier = list(_one_step(code, written, operands))
        if not earlier:
            found.append(written)
        waiting += [each for each in earlier if each.node not in seen]
        seen.update(each.node for each in earlier if isinstance(each.node, ast.expr))
    return found


def _one_step(code: Code, written: Written, operands: Operands) -> Iterator[Written]:
    node, frame = written
    match node:
        case ast.Name(ctx=ast.Load()):
            for binding in _reaching(code, node):
                yield _passed(code, binding, frame) if isinstance(binding, ast.arg) else _assigned(code, binding, frame)
        case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Load()):
            yield from (_assigned(code, each, None) for each in code.stores(node.attr) if not _is_update(code, each))
        case ast.IfExp():
            yield from (Written(node.body, frame), Written(node.orelse, frame))
        case ast.Call() if entered := [each for each in code.invocations.get(node, ()) if each.frame is not None]:
            for call in [each for each in entered if each.site.frame is frame] or entered[:1]:
                code.index(call.function.scope.module.source)
                yield from (Written(each, call.frame) for each in returned(code, call.function.node))
        case ast.expr():
            yield from (Written(each, frame) for each in operands(node))


def returned(code: Code, function: ast.AST) -> list[ast.expr]:
    returns = (each for each in ast.walk(function) if isinstance(each, ast.Return))
    return [each.value for each in returns if each.value is not None and code.frame(each) is function]


def appended(code: Code, name: ast.Name) -> list[ast.expr]:
    """What is put into a list by `append`."""
    methods = (code.parent(each) for each in code.variable(name).uses)
    calls = (code.parent(each) for each in methods if isinstance(each, ast.Attribute) and each.attr == "append")
    return [item for each in calls if isinstance(each, ast.Call) for item in each.args]


def added_to(code: Code, value: ast.AST) -> list[ast.expr]:
    """What is added to the variable or the attribute to which this value is assigned."""
    statement = code.syntax(value).statement(value)
    targets = [each for each in ast.walk(statement) if isinstance(getattr(each, "ctx", None), ast.Store)]
    stores = [
        *(store for each in targets if isinstance(each, ast.Name) for store in code.variable(each).bindings),
        *(store for each in targets if isinstance(each, ast.Attribute) for store in code.stores(each.attr)),
    ]
    return [term for each in stores for term in _terms(code.parent(each))]


def _terms(statement: ast.AST) -> list[ast.expr]:
    match statement:
        case ast.AugAssign(op=ast.Add(), value=term):
            return [term]
        case ast.Assign(targets=[target], value=ast.BinOp(op=ast.Add()) as total):
            return [total] if any(last_name(each) == last_name(target) for each in ast.walk(total)) else []
    return []


def _is_update(code: Code, target: ast.AST) -> bool:
    return isinstance(code.parent(target), ast.AugAssign)


def _reaching(code: Code, name: ast.Name) -> list[ast.AST]:
    """The assignment that comes just before in the same block, or else all bindings."""
    syntax, found = code.syntax(name), code.variable(name)
    bindings = [each for each in found.bindings if not _is_update(code, each)]
    statement = syntax.statement(name)
    latest = last_binding(syntax, found, statement)
    while isinstance(latest, ast.AugAssign):
        latest = last_binding(syntax, found, latest)
    return [each for each in bindings if isinstance(latest, ast.Assign) and code.parent(each) is latest] or bindings


def _assigned(code: Code, target: ast.AST, frame: Frame | None) -> Written:
    if frame is not None and (
        frame.function.node if frame.function else frame.scope.module.source.tree
    ) is not code.frame(target):
        frame = None
    parent = code.parent(target)
    if isinstance(parent, ast.Assign | ast.AnnAssign | ast.NamedExpr) and parent.value is not None:
        return Written(parent.value, frame)
    if isinstance(parent, ast.Tuple) and isinstance(whole := code.parent(parent), ast.Assign):
        values = whole.value.elts if isinstance(whole.value, ast.Tuple) else []
        if len(values) == len(parent.elts):
            return Written(next(value for own, value in zip(parent.elts, values, strict=True) if own is target), frame)
    return Written(target, frame)


def _passed(code: Code, parameter: ast.arg, frame: Frame | None) -> Written:
    function, caller = (frame.function, frame.caller) if frame else (None, None)
    if frame is None or function is None or caller is None or not isinstance(frame.call, ast.Call):
        return Written(parameter, frame)
    signature = function.node.args
    positional = [*signature.posonlyargs, *signature.args][
        bool(function.owner and function.binding != "staticmethod") :
    ]
    is_direct = isinstance(function.node, FUNCTIONS) and function.name in (
        getattr(frame.call.func, "id", None),
        getattr(frame.call.func, "attr", None),
    )
    position = positional.index(parameter) if parameter in positional else None
    is_own = position is not None or parameter in signature.kwonlyargs
    given = argument(frame.call, parameter.arg, position) if is_direct and is_own else None
    code.index(caller.scope.module.source)
    return Written(given, caller) if given else Written(parameter, frame)


def headers_around(code: Code, site: Site) -> set[str]:
    """The names in the `with` statements that a site runs under, in its function and in the callers."""
    places = [(site.source, site.node), *((source, node) for source, node, _ in site.callers())]
    blocks = (parent for source, node in places for _, parent in code.index(source).lineage(node))
    items = (item for each in blocks if isinstance(each, ast.With) for item in each.items)
    return {name for item in items for chain in mentions_of(item).chains for name in chain}
