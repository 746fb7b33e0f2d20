"""The abstract values. A `GuardedUnion` has alternatives by lane and by condition; every other value is an atom."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from rankwise.analysis.domain.lanes import EVERY, RANKS, Lanes
from rankwise.analysis.domain.memory import Store
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Origin, Taint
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

    taint: Taint = CLEAN


class Const(Value):
    literal: ast.expr | None = None
    source: Source | None = None
    world: bool = False
    """It is computed from the model world's size, so its exact value must not rule any code out."""

    def __init__(self, value: object) -> None:
        self.value = value


class AbstractObject(Value):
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
    parent: AbstractObject | None = None
    """The object of which it is an attribute, an item or a method's result."""
    made: LibraryCall | None = None
    store: Store | None = None
    derived: dict[object, Value] | None = None
    """Its attributes and comparisons, kept so that asking twice gives the same unknown."""
    negates: AbstractObject | None = None
    inner: Value | None = None
    """Of a wrapper or a prepared loader: what it wraps."""
    wrapper: AbstractObject | None = None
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
    instance: AbstractObject | None = None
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


class GuardedUnion(Value):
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


def unknown(taint: Taint = CLEAN) -> AbstractObject:
    obj = AbstractObject()
    if taint is not CLEAN:
        obj.taint = taint
    return obj


def instance(type_name: str, taint: Taint = CLEAN) -> AbstractObject:
    obj = unknown(taint)
    obj.type, obj.certain = type_name, True
    return obj


def sequence(type_name: str, items: tuple[Value, ...]) -> AbstractObject:
    obj = instance(type_name, taint_of_all(items))
    obj.items = items
    return obj


def ranked(value: object, origin: Origin) -> Const:
    const = Const(value)
    const.taint = Taint(ranked=origin)
    return const


def alternatives(value: Value, lanes: Lanes = EVERY) -> tuple[Alternative, ...]:
    if isinstance(value, GuardedUnion):
        return tuple(each for each in value.alternatives if each.lanes & lanes)
    return (Alternative(lanes, UNCONDITIONAL, value),)


def atoms(value: Value | None, lanes: Lanes = RANKS) -> list[Value]:
    if isinstance(value, GuardedUnion):
        return [each.atom for each in value.alternatives if each.lanes & lanes]
    return [] if value is None else [value]


def objects(value: Value | None, type_name: str = "", lanes: Lanes = RANKS) -> list[AbstractObject]:
    return [
        atom
        for atom in atoms(value, lanes)
        if isinstance(atom, AbstractObject) and (not type_name or atom.is_a(type_name))
    ]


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
        if atom.taint.ranked or atom.taint.doubt:
            return False
        if (isinstance(atom, Const) and type(atom.value) in (int, float)) or isinstance(atom, External):
            first |= each.lanes
        elif isinstance(atom, AbstractObject):
            updated |= each.lanes
    return bool(updated & lanes & RANKS and first & ~updated & lanes & RANKS)


def taint_of(value: Value) -> Taint:
    if not isinstance(value, GuardedUnion):
        return value.taint
    taint = CLEAN
    covered, are_constants = 0, True
    present = [each for each in value.alternatives if each.lanes & RANKS]
    for each in present:
        taint = taint | each.atom.taint
        covered |= each.lanes & RANKS
        are_constants = are_constants and isinstance(each.atom, Const)
    if not taint.may_differ and any(each.lanes & RANKS != covered for each in present):
        taint = taint | DOUBT
    chosen_by = parting_taint(present)
    if are_constants:
        return taint | chosen_by
    return taint | DOUBT if chosen_by.doubt else taint


def taint_of_all(values: tuple[Value, ...] | list[Value]) -> Taint:
    taint = CLEAN
    for value in values:
        taint = taint | taint_of(value)
    return taint


def parting_taint(present: list[Alternative]) -> Taint:
    """The marks of the conditions that choose between alternatives."""
    taint = CLEAN
    for each in present:
        for key, outcomes in each.conditions.items():
            if not isinstance(key, Junction) or key.taint is CLEAN:
                continue
            # A value that is also reached in other ways has lost the condition.
            lost = -1 if key.taint.local and outcomes.bit_count() == 1 else outcomes
            if any(other.conditions.get(key, lost) != outcomes for other in present):
                taint = taint | key.taint
    return taint
