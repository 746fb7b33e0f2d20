"""What the interpreter asks of the models, when the program leaves Python's own semantics and the project's code."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from rankwise.analysis.domain.conditions import Condition
from rankwise.analysis.domain.paths import Region
from rankwise.analysis.domain.taint import Taint
from rankwise.analysis.domain.values import (
    AbstractObject,
    Arguments,
    Class,
    External,
    Function,
    GuardedUnion,
    Instance,
    Value,
)

if TYPE_CHECKING:
    from rankwise.analysis.interpreter.state import State


class Models(Protocol):
    """Where a method may give None, that means "nothing special", and the interpreter does what Python would."""

    # Names
    def imported(self, name: str) -> External | None:
        """What a name that is never bound usually stands for, as `dist` does."""

    def unseen(self, state: State, name: str, node: ast.AST) -> Value:
        """A value of which only the name is known."""

    def unseen_argument(self, state: State, function: Function, parameter: ast.arg) -> Value: ...

    def named_result(self, state: State, target: ast.expr, value: Value) -> Value:
        """A call's result, with what the names that take it tell."""

    def taint_of_text(self, text: str) -> Taint:
        """What comparing an unknown with this text is about."""

    def is_tabled(self, name: str) -> bool:
        """Whether this qualified name belongs to a library that has a table."""

    def has_entry(self, name: str) -> bool:
        """Whether a table describes the function or class of this qualified name."""

    def decorated(self, state: State, function: Function, decorator: Value, name: str) -> None:
        """A decorator that is not the project's has been applied."""

    def type_of_class(self, name: str) -> str: ...

    def is_closed(self, type_name: str) -> bool:
        """Whether a base class of this type gives its subclasses no attributes that are not known."""

    def annotated(self, state: State, value: AbstractObject, type_name: str, is_exact: bool) -> Value: ...

    # Calls
    def should_follow(self, state: State, function: Function, arguments: Arguments, node: ast.expr) -> bool: ...

    def result_of(self, state: State, function: Function) -> Taint:
        """The taint of what a function gives that need not be followed."""

    def not_followed(self, state: State, node: ast.AST, function: Function | None = None) -> Taint:
        """Code that may matter is left out here. Gives the taint of its result."""

    def call(self, state: State, callee: Value, arguments: Arguments, node: ast.expr) -> Value: ...

    def calls_as_one(self, callee: GuardedUnion) -> bool:
        """Whether `call` wants the whole union, and not each alternative in turn."""

    def initialise(self, state: State, obj: Instance, arguments: Arguments, node: ast.expr) -> bool:
        """Runs the constructor of an object's base class in a library, if a table has it."""

    def returned(self, state: State, node: ast.Call, callee: Value, result: Value) -> Value: ...

    # Attributes and items
    def attribute(self, state: State, owner: AbstractObject | External, name: str, node: ast.expr) -> Value | None: ...

    def inherited(self, cls: Class, name: str, receiver: Value | None) -> Value: ...

    def attribute_read(self, state: State, owner: Value, name: str, node: ast.expr, value: Value) -> Value: ...

    def attribute_set(self, state: State, owner: AbstractObject, name: str, value: Value, node: ast.expr) -> None: ...

    def part(self, state: State, owner: AbstractObject, key: object, node: ast.AST, is_item: bool) -> Value:
        """An attribute or an item that the program has not set."""

    def item(self, state: State, owner: AbstractObject, key: Value, node: ast.AST) -> Value | None: ...

    def item_set(self, state: State, owner: AbstractObject, key: Value, value: Value) -> None: ...

    def contains(self, state: State, owner: AbstractObject, key: Value) -> Value | None: ...

    def sliced(self, state: State, owner: Value, bounds: Sequence[Value], node: ast.AST) -> Value: ...

    def assigned(self, state: State, target: ast.expr, value: Value) -> None: ...

    # Built-in operations
    def is_instance(self, state: State, atom: Value, cls: Value) -> Value | None: ...

    def asked(self, obj: AbstractObject, question: object, holds: Condition) -> None:
        """An unknown was asked for its class or for an attribute, and the answer is yes where this holds."""

    def has_attribute(self, obj: AbstractObject, name: str) -> bool | None: ...

    def length(self, state: State, obj: AbstractObject, node: ast.expr) -> Value | None: ...

    def printed(self, state: State, values: Sequence[Value], node: ast.expr) -> None: ...

    def element(self, state: State, obj: AbstractObject, node: ast.expr, loop: Region | None) -> Value | None: ...

    def computed(self, op: type, a: Value, b: Value, taint: Taint) -> Value:
        """The result of arithmetic that cannot be folded."""

    def unwrapped(self, state: State, value: Value) -> Value: ...

    def world_joined(self, state: State) -> None:
        """Paths have met that left the process in different states."""
