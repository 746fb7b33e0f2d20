"""Whether a training loop hands each batch to the model as the collator made it."""

from __future__ import annotations

import ast

from rankwise.fixes.syntax import called_name
from rankwise.rules.safety.callers import passed
from rankwise.rules.safety.code import Code, method_of

_LOOK = ("len", "print", "isinstance", "type")
_KEEP_KEYS = ("to", "cuda", "copy", "dict", "send_to_device")


def are_whole(code: Code, iterable: ast.AST) -> bool:
    """In the loop over this expression: no key of a batch is dropped, and none is taken by its position."""
    loop = code.parent(iterable)
    while isinstance(loop, ast.Call):
        loop = code.parent(loop)
    if not isinstance(loop, ast.For | ast.comprehension):
        return False
    target = loop.target
    if isinstance(target, ast.Tuple) and any(called_name(each) == "enumerate" for each in ast.walk(loop.iter)):
        target = target.elts[-1]
    return isinstance(target, ast.Name) and _is_kept(code, target, set())


def _is_kept(code: Code, holder: ast.Name | ast.arg, seen: set[object]) -> bool:
    found = code.variable(holder)
    if found in seen:
        return True
    seen.add(found)
    return all(_keeps(code, use, seen) for use in found.uses)


def _keeps(code: Code, batch: ast.AST, seen: set[object]) -> bool:
    match parent := code.parent(batch):
        case ast.keyword(arg=None) | ast.Compare() | ast.FormattedValue() | ast.Expr():
            return True
        case ast.Subscript():
            return not isinstance(parent.ctx, ast.Del)
        case ast.Assign(targets=[ast.Name() as target]):
            return _is_kept(code, target, seen)
        case ast.Attribute() if isinstance(call := code.parent(parent), ast.Call) and call.func is parent:
            if parent.attr == "items":
                return _is_mapped(code, call, seen)
            if parent.attr == "pop":
                return bool(call.args) and isinstance(call.args[0], ast.Constant)
            return parent.attr in ("get", "keys") or (parent.attr in _KEEP_KEYS and _keeps(code, call, seen))
        case ast.Attribute():
            return parent.attr != "data"
        case ast.Call() if callees := code.callees(parent):
            given = [passed(code, parent, each) if isinstance(each, ast.FunctionDef) else None for each in callees]
            names = [name for each in given for name, value in (each or {}).items() if value is batch]
            return None not in given and all(_is_kept(code, each, seen) for each in names)
        case ast.Call():
            name = method_of(parent) or called_name(parent)
            return name in _LOOK or (name in _KEEP_KEYS and _keeps(code, parent, seen))
    return False


def _is_mapped(code: Code, items: ast.Call, seen: set[object]) -> bool:
    """As by `{key: value.to(device) for key, value in batch.items()}`."""
    loop = code.parent(items)
    if not isinstance(loop, ast.comprehension):
        return isinstance(loop, ast.For) and all(_sets_item(each) for each in loop.body)
    made = code.parent(loop)
    if not isinstance(made, ast.DictComp) or not isinstance(loop.target, ast.Tuple) or loop.ifs:
        return False
    return ast.unparse(made.key) == ast.unparse(loop.target.elts[0]) and _keeps(code, made, seen)


def _sets_item(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and all(isinstance(each, ast.Subscript) for each in statement.targets)
