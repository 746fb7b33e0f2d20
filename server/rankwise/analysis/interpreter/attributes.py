"""Reads and writes attributes. Those that the project does not define are left to the models."""

from __future__ import annotations

import ast

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import EVERY, RANKS
from rankwise.analysis.domain.taint import DOUBT
from rankwise.analysis.domain.unions import alternatives, atoms, class_of, is_none, objects, ranks_having, where
from rankwise.analysis.domain.values import (
    UNBOUND,
    AbstractObject,
    Alternative,
    Argument,
    Arguments,
    Bound,
    Class,
    Const,
    Dictionary,
    External,
    Function,
    GuardedUnion,
    Instance,
    Module,
    Series,
    Super,
    Value,
    Wrapper,
    unknown,
)
from rankwise.analysis.facts import PartialState
from rankwise.analysis.interpreter import calls, modules, parameters
from rankwise.analysis.interpreter.state import State


def read(state: State, owner: Value, name: str, node: ast.expr) -> Value:
    if type(owner) is External and owner.members is not None and name in owner.members:
        return owner.members[name]
    value = _of_union(state, owner, name, node) if type(owner) is GuardedUnion else _of_atom(state, owner, name, node)
    return state.models.attribute_read(state, owner, name, node, value)


def _of_union(state: State, owner: GuardedUnion, name: str, node: ast.expr) -> Value:
    having = ranks_having(owner, lambda atom: not is_none(atom))
    if having and state.live & RANKS & ~having and isinstance(node, ast.Attribute):
        state.facts.partial_state.append(PartialState(state.site(node.value), ast.unparse(node.value), having, "none"))
    path = state.when
    options: list[Alternative] = []
    for when, atom in owner.alternatives:
        # Reading from None fails, so that alternative gives nothing.
        if not is_none(atom) and when.lanes_with(path):
            state.when = path & when if isinstance(atom, Instance | Wrapper) else path.on(when.lanes)
            options += join.under(_of_atom(state, atom, name, node), when)
    state.resume(path, state.guard)
    return join.union(options)


def present(state: State, value: Value, name: str, node: ast.expr) -> Value:
    """A variable's value on this path. Records it if some of the ranks here have never set it."""
    if type(value) is not GuardedUnion:
        return value
    here = state.narrow(value)
    if UNBOUND not in atoms(here, EVERY):
        return here
    having = where(value, lambda atom: atom is not UNBOUND).lanes & RANKS
    if having and state.live & RANKS & ~having:
        state.facts.partial_state.append(PartialState(state.site(node), name, having, "unset"))
    kept = [each for each in alternatives(here) if each.atom is not UNBOUND]
    return join.union(kept) if kept else unknown(DOUBT)


def _of_atom(state: State, owner: Value, name: str, node: ast.expr) -> Value:
    if isinstance(owner, AbstractObject):
        return _of_object(state, owner, name, node)
    if isinstance(owner, External):
        return state.models.attribute(state, owner, name, node) or of_external(owner, name)
    if isinstance(owner, Module):
        value = modules.member(state, owner, name) or modules.submodule(state, owner, name)
        return present(state, value, name, node) if value is not None else state.models.unseen(state, name, node)
    if isinstance(owner, Class):
        member = find(owner, name)
        if isinstance(member, Function) and member.binding == "classmethod":
            return Bound(member, owner)
        if member is not None and parameters.is_switch(owner, name, member):
            return state.constants.remembered((owner, name), AbstractObject)
        return state.narrow(member) if member is not None else state.models.inherited(owner, name, None)
    if isinstance(owner, Super):
        cls = class_of(owner.receiver) or owner.owner
        member = find(cls, name, after=owner.owner)
        return (
            _bound(state, member, owner.receiver, node) if member else state.models.inherited(cls, name, owner.receiver)
        )
    if isinstance(owner, Const):
        return External(f"builtins.str.{name}", owner)
    return AbstractObject()


def of_external(owner: External, name: str) -> External:
    if owner.members is None:
        owner.members = {}
    if name not in owner.members:
        owner.members[name] = External(f"{owner.name}.{name}")
    return owner.members[name]


def find(cls: Class, name: str, after: Class | None = None) -> Value | None:
    """A member of a class or of its bases in the project."""
    lineage = cls.lineage[cls.lineage.index(after) + 1 :] if after in cls.lineage and after else cls.lineage
    for each in lineage:
        if name in each.unloaded and each.load is not None:
            each.load(name)
        member: Value | None = each.store.values.get(name)
        if member is not None:
            return member
    return None


def _bound(state: State, member: Value, receiver: Value, node: ast.expr) -> Value:
    if isinstance(member, GuardedUnion):
        return join.mapped(state.narrow(member), state.live, lambda atom: _bound(state, atom, receiver, node))
    if not isinstance(member, Function):
        return member
    if member.binding == "property":
        return calls.follow(state, member, Arguments([Argument(receiver)]), node)
    if member.binding == "classmethod" and type(receiver) is Instance:
        return Bound(member, receiver.cls)
    return member if member.binding == "staticmethod" else Bound(member, receiver)


def _of_object(state: State, owner: AbstractObject, name: str, node: ast.expr) -> Value:
    if type(owner) in (Series, Dictionary):
        return External(f"builtins.list.{name}", owner)
    stored: Value | None = owner.store.values.get(name) if owner.store is not None else None
    if stored is not None and type(stored) is not GuardedUnion:
        return stored
    cls = class_of(owner)
    member = find(cls, name) if cls is not None else None
    if (
        cls
        and member
        and ((owner.is_dynamic and type(member) in (Const, AbstractObject)) or parameters.is_switch(cls, name, member))
    ):
        member = None  # A default, which unseen code may have replaced.
    if stored is not None:
        if member is None and cls is not None and not cls.is_open and not owner.is_dynamic:
            is_self = owner is state.scope.store.values.get("self")
            return present(state, stored, f"self.{name}" if is_self else name, node)
        fallback = member or state.models.part(state, owner, name, node, is_item=False)
        return join.mapped(state.narrow(stored), state.live, lambda atom: fallback if atom is UNBOUND else atom)
    if member is not None:
        return _bound(state, member, owner, node)
    known = state.models.attribute(state, owner, name, node)
    if known is None and cls is not None and owner.taint.ranked and cls.defines("__getattr__"):
        return owner.remembered(name, lambda: unknown(DOUBT))  # It may hand out the rank that it was made with.
    return known or state.narrow(state.models.part(state, owner, name, node, is_item=False))


def peek(state: State, owner: Value, name: str) -> Value | None:
    if isinstance(owner, External):
        return of_external(owner, name)
    if isinstance(owner, Module):
        return modules.member(state, owner, name)
    return owner.store.values.get(name) if isinstance(owner, AbstractObject) and owner.store is not None else None


def write(state: State, owner: Value, name: str, value: Value, node: ast.expr) -> None:
    for atom in atoms(owner, state.live):
        if isinstance(atom, AbstractObject):
            state.models.attribute_set(state, atom, name, value, node)
            if type(atom) is Instance and type(member := find(atom.cls, name)) is Function and member.setter:
                member.setter.owner = member.owner
                calls.follow(state, member.setter, Arguments([Argument(atom), Argument(value)]), node)
            store = atom.own_store()
            if name not in store.values and (atom.is_dynamic or type(atom) not in (Instance, Wrapper)):
                # On the paths that do not come this way, it keeps the value that it came with.
                store.values[name] = state.models.part(state, atom, name, node, is_item=False)
            elif name not in store.values and type(atom) is Instance and type(default := find(atom.cls, name)) is Const:
                store.values[name] = default
        elif isinstance(atom, Module):
            modules.member(state, atom, name)
            store = atom.scope.store
        elif isinstance(atom, Class):
            store = atom.store
        else:
            continue
        state.memory.write(store, name, value)


def write_all(state: State, owner: Value, arguments: Arguments, node: ast.AST) -> None:
    """Sets the attributes that keywords and dictionaries name, as `vars(owner).update` does."""
    named: dict[object, Value] = {}
    for given in (*(each.value for each in arguments.positional), arguments.spread):
        named |= given.store.values if type(given) is Dictionary else {}
        if given is not None and not (type(given) is Dictionary and given.is_exact):
            for obj in objects(owner):
                write_any(state, obj)
    named |= {name: each.value for name, each in arguments.keywords.items()}
    for name, value in named.items():
        if isinstance(node, ast.expr) and UNBOUND not in atoms(value):
            write(state, owner, str(name), value, node)


def write_any(state: State, obj: AbstractObject, names: set[str] | None = None) -> None:
    """Attributes are set out of sight, as when the command line overrides settings: these, or any."""
    if names is None or names:
        obj.update(state.memory, is_dynamic=True)
    for name, value in list(obj.store.values.items()) if obj.store else ():
        if type(value) is Const and not value.taint.ranked and (names is None or name in names):
            state.memory.write(obj.own_store(), name, AbstractObject())
