"""Reads and writes attributes: of project objects, of library objects by the tables, and of unknowns."""

from __future__ import annotations

import ast

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import RANKS, Lanes
from rankwise.analysis.domain.memory import Store
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint, of_structure
from rankwise.analysis.domain.values import (
    UNBOUND,
    AbstractObject,
    Alternative,
    Argument,
    Arguments,
    Bound,
    Class,
    Const,
    External,
    Function,
    GuardedUnion,
    Module,
    Super,
    Value,
    atoms,
    instance,
    unknown,
)
from rankwise.analysis.facts import PartialState
from rankwise.analysis.interpreter import calls, modules
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import distributed, guesses, networks, wrappers
from rankwise.libraries import index, pytorch, types
from rankwise.libraries.vocabulary import Meaning, Trait

_CONTAINERS = (types.LIST, types.TUPLE, types.DICT)


def read(state: State, owner: Value, name: str, node: ast.expr) -> Value:
    if type(owner) is AbstractObject and owner.inner is None and owner.wrapper is None:
        return _of_object(state, owner, name, node)
    if type(owner) is External and owner.members is not None and name in owner.members:
        return owner.members[name]
    hidden = wrappers.check_attribute(state, owner, name, node) if state.wrappers else None
    value = _read(state, owner, name, node)
    return value if hidden is None else wrappers.part_of(hidden, value)


def _read(state: State, owner: Value, name: str, node: ast.expr) -> Value:
    if type(owner) is not GuardedUnion:
        return _of_atom(state, owner, name, node)
    _check_none(state, owner, node)
    options: list[Alternative] = []
    live = state.live
    lanes_of: dict[Value, Lanes] = {}
    for each in owner.alternatives:
        lanes_of[each.atom] = lanes_of.get(each.atom, 0) | each.lanes & live
    found = {}
    for atom, lanes in lanes_of.items():
        # Reading from None fails, so that alternative gives nothing.
        if lanes and not (isinstance(atom, Const) and atom.value is None):
            state.live = lanes
            found[atom] = _of_atom(state, atom, name, node)
    state.live = live
    for each in owner.alternatives:
        if each.atom in found and each.lanes & live:
            options += join.under(found[each.atom], each.lanes & live, each.conditions)
    return join.union(options, live)


def _check_none(state: State, owner: GuardedUnion, node: ast.expr) -> None:
    lacking = having = 0
    for each in owner.alternatives:
        if isinstance(each.atom, Const) and each.atom.value is None:
            lacking |= each.lanes
        else:
            having |= each.lanes
    if having & RANKS and lacking & ~having & state.live & RANKS and isinstance(node, ast.Attribute):
        name = state.source.segment(node.value)
        state.facts.partial_state.append(PartialState(state.site(node.value), name, having & RANKS, "none"))


def present(state: State, value: Value, name: str, node: ast.expr) -> Value:
    """A variable's value on this path. Records it if some of the ranks here have never set it."""
    if type(value) is not GuardedUnion:
        return value
    here = state.narrow(value)
    if not any(each.atom is UNBOUND for each in value.alternatives):
        return here
    having = 0
    for each in value.alternatives:
        having |= 0 if each.atom is UNBOUND else each.lanes
    if having & RANKS and state.live & RANKS & ~having and UNBOUND in atoms(here, state.live):
        state.facts.partial_state.append(PartialState(state.site(node), name, having & RANKS, "unset"))
    kept = [each for each in here.alternatives if each.atom is not UNBOUND] if isinstance(here, GuardedUnion) else []
    return join.union(kept, 0) if kept else unknown(DOUBT) if here is UNBOUND else here


def _of_atom(state: State, owner: Value, name: str, node: ast.expr) -> Value:
    if isinstance(owner, AbstractObject):
        return _of_object(state, owner, name, node)
    if isinstance(owner, External):
        known = index.attribute(index.canonical(owner.name), name)
        if known is None:
            return of_external(owner, name)
        return distributed.value_of(state, known, node) if isinstance(known, Meaning) else instance(known)
    if isinstance(owner, Module):
        value = modules.member(state, owner, name) or modules.submodule(state, owner, name)
        return present(state, value, name, node) if value is not None else guesses.named(state, name, node)
    if isinstance(owner, Class):
        member = find(owner, name)
        if isinstance(member, Function) and member.binding == "classmethod":
            return Bound(member, owner)
        if member is None and owner.base:
            return _inherited(owner, name)
        return state.narrow(member) if member is not None else AbstractObject()
    if isinstance(owner, Super):
        return _of_super(state, owner, name, node)
    if isinstance(owner, Const):
        return External(f"builtins.str.{name}", owner)
    return AbstractObject()


def of_external(owner: External, name: str) -> External:
    if owner.members is None:
        owner.members = {}
    if name not in owner.members:
        owner.members[name] = External(f"{owner.name}.{name}")
    return owner.members[name]


def _inherited(cls: Class, name: str) -> Value:
    """`Subclass.from_pretrained`, which gives an instance of the subclass's library type."""
    found = index.function(f"{cls.base}.{name}")
    return External(found[0], None, found[1]) if found else AbstractObject()


def find(cls: Class, name: str, after: Class | None = None) -> Value | None:
    lineage = cls.lineage[cls.lineage.index(after) + 1 :] if after in cls.lineage and after else cls.lineage
    for each in lineage:
        if name in each.unloaded and each.load is not None:
            each.load(name)
        if name in each.store.values:
            return each.store.values[name]
    return None


def _of_super(state: State, owner: Super, name: str, node: ast.expr) -> Value:
    receiver = owner.receiver
    cls = receiver.cls if isinstance(receiver, AbstractObject) and receiver.cls else owner.owner
    member = find(cls, name, after=owner.owner)
    if member is not None:
        return _bound(state, member, receiver, node)
    found = index.function(cls.base) if name == "__init__" and cls.base else index.method(cls.type, name)
    return External(found[0], receiver, found[1]) if found else AbstractObject()


def _bound(state: State, member: Value, receiver: Value, node: ast.expr) -> Value:
    if isinstance(member, GuardedUnion):
        return join.mapped(state.narrow(member), state.live, lambda atom: _bound(state, atom, receiver, node))
    if not isinstance(member, Function):
        return member
    if member.binding == "property":
        return calls.follow(state, member, Arguments([Argument(receiver)]), node)
    if member.binding == "classmethod" and isinstance(receiver, AbstractObject) and receiver.cls is not None:
        return Bound(member, receiver.cls)
    return member if member.binding == "staticmethod" else Bound(member, receiver)


def _of_object(state: State, owner: AbstractObject, name: str, node: ast.expr) -> Value:
    if owner.type in _CONTAINERS:
        return External(f"builtins.list.{name}", owner)
    stored = owner.store.values.get(name) if owner.store is not None else None
    member = find(owner.cls, name) if owner.cls is not None else None
    if stored is not None:
        if type(stored) is not GuardedUnion:
            return stored
        if member is None and owner.cls is not None and not owner.cls.is_open and not owner.is_dynamic:
            return present(
                state, stored, f"self.{name}" if owner is state.scope.store.values.get("self") else name, node
            )
        fallback = member or _child(state, owner, name, node)
        return join.mapped(state.narrow(stored), state.live, lambda atom: fallback if atom is UNBOUND else atom)
    if member is not None:
        return _bound(state, member, owner, node)
    if owner.inner is not None and (through := wrappers.through_wrapper(state, owner, name, node)) is not None:
        return through
    known = index.attribute(owner.type, name) if owner.type else None
    if isinstance(known, Meaning):
        return distributed.value_of(state, known, node, is_guess=not owner.certain and owner.type != types.ACCELERATOR)
    found = index.method(owner.type, name)
    if found is not None:
        return External(found[0], owner, found[1])
    child = _child(state, owner, name, node)
    if known is not None and isinstance(child, AbstractObject):
        child.type = known
    return child


def _child(state: State, owner: AbstractObject, name: str, node: ast.AST) -> Value:
    """An unknown attribute, the same one each time."""
    if owner.derived is None:
        owner.derived = {}
    child = owner.derived.get(name)
    if child is None:
        child = owner.derived[name] = guesses.named(state, name, node)
        if isinstance(child, AbstractObject):
            child.parent = owner
            if owner.traits and owner.traits & Trait.RAGGED and name in pytorch.KEEP_LENGTH:
                child.traits = Trait.RAGGED
            if owner.taint is not CLEAN and owner.cls is None:
                child.taint = child.taint | taint_through(owner, name)
    return child


def taint_through(owner: AbstractObject, name: str) -> Taint:
    """What an attribute or a method's result keeps of its owner's marks."""
    taint = owner.taint
    if taint is CLEAN:
        return taint
    if name in pytorch.SIZES and taint.local and owner.traits & Trait.UNEVEN_ROWS:
        return Taint(local=taint.local, doubt=taint.doubt)
    if name in pytorch.STRUCTURE:
        return of_structure(taint)
    if taint.samples and name in pytorch.REDUCTIONS:
        taint = taint._replace(samples=None)
    if taint.forwards and name in ("detach", "item", "data", "tolist", "numpy"):
        taint = taint._replace(forwards=())
    return taint._replace(weights=()) if taint.weights else taint


def peek(state: State, owner: Value, name: str) -> Value | None:
    if isinstance(owner, External):
        return of_external(owner, name)
    if isinstance(owner, Module):
        return modules.member(state, owner, name)
    return owner.store.values.get(name) if isinstance(owner, AbstractObject) and owner.store is not None else None


def write(state: State, owner: Value, name: str, value: Value, node: ast.expr) -> None:
    for atom in dict.fromkeys(atoms(owner, state.live)):
        if isinstance(atom, AbstractObject):
            networks.notice_assignment(state, atom, name, value, node)
            if atom.store is None:
                atom.store = Store()
            if atom.cls is None and name not in atom.store.values and atom.inner is None:
                # On the paths that do not come this way, it keeps the value that it came with.
                atom.store.values[name] = _child(state, atom, name, node)
            store = atom.store
        elif isinstance(atom, Module):
            modules.member(state, atom, name)
            store = atom.scope.store
        elif isinstance(atom, Class):
            store = atom.store
        else:
            continue
        if store.born < state.frame.born:
            state.memory.writes += 1
        state.memory.write(store, name, value)
