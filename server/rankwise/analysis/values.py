"""The abstract values. A `Mixed` value has alternatives by lane and by condition; every other value is an atom."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from rankwise.analysis import marks as marking
from rankwise.analysis.lanes import EVERY, RANKS, Lanes
from rankwise.analysis.marks import Marks, Origin
from rankwise.analysis.memory import Store
from rankwise.libraries import index
from rankwise.libraries.vocabulary import Call, Trait
from rankwise.source.source import Source

if TYPE_CHECKING:
    from rankwise.analysis.facts import LibraryCall, Site

Conditions = Mapping[object, int]
"""For each unknown that was branched on, a bit mask of the outcomes that are still possible."""
YES, NO = 1, 2
UNCONDITIONAL: Conditions = {}


class Value:
    """Fields are class attributes until they are set, since most values never need any."""

    marks: Marks = marking.NONE


class Const(Value):
    literal: ast.expr | None = None
    source: Source | None = None
    world: bool = False
    """It is computed from the model world's size, so its exact value must not rule any code out."""

    def __init__(self, value: object) -> None:
        self.value = value


class Thing(Value):
    """Any object. With no field set it is simply unknown."""

    type: str = ""
    cls: Class | None = None
    traits: Trait = Trait.NONE
    certain: bool = False
    """It was seen being made, so it is not None."""
    is_dynamic: bool = False
    """Attributes were set on it under names that are not known."""
    is_parameter: bool = False
    """An unseen caller passed it."""
    name: str = ""
    parent: Thing | None = None
    """The object of which it is an attribute, an item or a method's result."""
    made: LibraryCall | None = None
    store: Store | None = None
    derived: dict[object, Value] | None = None
    """Its attributes and comparisons, kept so that asking twice gives the same unknown."""
    negates: Thing | None = None
    inner: Value | None = None
    """Of a wrapper or a prepared loader: what it wraps."""
    wrapper: Thing | None = None
    """Of a model, loader or scheduler: what it was last wrapped in."""
    items: tuple[Value, ...] | None = None
    """Of a list or tuple: its items, while all are known."""
    holds: tuple[Value, ...] = ()
    """What is known to be somewhere inside it."""
    over: tuple[Value, ...] = ()
    """Of an iterator: what it iterates over, in the way that `name` says."""
    size: int | None = None
    path: tuple[object, ...] = ()
    """As a file name: its pieces, which are strings and unknowns."""
    changed: Site | None = None
    """Of a model or dataset: where only some ranks changed it."""

    def is_a(self, type_name: str) -> bool:
        return type_name in index.lineage(self.type)


class Module(Value):
    def __init__(self, source: Source, is_entry: bool) -> None:
        self.source = source
        self.is_entry = is_entry
        self.scope = Scope(Store(), None, self)
        self.stars: list[Value] = []
        self.guessed: dict[str, Value] = {}
        self.loaded: set[object] = set()
        """Of an imported module, which is run piecemeal: the names asked for, and the statements run."""


@dataclass(eq=False, slots=True)
class Scope:
    store: Store
    parent: Scope | None
    module: Module
    declared: dict[str, Scope] | None = None
    """Where its `global` and `nonlocal` names live."""


FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Function(Value):
    owner: Class | None = None
    binding: str = ""
    """`property`, `staticmethod` or `classmethod`."""
    is_context_manager: bool = False
    only_on: Value | None = None
    """A decorator calls it only where this is true."""
    region: Trait = Trait.NONE

    def __init__(self, node: FunctionNode, scope: Scope) -> None:
        self.node = node
        self.scope = scope

    @property
    def name(self) -> str:
        return "lambda" if isinstance(self.node, ast.Lambda) else self.node.name

    @property
    def is_picklable(self) -> bool:
        return self.scope.parent is None and not isinstance(self.node, ast.Lambda)


@dataclass(eq=False)
class Class(Value):
    node: ast.ClassDef
    scope: Scope
    store: Store
    lineage: list[Class] = field(default_factory=list)
    """Itself and its bases in the project, in the order in which attributes are looked up."""
    type: str = ""
    base: str = ""
    """The qualified name of its base class in a library."""
    is_open: bool = False
    """It has a base whose attributes are not known."""
    instance: Thing | None = None
    unloaded: set[str] = field(default_factory=set)
    """The members of an imported class that nobody has asked for yet, and that `load` makes."""
    load: Callable[[str], None] | None = None

    def defines(self, *names: str) -> bool:
        return any(name in each.store.values or name in each.unloaded for each in self.lineage for name in names)


@dataclass(eq=False)
class Bound(Value):
    function: Function
    receiver: Value


@dataclass(eq=False)
class Super(Value):
    owner: Class
    receiver: Value


@dataclass(eq=False)
class External(Value):
    """A module, class, function or method outside the project."""

    name: str
    receiver: Value | None = None
    spec: Call | None = None
    members: dict[str, External] | None = None


@dataclass(eq=False)
class Imported(Value):
    """An import that has not been resolved, since nothing has used it yet."""

    module: str
    level: int
    member: str | None
    importer: Source
    resolved: Value | None = None


class Argument(NamedTuple):
    value: Value
    node: ast.expr | None = None


@dataclass(eq=False)
class Arguments:
    positional: list[Argument] = field(default_factory=list)
    keywords: dict[str, Argument] = field(default_factory=dict)
    spread: Value | None = None
    """An unknown `*` or `**` argument, through which anything may be passed."""

    def every(self) -> list[Argument]:
        return [*self.positional, *self.keywords.values()]


@dataclass(eq=False)
class Partial(Value):
    callee: Value
    arguments: Arguments


class Alternative(NamedTuple):
    lanes: Lanes
    conditions: Conditions
    atom: Value


class Mixed(Value):
    def __init__(self, alternatives: tuple[Alternative, ...]) -> None:
        self.alternatives = alternatives


class Junction(Value):
    """A place where paths met. As a condition, its outcomes are the paths; its marks are those of what parted them."""


class Selector:
    """As a condition, its outcomes are the alternatives of one value, so that a test on the value can rule some out."""


class Unbound(Value):
    """A name that other ranks have set."""


UNBOUND = Unbound()
NONE, TRUE, FALSE = Const(None), Const(True), Const(False)


def unknown(marks: Marks = marking.NONE) -> Thing:
    thing = Thing()
    if marks is not marking.NONE:
        thing.marks = marks
    return thing


def instance(type_name: str, marks: Marks = marking.NONE) -> Thing:
    thing = unknown(marks)
    thing.type, thing.certain = type_name, True
    return thing


def sequence(type_name: str, items: tuple[Value, ...]) -> Thing:
    thing = instance(type_name, marks_of_all(items))
    thing.items = items
    return thing


def ranked(value: object, origin: Origin) -> Const:
    const = Const(value)
    const.marks = Marks(ranked=origin)
    return const


def alternatives(value: Value, lanes: Lanes = EVERY) -> tuple[Alternative, ...]:
    if isinstance(value, Mixed):
        return tuple(each for each in value.alternatives if each.lanes & lanes)
    return (Alternative(lanes, UNCONDITIONAL, value),)


def atoms(value: Value | None, lanes: Lanes = RANKS) -> list[Value]:
    if isinstance(value, Mixed):
        return [each.atom for each in value.alternatives if each.lanes & lanes]
    return [] if value is None else [value]


def things(value: Value | None, type_name: str = "", lanes: Lanes = RANKS) -> list[Thing]:
    return [atom for atom in atoms(value, lanes) if isinstance(atom, Thing) and (not type_name or atom.is_a(type_name))]


def constants(value: Value | None, lanes: Lanes = RANKS) -> list[object]:
    return [atom.value for atom in atoms(value, lanes) if isinstance(atom, Const)]


def is_surely(value: Value | None, *expected: object) -> bool:
    found = atoms(value)
    return bool(found) and all(isinstance(atom, Const) and atom.value in expected for atom in found)


def by_rank(value: Value) -> tuple[object, ...] | None:
    """The value on each of the four ranks, if it is one constant on each."""
    found = []
    for lane in (1, 2, 4, 8):
        here = atoms(value, lane)
        if len(here) != 1 or not isinstance(here[0], Const):
            return None
        found.append(here[0].value)
    return tuple(found)


def is_none_by_rank(value: Value) -> bool:
    """Whether some ranks surely have None and others something, as in `Writer() if is_main else None`."""
    lacking = having = 0
    for each in alternatives(value, RANKS):
        if isinstance(each.atom, Const) and each.atom.value is None:
            lacking |= each.lanes
        else:
            having |= each.lanes
    return bool(having & RANKS and lacking & ~having & RANKS)


def is_left_behind(value: Value, lanes: Lanes) -> bool:
    """Whether it is a number that some of these ranks have updated, while others keep its first value."""
    first = updated = 0
    for each in alternatives(value, lanes & RANKS):
        atom = each.atom
        if atom.marks.ranked or atom.marks.doubt:
            return False
        if (isinstance(atom, Const) and type(atom.value) in (int, float)) or isinstance(atom, External):
            first |= each.lanes
        elif isinstance(atom, Thing):
            updated |= each.lanes
    return bool(updated & lanes & RANKS and first & ~updated & lanes & RANKS)


def marks_of(value: Value) -> Marks:
    if not isinstance(value, Mixed):
        return value.marks
    marks = marking.NONE
    covered, are_constants = 0, True
    present = [each for each in value.alternatives if each.lanes & RANKS]
    for each in present:
        marks = marking.combined(marks, each.atom.marks)
        covered |= each.lanes & RANKS
        are_constants = are_constants and isinstance(each.atom, Const)
    if not marks.may_differ and any(each.lanes & RANKS != covered for each in present):
        marks = marking.combined(marks, marking.DOUBT)
    chosen_by = parting_marks(present)
    if are_constants:
        return marking.combined(marks, chosen_by)
    return marking.combined(marks, marking.DOUBT) if chosen_by.doubt else marks


def marks_of_all(values: tuple[Value, ...] | list[Value]) -> Marks:
    marks = marking.NONE
    for value in values:
        marks = marking.combined(marks, marks_of(value))
    return marks


def parting_marks(present: list[Alternative]) -> Marks:
    """The marks of the conditions that choose between alternatives."""
    marks = marking.NONE
    for each in present:
        for key, outcomes in each.conditions.items():
            if not isinstance(key, Junction) or key.marks is marking.NONE:
                continue
            # A value that is also reached in other ways has lost the condition.
            lost = -1 if key.marks.local and outcomes.bit_count() == 1 else outcomes
            if any(other.conditions.get(key, lost) != outcomes for other in present):
                marks = marking.combined(marks, key.marks)
    return marks
