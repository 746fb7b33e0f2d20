"""Reads and writes attributes: of project objects, of library objects by the tables, and of unknowns."""

from __future__ import annotations

import ast

from rankwise.analysis import calls, guesses, job, mixing, models, modules, wrappers
from rankwise.analysis import marks as marking
from rankwise.analysis.facts import PartialState
from rankwise.analysis.lanes import RANKS, Lanes
from rankwise.analysis.memory import Store
from rankwise.analysis.run import Run
from rankwise.analysis.values import (
    UNBOUND,
    Alternative,
    Argument,
    Arguments,
    Bound,
    Class,
    Const,
    External,
    Function,
    Mixed,
    Module,
    Super,
    Thing,
    Value,
    atoms,
    instance,
    unknown,
)
from rankwise.libraries import index, pytorch, types
from rankwise.libraries.vocabulary import Meaning, Trait

_CONTAINERS = (types.LIST, types.TUPLE, types.DICT)


def read(run: Run, owner: Value, name: str, node: ast.expr) -> Value:
    if type(owner) is Thing and owner.inner is None and owner.wrapper is None:
        return _of_thing(run, owner, name, node)
    if type(owner) is External and owner.members is not None and name in owner.members:
        return owner.members[name]
    hidden = wrappers.check_attribute(run, owner, name, node) if run.wrappers else None
    value = _read(run, owner, name, node)
    return value if hidden is None else wrappers.part_of(hidden, value)


def _read(run: Run, owner: Value, name: str, node: ast.expr) -> Value:
    if type(owner) is not Mixed:
        return _of_atom(run, owner, name, node)
    _check_none(run, owner, node)
    options: list[Alternative] = []
    live = run.live
    lanes_of: dict[Value, Lanes] = {}
    for each in owner.alternatives:
        lanes_of[each.atom] = lanes_of.get(each.atom, 0) | each.lanes & live
    found = {}
    for atom, lanes in lanes_of.items():
        # Reading from None fails, so that alternative gives nothing.
        if lanes and not (isinstance(atom, Const) and atom.value is None):
            run.live = lanes
            found[atom] = _of_atom(run, atom, name, node)
    run.live = live
    for each in owner.alternatives:
        if each.atom in found and each.lanes & live:
            options += mixing.under(found[each.atom], each.lanes & live, each.conditions)
    return mixing.mix(options, live)


def _check_none(run: Run, owner: Mixed, node: ast.expr) -> None:
    lacking = having = 0
    for each in owner.alternatives:
        if isinstance(each.atom, Const) and each.atom.value is None:
            lacking |= each.lanes
        else:
            having |= each.lanes
    if having & RANKS and lacking & ~having & run.live & RANKS and isinstance(node, ast.Attribute):
        name = run.source.segment(node.value)
        run.facts.partial_state.append(PartialState(run.site(node.value), name, having & RANKS, "none"))


def present(run: Run, value: Value, name: str, node: ast.expr) -> Value:
    """A variable's value on this path. Records it if some of the ranks here have never set it."""
    if type(value) is not Mixed:
        return value
    here = run.narrow(value)
    if not any(each.atom is UNBOUND for each in value.alternatives):
        return here
    having = 0
    for each in value.alternatives:
        having |= 0 if each.atom is UNBOUND else each.lanes
    if having & RANKS and run.live & RANKS & ~having and UNBOUND in atoms(here, run.live):
        run.facts.partial_state.append(PartialState(run.site(node), name, having & RANKS, "unset"))
    kept = [each for each in here.alternatives if each.atom is not UNBOUND] if isinstance(here, Mixed) else []
    return mixing.mix(kept, 0) if kept else unknown(marking.DOUBT) if here is UNBOUND else here


def _of_atom(run: Run, owner: Value, name: str, node: ast.expr) -> Value:
    if isinstance(owner, Thing):
        return _of_thing(run, owner, name, node)
    if isinstance(owner, External):
        known = index.attribute(index.canonical(owner.name), name)
        if known is None:
            return of_external(owner, name)
        return job.value_of(run, known, node) if isinstance(known, Meaning) else instance(known)
    if isinstance(owner, Module):
        value = modules.member(run, owner, name) or modules.submodule(run, owner, name)
        return present(run, value, name, node) if value is not None else guesses.named(run, name, node)
    if isinstance(owner, Class):
        member = find(owner, name)
        if isinstance(member, Function) and member.binding == "classmethod":
            return Bound(member, owner)
        if member is None and owner.base:
            return _inherited(owner, name)
        return run.narrow(member) if member is not None else Thing()
    if isinstance(owner, Super):
        return _of_super(run, owner, name, node)
    if isinstance(owner, Const):
        return External(f"builtins.str.{name}", owner)
    return Thing()


def of_external(owner: External, name: str) -> External:
    if owner.members is None:
        owner.members = {}
    if name not in owner.members:
        owner.members[name] = External(f"{owner.name}.{name}")
    return owner.members[name]


def _inherited(cls: Class, name: str) -> Value:
    """`Subclass.from_pretrained`, which gives an instance of the subclass's library type."""
    found = index.function(f"{cls.base}.{name}")
    return External(found[0], None, found[1]) if found else Thing()


def find(cls: Class, name: str, after: Class | None = None) -> Value | None:
    lineage = cls.lineage[cls.lineage.index(after) + 1 :] if after in cls.lineage and after else cls.lineage
    for each in lineage:
        if name in each.unloaded and each.load is not None:
            each.load(name)
        if name in each.store.values:
            return each.store.values[name]
    return None


def _of_super(run: Run, owner: Super, name: str, node: ast.expr) -> Value:
    receiver = owner.receiver
    cls = receiver.cls if isinstance(receiver, Thing) and receiver.cls else owner.owner
    member = find(cls, name, after=owner.owner)
    if member is not None:
        return _bound(run, member, receiver, node)
    found = index.function(cls.base) if name == "__init__" and cls.base else index.method(cls.type, name)
    return External(found[0], receiver, found[1]) if found else Thing()


def _bound(run: Run, member: Value, receiver: Value, node: ast.expr) -> Value:
    if isinstance(member, Mixed):
        return mixing.mapped(run.narrow(member), run.live, lambda atom: _bound(run, atom, receiver, node))
    if not isinstance(member, Function):
        return member
    if member.binding == "property":
        return calls.follow(run, member, Arguments([Argument(receiver)]), node)
    if member.binding == "classmethod" and isinstance(receiver, Thing) and receiver.cls is not None:
        return Bound(member, receiver.cls)
    return member if member.binding == "staticmethod" else Bound(member, receiver)


def _of_thing(run: Run, owner: Thing, name: str, node: ast.expr) -> Value:
    if owner.type in _CONTAINERS:
        return External(f"builtins.list.{name}", owner)
    stored = owner.store.values.get(name) if owner.store is not None else None
    member = find(owner.cls, name) if owner.cls is not None else None
    if stored is not None:
        if type(stored) is not Mixed:
            return stored
        if member is None and owner.cls is not None and not owner.cls.is_open and not owner.is_dynamic:
            return present(run, stored, f"self.{name}" if owner is run.scope.store.values.get("self") else name, node)
        fallback = member or _child(run, owner, name, node)
        return mixing.mapped(run.narrow(stored), run.live, lambda atom: fallback if atom is UNBOUND else atom)
    if member is not None:
        return _bound(run, member, owner, node)
    if owner.inner is not None and (through := wrappers.through_wrapper(run, owner, name, node)) is not None:
        return through
    known = index.attribute(owner.type, name) if owner.type else None
    if isinstance(known, Meaning):
        return job.value_of(run, known, node, is_guess=not owner.certain and owner.type != types.ACCELERATOR)
    found = index.method(owner.type, name)
    if found is not None:
        return External(found[0], owner, found[1])
    child = _child(run, owner, name, node)
    if known is not None and isinstance(child, Thing):
        child.type = known
    return child


def _child(run: Run, owner: Thing, name: str, node: ast.AST) -> Value:
    """An unknown attribute, the same one each time."""
    if owner.derived is None:
        owner.derived = {}
    child = owner.derived.get(name)
    if child is None:
        child = owner.derived[name] = guesses.named(run, name, node)
        if isinstance(child, Thing):
            child.parent = owner
            if owner.traits and owner.traits & Trait.RAGGED and name in pytorch.KEEP_LENGTH:
                child.traits = Trait.RAGGED
            if owner.marks is not marking.NONE and owner.cls is None:
                child.marks = marking.combined(child.marks, marks_through(owner, name))
    return child


def marks_through(owner: Thing, name: str) -> marking.Marks:
    """What an attribute or a method's result keeps of its owner's marks."""
    marks = owner.marks
    if marks is marking.NONE:
        return marks
    if name in pytorch.SIZES and marks.local and owner.traits & Trait.UNEVEN_ROWS:
        return marking.Marks(local=marks.local, doubt=marks.doubt)
    if name in pytorch.STRUCTURE:
        return marking.of_structure(marks)
    if marks.samples and name in pytorch.REDUCTIONS:
        marks = marks._replace(samples=None)
    if marks.forwards and name in ("detach", "item", "data", "tolist", "numpy"):
        marks = marks._replace(forwards=())
    return marks._replace(weights=()) if marks.weights else marks


def peek(run: Run, owner: Value, name: str) -> Value | None:
    if isinstance(owner, External):
        return of_external(owner, name)
    if isinstance(owner, Module):
        return modules.member(run, owner, name)
    return owner.store.values.get(name) if isinstance(owner, Thing) and owner.store is not None else None


def write(run: Run, owner: Value, name: str, value: Value, node: ast.expr) -> None:
    for atom in dict.fromkeys(atoms(owner, run.live)):
        if isinstance(atom, Thing):
            models.notice_assignment(run, atom, name, value, node)
            if atom.store is None:
                atom.store = Store()
            if atom.cls is None and name not in atom.store.values and atom.inner is None:
                # On the paths that do not come this way, it keeps the value that it came with.
                atom.store.values[name] = _child(run, atom, name, node)
            store = atom.store
        elif isinstance(atom, Module):
            modules.member(run, atom, name)
            store = atom.scope.store
        elif isinstance(atom, Class):
            store = atom.store
        else:
            continue
        if store.born < run.frame.born:
            run.memory.writes += 1
        run.memory.write(store, name, value)
