"""Values for names whose origin cannot be seen."""

from __future__ import annotations

import ast

from rankwise.analysis import collectives, job, syntax
from rankwise.analysis import marks as marking
from rankwise.analysis.marks import Marks
from rankwise.analysis.run import Run
from rankwise.analysis.values import External, Thing, Value, unknown
from rankwise.libraries import conventions, index


def imported(name: str) -> External | None:
    if name in conventions.IMPORTS:
        return External(conventions.IMPORTS[name])
    if name[:1].isupper() and not name.isupper():
        for package in conventions.CLASS_PACKAGES:
            if index.function(f"{package}.{name}"):
                return External(index.canonical(f"{package}.{name}"))
    return None


def unbound(run: Run, name: str, node: ast.AST) -> Value:
    """Kept by the module, so that the name means the same each time."""
    if name == "__unreadable__":  # What a syntax error has left of a statement, which may have been anything.
        collectives.record(run, node, "", "", "opaque")
        return unknown(marking.DOUBT)
    guessed = run.scope.module.guessed
    if name not in guessed:
        guessed[name] = imported(name) or named(run, name.lower() if name.isupper() else name, node)
    return guessed[name]


def named(run: Run, name: str, node: ast.AST) -> Value:
    """An unknown that goes by this name."""
    meaning = conventions.MEANINGS.get(name)
    if meaning is not None:
        return job.value_of(run, meaning, node, is_guess=True)
    thing = Thing()
    thing.name = name
    if name in conventions.TYPES:
        thing.type = conventions.TYPES[name]
    else:
        ranks, topics = syntax.meaning_of(name)
        if ranks:
            thing.marks = marking.DOUBT
        elif topics & marking.STRATEGY:
            thing.marks = Marks(topics=marking.STRATEGY)
    return thing
