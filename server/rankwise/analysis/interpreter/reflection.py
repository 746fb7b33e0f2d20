"""`isinstance`, `hasattr`, `getattr`, `setattr`, `type` and `super`."""

from __future__ import annotations

import ast
from functools import partial

from rankwise.analysis.domain import join
from rankwise.analysis.domain.taint import CLEAN, DOUBT
from rankwise.analysis.domain.unions import atoms, class_of, items_of, objects, taint_of
from rankwise.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    UNBOUND,
    AbstractObject,
    Class,
    Const,
    External,
    GuardedUnion,
    Instance,
    Predicate,
    Super,
    Value,
    Wrapper,
    unknown,
)
from rankwise.analysis.interpreter import assignments, attributes, comparisons, decisions, definitions
from rankwise.analysis.interpreter.state import State


def is_instance(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    if len(values) != 2:
        return None
    classes = items_of(values[1]) or (values[1],)
    if _is_asserted(state, node) and all(type(cls) is Class for cls in classes) and isinstance(node, ast.Call):
        known = [definitions.of_class(state, values[0], cls) for cls in classes if type(cls) is Class]
        if known[0] is not values[0] and isinstance(node.args[0], ast.Name | ast.Attribute):
            assignments.assign(state, node.args[0], state.any_one(known))

    def test(atom: Value) -> Value:
        is_none_of: Value = TRUE
        for cls in classes:
            answer = join.mapped(state.narrow(cls), state.live, partial(_is_a, state, atom))
            is_not = join.mapped(answer, state.live, partial(decisions.negation, state))
            is_none_of = join.paired(is_none_of, is_not, state.live, partial(decisions.conjunction, state))
        return join.mapped(is_none_of, state.live, partial(decisions.negation, state))

    return join.mapped(values[0], state.live, test)


def _is_asserted(state: State, test: ast.expr) -> bool:
    match state.statement:
        case ast.Assert(test=asserted) | ast.If(test=ast.UnaryOp(op=ast.Not(), operand=asserted), body=[ast.Raise()]):
            return asserted is test
    return False


def _is_a(state: State, atom: Value, cls: Value) -> Value:
    if (known := state.models.is_instance(state, atom, cls)) is not None:
        return known
    if type(cls) is Class and type(atom) is Instance and (cls in atom.cls.lineage or not atom.is_dynamic):
        return TRUE if cls in atom.cls.lineage else FALSE
    if type(cls) is Class and type(atom) is Const:
        return FALSE
    if type(cls) is External and cls.name.startswith("builtins."):
        wanted = cls.name.removeprefix("builtins.")
        if type(atom) is Const:
            return TRUE if wanted in (base.__name__ for base in type(atom.value).__mro__) else FALSE
        if type(atom) is Wrapper or (type(atom) is Instance and not atom.cls.is_open):
            return TRUE if wanted == "object" else FALSE
    return _open(state, atom, cls.name if type(cls) is External else cls)


def _open(state: State, atom: Value, question: object) -> Value:
    """An answer that is not known, and the same each time. It has nothing to do with whose numbers the object holds."""
    taint = DOUBT if atom.taint.doubt else CLEAN
    if not isinstance(atom, AbstractObject):
        return unknown(taint)
    holds = atom.remembered(("is", question), lambda: state.facts.diagrams.either_way(taint))
    state.models.asked(atom, question, holds)
    return Predicate(holds, taint)


def _is_callable(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    if len(values) != 1:
        return None
    return join.mapped(values[0], state.live, lambda atom: FALSE if type(atom) is Const else _open(state, atom, name))


def _type(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    if len(values) != 1:
        return None
    return join.mapped(values[0], state.live, lambda atom: class_of(atom) or comparisons.ClassOf(atom))


def _has_attribute(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    wanted = values[1].value if len(values) == 2 and isinstance(values[1], Const) else None
    return (
        join.mapped(values[0], state.live, lambda atom: _has(state, atom, wanted)) if isinstance(wanted, str) else None
    )


def _has(state: State, atom: Value, name: str) -> Value:
    if isinstance(atom, Const):
        return TRUE if hasattr(atom.value, name) else FALSE
    if not isinstance(atom, AbstractObject):
        return AbstractObject()
    stored = atom.own_store().values.get(name) if type(atom) is Instance else None
    if isinstance(stored, GuardedUnion) and UNBOUND in atoms(stored):
        return join.mapped(state.narrow(stored), state.live, lambda each: FALSE if each is UNBOUND else TRUE)
    if type(atom) is Instance and attributes.find(atom.cls, name) is not None:
        return TRUE
    known = state.models.has_attribute(atom, name)
    return _open(state, atom, name) if known is None else TRUE if known else FALSE


def _get_attribute(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    wanted = values[1].value if len(values) > 1 and isinstance(values[1], Const) else None
    if not isinstance(wanted, str):
        return unknown(taint_of(values[0])) if values else None
    if len(values) == 2:
        return attributes.read(state, values[0], wanted, node)
    is_own_default = isinstance(node, ast.Call) and ast.dump(node.args[0]) == ast.dump(node.args[-1])

    def get(atom: Value) -> Value:
        has = _has(state, atom, wanted)
        if has is FALSE or (wanted == "module" and has is not TRUE):
            return atom if is_own_default else values[2]
        if isinstance(has, GuardedUnion):
            return unknown(DOUBT)
        return attributes.read(state, atom, wanted, ast.copy_location(ast.Constant(None), node))

    return join.mapped(values[0], state.live, get)


def set_attribute(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    if len(values) == 3 and isinstance(values[1], Const) and isinstance(values[1].value, str):
        attributes.write(state, values[0], values[1].value, values[2], node)
    elif values:
        for obj in objects(values[0]):
            attributes.write_any(state, obj)
            obj.update(state.memory, holds=join.held((*obj.holds, *values[2:])))
    return NONE


def _vars(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    return attributes.read(state, values[0], "__dict__", node) if values else None


def _super(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    function = state.frame.function
    if function is None or function.owner is None or not function.node.args.args:
        return None
    receiver = state.frame.scope.store.values.get(function.node.args.args[0].arg)
    return Super(function.owner, receiver) if receiver is not None else None


BUILTINS = {
    "isinstance": is_instance,
    "callable": _is_callable,
    "hasattr": _has_attribute,
    "getattr": _get_attribute,
    "setattr": set_attribute,
    "__setattr__": set_attribute,
    "vars": _vars,
    "super": _super,
    "type": _type,
}
