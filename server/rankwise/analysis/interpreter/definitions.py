"""`def`, `class`, decorators and annotations."""

from __future__ import annotations

import ast
import copy
from functools import partial

from rankwise.analysis.domain import join
from rankwise.analysis.domain.unions import atoms
from rankwise.analysis.domain.values import (
    NONE,
    AbstractObject,
    Argument,
    Arguments,
    Bound,
    Class,
    External,
    Function,
    Instance,
    Parameter,
    Partial,
    Scope,
    Value,
)
from rankwise.analysis.interpreter import assignments, calls, expressions, modules, statements, syntax
from rankwise.analysis.interpreter.state import State

_BINDINGS = {
    **dict.fromkeys(("property", "cached_property"), "property"),
    "staticmethod": "staticmethod",
    "classmethod": "classmethod",
}
_TRANSPARENT = frozenset({"wraps", "abstractmethod", "override", "dataclass", "cache", "lru_cache"})
_CLOSED_BASES = frozenset({"object", "ABC", "Generic", "Protocol"})


def define_function(state: State, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    function = Function(node, _enclosing(state.scope))
    value: Value = function
    for decorator in reversed(node.decorator_list):
        name = syntax.last_name(decorator.func if isinstance(decorator, ast.Call) else decorator)
        if name == "setter" and isinstance(getter := state.scope.store.values.get(node.name), Function):
            getter.setter = function
            if state.scope.module.is_entry:
                state.definitions[node] = function
        if name in ("setter", "deleter", "overload"):
            return
        if name in _BINDINGS:
            if isinstance(value, Function):
                value.binding = _BINDINGS[name]
        elif name not in _TRANSPARENT:
            value = _decorate(state, decorator, name, value)
    if state.scope.module.is_entry:
        state.definitions[node] = value if isinstance(value, Function) and value.node is node else function
    assignments.bind(state, node.name, value)


def _enclosing(scope: Scope) -> Scope:
    """A method does not see the names of its class."""
    return scope.parent if scope.parent is not None and "__qualname__" in scope.store.values else scope


def _decorate(state: State, node: ast.expr, name: str, value: Value) -> Value:
    decorator = expressions.evaluate(state, node)
    when, result = state.when, value
    found = atoms(decorator, when.lanes)
    if any(isinstance(atom, Function | Bound | Partial) or _has_entry(state, atom) for atom in found):
        result = calls.call(state, decorator, Arguments([Argument(value)]), node)
    elif isinstance(value, Function):
        state.models.decorated(state, value, decorator, name)
    state.when = when
    found = atoms(result, when.lanes)
    if all(isinstance(atom, Function) for atom in found):
        return result
    return next((atom for atom in found if isinstance(atom, Function | Class)), value)


def _has_entry(state: State, callee: Value) -> bool:
    return isinstance(callee, External) and (callee.spec is not None or state.models.has_entry(callee.name))


def restricted(function: Function, condition: Value) -> Function:
    limited = copy.copy(function)
    limited.only_on = condition
    return limited


def define_class(state: State, node: ast.ClassDef) -> None:
    cls = Class(node, _enclosing(state.scope), state.memory.store())
    lineage = [cls]
    for base_node in node.bases:
        base_node = base_node.value if isinstance(base_node, ast.Subscript) else base_node
        base = next(iter(atoms(expressions.evaluate(state, base_node))), None)
        if isinstance(base, External) and not state.models.type_of_class(base.name):
            base = modules.installed_class(state, base.name) or base
        if isinstance(base, Class):
            lineage += base.lineage
            cls.type, cls.base = cls.type or base.type, cls.base or base.base
            cls.is_open = cls.is_open or base.is_open
        elif syntax.last_name(base_node) not in _CLOSED_BASES:
            found = state.models.type_of_class(base.name) if isinstance(base, External) else ""
            if found and not cls.type and isinstance(base, External):
                cls.type, cls.base = found, base.name
            cls.is_open = cls.is_open or not state.models.is_closed(found)
    # A class that several bases share comes after all of them.
    cls.lineage = list(reversed(dict.fromkeys(reversed(lineage))))
    cls.store.values["__qualname__"] = AbstractObject()
    body = Scope(cls.store, cls.scope, state.scope.module)
    if not body.module.is_entry and cls.scope.parent is None:
        cls.unloaded, cls.load = set(syntax.binders(node)), partial(_load_member, state, cls, body)
    else:
        outer, when, guard = state.scope, state.when, state.guard
        state.scope = body
        statements.block(state, node.body)
        state.scope, state.when, state.guard = outer, when, guard
        _adopt(state, cls, node.body)
    if body.module.is_entry:
        state.definitions[node] = cls
        for decorator in node.decorator_list:
            if isinstance(decorator, ast.Call) and _has_entry(state, expressions.peek(state, decorator.func) or NONE):
                expressions.evaluate(state, decorator)
    assignments.bind(state, node.name, cls)


def _load_member(state: State, cls: Class, body: Scope, name: str) -> None:
    cls.unloaded.discard(name)
    binders = syntax.binders(cls.node)[name]
    match binders:
        case [ast.FunctionDef(decorator_list=[]) as method]:
            cls.store.values[name] = Function(method, cls.scope)
        case _:
            for other in (each for statement in binders for each in syntax.read_when_bound(statement)):
                if other in cls.unloaded:
                    _load_member(state, cls, body, other)
            modules.run_as_imported(state, body, binders)
    _adopt(state, cls, binders)


def _adopt(state: State, cls: Class, body: list[ast.stmt]) -> None:
    for statement in body:
        for member in (state.definitions.get(statement), cls.store.values.get(getattr(statement, "name", None))):
            if isinstance(member, Function):
                member.owner = member.owner or cls


def annotated(state: State, value: Value, annotation: ast.expr | None) -> Value:
    """Gives an unknown value the type that its annotation names."""
    if annotation is None or not isinstance(value, AbstractObject) or not _is_unknown(value):
        return value
    named = _named_type(state, annotation)
    is_exact = isinstance(annotation, ast.Name | ast.Attribute)
    if isinstance(named, External):
        return state.models.annotated(state, value, state.models.type_of_class(named.name), is_exact)
    if isinstance(named, Class) and type(value) is Parameter:
        known = of_class(state, value, named)
        return known if is_exact else state.any_one([known, NONE])
    if isinstance(named, Class) and not value.type:
        value.type = named.type
    return value


def _is_unknown(value: Value) -> bool:
    return join.is_plain(value) or type(value) is Parameter


def of_class(state: State, value: Value, cls: Class) -> Value:
    """An unknown that is known to be of a project's class. Its methods can be followed; its attributes are unknown."""
    if not _is_unknown(value):
        return value
    obj = Instance(cls, state.memory.store())
    obj.is_dynamic, obj.taint = True, value.taint
    return obj


def _named_type(state: State, node: ast.expr) -> Value | None:
    match node:
        case ast.Constant(value=str(text)) if (name := text.removesuffix(" | None")).isidentifier():
            return _named_type(state, ast.Name(name, ast.Load()))
        case ast.BinOp(left=inner, right=ast.Constant(value=None)):
            return _named_type(state, inner)
        case ast.Subscript(value=outer, slice=inner) if syntax.last_name(outer) == "Optional":
            return _named_type(state, inner)
        case ast.Name() | ast.Attribute() if syntax.last_name(node)[:1].isupper():
            return expressions.peek(state, node)
    return None
