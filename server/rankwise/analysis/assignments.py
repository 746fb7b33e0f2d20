"""Binds names, attributes and items."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from rankwise.analysis import attributes, containers, definitions, expressions, iteration, mixing, operators
from rankwise.analysis.facts import Rebinding
from rankwise.analysis.run import Run
from rankwise.analysis.values import Mixed, Thing, Value, atoms, instance, marks_of, sequence, things
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role


def bind(run: Run, name: str, value: Value) -> None:
    scope = run.scope
    if scope.declared is not None and name in scope.declared:
        scope = scope.declared[name]
        run.memory.writes += 1
    run.memory.write(scope.store, name, value)


def execute_assign(run: Run, node: ast.Assign) -> None:
    value = expressions.evaluate(run, node.value)
    if not run.live:
        return
    for target in node.targets:
        if run.wrappers:
            _notice_unwrapping(run, target, value)
        prepared = run.facts.calls.get(Role.PREPARE)
        if prepared and prepared[-1].site.node is node.value and isinstance(target, ast.Tuple | ast.List):
            prepared[-1].targets = target.elts
        assign(run, target, value)


def _notice_unwrapping(run: Run, target: ast.expr, value: Value) -> None:
    wrappers = [thing.wrapper for thing in things(value) if thing.wrapper is not None]
    if wrappers and isinstance(target, ast.Name | ast.Attribute):
        for earlier in things(expressions.peek(run, target)):
            if earlier in wrappers:
                run.facts.rebindings.append(Rebinding(run.site(run.statement), earlier))


def execute_annotated(run: Run, node: ast.AnnAssign) -> None:
    if node.value is not None:
        assign(run, node.target, definitions.annotated(run, expressions.evaluate(run, node.value), node.annotation))


def execute_augmented(run: Run, node: ast.AugAssign) -> None:
    current = expressions.evaluate(run, node.target)
    operand = expressions.evaluate(run, node.value)
    assign(run, node.target, operators.binary(run, node.op, current, operand, node))


def assign(run: Run, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        bind(run, target.id, value)
    elif isinstance(target, ast.Attribute):
        attributes.write(run, expressions.evaluate(run, target.value), target.attr, value, target)
    elif isinstance(target, ast.Subscript):
        containers.write_item(
            run, expressions.evaluate(run, target.value), expressions.evaluate(run, target.slice), value
        )
    elif isinstance(target, ast.Tuple | ast.List):
        _unpack(run, target.elts, value)
    elif isinstance(target, ast.Starred):
        assign(run, target.value, value)


def _unpack(run: Run, targets: Sequence[ast.expr], value: Value) -> None:
    star = next((position for position, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    parts = {atom: _parts(atom, len(targets), star) for atom in atoms(value, run.live)}
    for position, target in enumerate(targets):
        if isinstance(value, Mixed):
            part = mixing.mapped(value, run.live, lambda atom, at=position: parts[atom][at])  # type: ignore[misc]
        else:
            part = parts[value][position]
        assign(run, target, run.narrow(part))


def _parts(atom: Value, count: int, star: int | None) -> Sequence[Value]:
    items = atom.items if isinstance(atom, Thing) else None
    if items is not None and star is None and len(items) == count:
        return items
    if items is not None and star is not None and len(items) >= count - 1:
        end = len(items) - (count - 1 - star)
        return [*items[:star], sequence(types.LIST, items[star:end]), *items[end:]]
    if not isinstance(atom, Thing):
        return [Thing() for _ in range(count)]
    marks = iteration.element_marks(marks_of(atom))
    return [instance(types.LIST, marks) if at == star else containers.part(atom, at, marks) for at in range(count)]
