"""A launcher's `args` is one value, not a tuple."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts, LibraryCall
from rankwise.analysis.queries import (
    AbstractObject,
    Const,
    Function,
    Instance,
    Options,
    Series,
    Value,
    atoms,
    is_surely,
    last_name,
    objects,
)
from rankwise.fixes.expressions import add_tuple_comma
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding
from rankwise.rules.safety.verdicts import for_every_visit

_COUNTS = ("world_size", "nprocs", "n_gpus", "num_gpus")
_CHECK = "that it is not a sequence of arguments already"


def check(facts: Facts) -> Iterator[Finding]:
    for launch in (*facts.calls[Role.SPAWN], *facts.calls[Role.NOTEBOOK_LAUNCH]):
        value, node, source = launch.value("args"), launch.node("args"), launch.site.source
        if (
            value is None
            or node is None
            or is_surely(value, None)
            or any(_may_be_sequence(obj) for obj in objects(value) if obj.type)
        ):
            continue
        is_single = all(
            isinstance(atom, Const) or (isinstance(atom, AbstractObject) and atom.certain) for atom in atoms(value)
        )
        span = source.span(node)
        # Parentheses around one value were meant as a tuple.
        is_parenthesised = source.lines[span.line - 1][: span.column].replace(" ", "").endswith(("=(", ",("))
        is_parenthesised = is_parenthesised and _takes_one(launch)
        if (is_single or is_parenthesised or _is_number(value, node)) and not any(
            type(obj) is Instance and obj.cls.is_open for obj in objects(value)
        ):
            yield finding(
                "spawn-args-not-tuple",
                launch.site,
                "`args` is unpacked into the function's arguments, but this is one value and not a tuple, so every "
                "rank "
                "raises TypeError. Add a comma: `(value,)`.",
                node=node,
                fixes=[for_every_visit(facts, launch, add_tuple_comma(source, node), _is_no_sequence, _CHECK)],
            )


def _is_no_sequence(launch: LibraryCall) -> bool:
    """Then unpacking it raises, and no program that works is changed."""

    def fits(atom: Value) -> bool:
        if type(atom) is Instance:
            return not atom.cls.is_open and not atom.cls.defines("__iter__", "__getitem__")
        if isinstance(atom, Const):
            return isinstance(atom.value, int | float) or (isinstance(atom.value, str) and _takes_one(launch))
        is_parsed = type(atom) is Options and atom.declared is not None
        return is_parsed or (isinstance(atom, AbstractObject) and atom.type == types.INTEGER)

    return all(map(fits, atoms(launch.value("args")))) or last_name(launch.node("args")) in _COUNTS


def _may_be_sequence(obj: AbstractObject) -> bool:
    return type(obj) is Series


def _is_number(value: Value, node: ast.expr) -> bool:
    return last_name(node) in _COUNTS or any(type(obj) is Options for obj in objects(value))


def _takes_one(launch: LibraryCall) -> bool:
    target = launch.value("fn") or launch.value("function")
    if not isinstance(target, Function):
        return False
    signature = target.node.args
    return len(signature.args) - len(signature.defaults) - (launch.spec.role is Role.SPAWN) == 1
