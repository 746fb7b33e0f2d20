"""`device_ids` is one device, not a list."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts, LibraryCall
from rankwise.analysis.queries import AbstractObject, Const, Value, atoms, is_surely
from rankwise.fixes.expressions import wrap_in_list
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding
from rankwise.rules.safety.verdicts import for_every_visit


def check(facts: Facts) -> Iterator[Finding]:
    for wrap in facts.calls[Role.WRAP]:
        value, node = wrap.value("device_ids"), wrap.node("device_ids")
        found = [atom for atom in atoms(value) if not is_surely(atom, None)]
        is_remainder = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)
        if is_remainder or any(map(_is_one_device, found)):
            is_simple = is_remainder or (len(found) == len(atoms(value)) and all(map(_is_one_device, found)))
            fix = wrap_in_list(wrap.site.source, node) if node is not None and is_simple else None
            yield finding(
                "device-ids-not-list",
                wrap.site,
                "`device_ids` must be a list, and a single device raises TypeError. Pass `[local_rank]`.",
                node=node,
                fixes=[for_every_visit(facts, wrap, fix, _is_surely_one, "that it is never a list or None")],
            )


def _is_surely_one(wrap: LibraryCall) -> bool:
    """By its type, and not by its name alone."""
    node, found = wrap.node("device_ids"), atoms(wrap.value("device_ids"), wrap.site.lanes)
    named = (each for each in found if isinstance(each, AbstractObject) and not each.type and each.name != "OWN_DEVICE")
    is_remainder = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)
    return is_remainder or (all(map(_is_one_device, found)) and all(each.name == "rank" for each in named))


def _is_one_device(atom: Value) -> bool:
    if isinstance(atom, AbstractObject):
        return atom.type in (types.DEVICE, types.INTEGER) or atom.name in ("OWN_DEVICE", "rank", "gpu_id", "device_id")
    return isinstance(atom, Const) and type(atom.value) in (int, str)
