"""How much of a value has to be the same on all ranks."""

from __future__ import annotations

from enum import Enum, auto


class Aspect(Enum):
    VALUE = auto()
    """All of it. Code out of sight that is given the value may change it."""
    SCALAR = auto()
    """It is used as a path or a number, which cannot be changed in place."""
    LENGTH = auto()
    """How many items it has."""
    OBJECT = auto()
    """All of a library's object, such as a tokenizer or parsed options. Only the project's own code changes that."""
    OWNER = auto()
    """An object as it was made. One attribute of it is read, and what the program stores there is checked apart."""
    HOLDER = auto()
    """The same, for an attribute that the object's own methods set, so that it does not matter how it was made."""

    __hash__ = object.__hash__

    @property
    def of_container(self) -> Aspect:
        """What is needed of a container, for this to hold of an item."""
        return Aspect.OBJECT if self in (Aspect.OBJECT, Aspect.OWNER, Aspect.HOLDER) else Aspect.VALUE
