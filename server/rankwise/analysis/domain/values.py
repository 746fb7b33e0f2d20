"""The abstract values. A `GuardedUnion` has alternatives, each under a condition; every other value is an atom."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from rankwise.analysis.domain.conditions import Condition
from rankwise.analysis.domain.memory import Fields, Memory, Store, now
from rankwise.analysis.domain.taint import CLEAN, Origin, Taint
from rankwise.libraries import index
from rankwise.libraries.vocabulary import Call, Trait
from rankwise.source.source import Source

if TYPE_CHECKING:
    from rankwise.analysis.facts import LibraryCall, Site


class Value:
    """Fields are class attributes until they are set, since most values never need any."""

    taint: Taint = CLEAN


class Const(Value):
    literal: ast.expr | None = None
    source: Source | None = None
    """With `literal`, where it is written, if it may name a device."""
    world: bool = False
    """It is computed from the model world's size, so its exact value must not rule any code out."""

    def __init__(self, value: object) -> None:
        self.value = value


class AbstractObject(Value):
    """Any object that is not a constant, a function, a class or a module. With no field set it is simply unknown."""

    # What it is. This is knowledge, which holds on every path.
    type: str = ""
    certain: bool = False
    """It was seen being made, so it is not None."""
    name: str = ""
    parent: AbstractObject | None = None
    """The object of which it is the attribute, the item or the method's result called `name`."""
    made: LibraryCall | None = None
    store: Store | None = None
    """The attributes and items that the program has set."""
    derived: dict[object, Any] | None = None
    """Its unknown attributes and its variable in conditions, kept so that asking twice gives the same answer."""

    # Its state. Once the program has the object, these and `taint` change only through `update`.
    traits: Trait = Trait.NONE
    holds: tuple[Value, ...] = ()
    """What is known to be somewhere inside it."""
    size: int | None = None
    is_dynamic: bool = False
    """Code that was not followed may have set any of its attributes."""
    wrapper: Wrapper | None = None
    """Of a model or loader: what it was last wrapped in."""
    changed: Site | None = None
    """Of a model or dataset: where only some ranks changed it."""

    def __init__(self) -> None:
        self.born = now()

    def is_a(self, type_name: str) -> bool:
        return type_name in index.lineage(self.type)

    def update(self, memory: Memory, **changes: object) -> None:
        """Changes its state on the current path only."""
        fields = vars(self).get("fields")
        if fields is None:
            fields = self.fields = Fields(self.born)
            fields.values = vars(self)
        for name, value in changes.items():
            memory.write(fields, name, value)

    def remembered(self, question: object, answer: Callable[[], _Answer]) -> _Answer:
        if self.derived is None:
            self.derived = {}
        found: _Answer | None = self.derived.get(question)
        if found is None:
            found = self.derived[question] = answer()
        return found

    def own_store(self) -> Store:
        if self.store is None:
            self.store = Store(self.born)
        return self.store


_Answer = TypeVar("_Answer")


class Instance(AbstractObject):
    """An object of one of the project's classes."""

    def __init__(self, cls: Class, store: Store) -> None:
        self.born = now()
        self.cls, self.type, self.store, self.certain = cls, cls.type, store, True


class Series(AbstractObject):
    """A list, a tuple or a set."""

    certain = True
    items: tuple[Value, ...] | None = None
    """Its items, while all are known. After that, `holds` has those that are."""

    def __init__(self, type_name: str, taint: Taint = CLEAN) -> None:
        self.born = now()
        self.type, self.taint = type_name, taint


class Dictionary(AbstractObject):
    """Its store has the entries with constant keys, and `holds` the other values."""

    type, certain = "builtins.dict", True
    store: Store
    is_exact: bool = False
    """It has no other keys than those in its store."""


class View(AbstractObject):
    """An iterator over other values. Its `name` is `enumerate`, `zip`, `keys`, `values`, `items`, or any other."""

    over: tuple[Value, ...] = ()


class Text(AbstractObject):
    """A string or a path that is put together from known strings and unknown values."""

    pieces: tuple[str | Value, ...] = ()


class Predicate(AbstractObject):
    """The result of a comparison or of `not`."""

    def __init__(self, when: Condition, taint: Taint) -> None:
        self.born = now()
        self.when, self.taint = when, taint


class Wrapper(AbstractObject):
    """A library's object around another value: DDP around a model, a prepared loader, a device around its number."""

    certain = True

    def __init__(self, type_name: str, inner: Value) -> None:
        self.born = now()
        self.type, self.inner = type_name, inner


class Parameter(AbstractObject):
    """What a caller that the analysis does not see has passed."""


class Options(AbstractObject):
    """Parsed arguments or a configuration. Whatever they are called, its entries are the same on all ranks."""

    declared: Collection[str] | None = None
    """The entries that are known to be options, unless all are. Unseen code may have added the others."""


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
    setter: Function | None = None
    """Of a property."""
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
    instance: Instance | None = None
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
    when: Condition
    atom: Value


class GuardedUnion(Value):
    narrowed: tuple[Condition, Value] | None = None
    """The path condition under which it was last read, and what it was there."""

    def __init__(self, alternatives: tuple[Alternative, ...]) -> None:
        self.alternatives = alternatives


class Unbound(Value):
    """The value of a name, or of a key, where it has not been set."""


UNBOUND = Unbound()
NONE, TRUE, FALSE = Const(None), Const(True), Const(False)
LIST, TUPLE, DICT, PATH = "builtins.list", "builtins.tuple", "builtins.dict", "pathlib.Path"


def unknown(taint: Taint = CLEAN) -> AbstractObject:
    obj = AbstractObject()
    if taint is not CLEAN:
        obj.taint = taint
    return obj


def instance(type_name: str, taint: Taint = CLEAN) -> AbstractObject:
    obj = unknown(taint)
    obj.type, obj.certain = type_name, True
    return obj


def ranked(value: object, origin: Origin) -> Const:
    const = Const(value)
    const.taint = Taint(ranked=origin)
    return const
