"""Questions about a value that work alike for an atom and for a guarded union."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from rankwise.analysis.domain.conditions import ALWAYS, Condition, any_of
from rankwise.analysis.domain.lanes import EVERY, RANKS, Lanes
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint
from rankwise.analysis.domain.values import (
    AbstractObject,
    Alternative,
    Class,
    Const,
    External,
    GuardedUnion,
    Instance,
    Series,
    Value,
)


def alternatives(value: Value, lanes: Lanes = EVERY) -> tuple[Alternative, ...]:
    if type(value) is GuardedUnion:
        return tuple(each for each in value.alternatives if each.when.lanes & lanes)
    return (Alternative(ALWAYS, value),)


def atoms(value: Value | None, lanes: Lanes = RANKS) -> list[Value]:
    if type(value) is GuardedUnion:
        return [atom for when, atom in value.alternatives if when.lanes & lanes]
    return [] if value is None else [value]


def objects(value: Value | None, type_name: str = "", lanes: Lanes = RANKS) -> list[AbstractObject]:
    found = atoms(value, lanes)
    return [atom for atom in found if isinstance(atom, AbstractObject) and (not type_name or atom.is_a(type_name))]


def constants(value: Value | None, lanes: Lanes = RANKS) -> list[object]:
    return [atom.value for atom in atoms(value, lanes) if isinstance(atom, Const)]


def where(value: Value, fits: Callable[[Value], bool]) -> Condition:
    """The condition under which the value is an atom that fits."""
    return any_of(when for when, atom in alternatives(value) if fits(atom))


def is_surely(value: Value | None, *expected: object) -> bool:
    found = atoms(value)
    return bool(found) and all(isinstance(atom, Const) and atom.value in expected for atom in found)


def is_none(atom: Value) -> bool:
    return type(atom) is Const and atom.value is None


def items_of(atom: Value | None) -> tuple[Value, ...] | None:
    """The items of a list or tuple, if all are known."""
    return atom.items if type(atom) is Series else None


def contents_of(obj: AbstractObject) -> tuple[Value, ...]:
    """All that is known to be in an object: its items, its entries and its attributes."""
    return (*(items_of(obj) or obj.holds), *(obj.store.values.values() if obj.store else ()))


def class_of(atom: Value | None) -> Class | None:
    """The project's class of which it is an instance."""
    return atom.cls if type(atom) is Instance else None


def by_rank(value: Value) -> tuple[object, ...] | None:
    """The value on each of the four ranks, if it is one constant on each."""
    found = []
    for lane in (1, 2, 4, 8):
        here = atoms(value, lane)
        if len(here) != 1 or not isinstance(here[0], Const):
            return None
        found.append(here[0].value)
    return tuple(found)


def ranks_having(value: Value, has: Callable[[Value], bool]) -> Lanes:
    """The ranks on which an atom fits, if there are others on which none does; else no rank."""
    having = lacking = 0
    for when, atom in alternatives(value, RANKS):
        if has(atom):
            having |= when.lanes
        else:
            lacking |= when.lanes
    return having & RANKS if lacking & ~having & RANKS else 0


def is_none_by_rank(value: Value) -> bool:
    """Whether some ranks surely have None and others something, as in `Writer() if is_main else None`."""
    return bool(ranks_having(value, lambda atom: not is_none(atom)))


def is_left_behind(value: Value, lanes: Lanes) -> bool:
    """Whether it is a number that some of these ranks have updated, while others keep its first value."""
    first = updated = 0
    for when, atom in alternatives(value, lanes & RANKS):
        if atom.taint.ranked or atom.taint.doubt:
            return False
        if (isinstance(atom, Const) and type(atom.value) in (int, float)) or isinstance(atom, External):
            first |= when.lanes
        elif isinstance(atom, AbstractObject):
            updated |= when.lanes
    return bool(updated & lanes & RANKS and first & ~updated & lanes & RANKS)


def taint_of(value: Value) -> Taint:
    """The taint of a union is that of its atoms on the ranks, and that of what chooses between them."""
    if type(value) is not GuardedUnion:
        return value.taint
    taint = chosen_by = CLEAN
    spreads, are_constants = set(), True
    for when, atom in value.alternatives:
        if when.lanes & RANKS:
            taint |= atom.taint
            chosen_by |= when.taint
            spreads.add(when.lanes & RANKS)
            are_constants = are_constants and type(atom) is Const
    if len(spreads) > 1 and not taint.may_differ:
        taint |= DOUBT
    return taint | chosen_by if are_constants else taint | DOUBT if chosen_by.doubt else taint


def taint_of_all(values: Iterable[Value]) -> Taint:
    taint = CLEAN
    for value in values:
        taint |= taint_of(value)
    return taint


def sequence(type_name: str, items: tuple[Value, ...]) -> Series:
    series = Series(type_name, taint_of_all(items))
    series.items = items
    return series
