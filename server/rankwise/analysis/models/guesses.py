"""Values for names whose origin cannot be seen."""

from __future__ import annotations

import ast

from rankwise.analysis.domain.taint import DOUBT, Taint, Topic
from rankwise.analysis.domain.values import AbstractObject, External, Value, unknown
from rankwise.analysis.interpreter import syntax
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import collectives, distributed
from rankwise.libraries import conventions, index


def imported(name: str) -> External | None:
    if name in conventions.IMPORTS:
        return External(conventions.IMPORTS[name])
    if name[:1].isupper() and not name.isupper():
        for package in conventions.CLASS_PACKAGES:
            if index.function(f"{package}.{name}"):
                return External(index.canonical(f"{package}.{name}"))
    return None


def unbound(state: State, name: str, node: ast.AST) -> Value:
    """Kept by the module, so that the name means the same each time."""
    if name == "__unreadable__":  # What a syntax error has left of a statement, which may have been anything.
        collectives.record(state, node, "", "", "opaque")
        return unknown(DOUBT)
    guessed = state.scope.module.guessed
    if name not in guessed:
        guessed[name] = imported(name) or named(state, name.lower() if name.isupper() else name, node)
    return guessed[name]


def named(state: State, name: str, node: ast.AST) -> Value:
    """An unknown that goes by this name."""
    meaning = conventions.MEANINGS.get(name)
    if meaning is not None:
        return distributed.value_of(state, meaning, node, is_guess=True)
    obj = AbstractObject()
    obj.name = name
    if name in conventions.TYPES:
        obj.type = conventions.TYPES[name]
    else:
        ranks, topics = syntax.meaning_of(name)
        if ranks:
            obj.taint = DOUBT
        elif topics & Topic.STRATEGY:
            obj.taint = Taint(topics=Topic.STRATEGY)
    return obj
