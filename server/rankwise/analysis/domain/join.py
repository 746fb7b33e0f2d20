"""Builds mixed values, keeps them small, and narrows them to what a path allows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from rankwise.analysis.domain.lanes import RANKS, Lanes
from rankwise.analysis.domain.taint import CLEAN, DOUBT
from rankwise.analysis.domain.values import (
    UNCONDITIONAL,
    AbstractObject,
    Alternative,
    Bound,
    Conditions,
    Const,
    External,
    GuardedUnion,
    Selector,
    Value,
    alternatives,
    taint_of,
    unknown,
)

_MOST_ALTERNATIVES = 14
_MOST_CONDITIONS = 10
_PLAIN_FIELDS = frozenset({"taint", "name", "parent", "derived", "negates", "size", "path"})


def is_plain(atom: Value) -> bool:
    """Whether nothing is known of it but its marks."""
    return type(atom) is AbstractObject and _PLAIN_FIELDS.issuperset(atom.__dict__)


def both(a: Conditions, b: Conditions) -> Conditions | None:
    """The conditions under which both hold, or None if they contradict each other."""
    if not a or not b or a is b:
        return a or b
    merged = dict(a)
    for key, outcomes in b.items():
        merged[key] = common = merged.get(key, -1) & outcomes
        if not common:
            return None
    return merged if len(merged) <= _MOST_CONDITIONS else dict(list(merged.items())[-_MOST_CONDITIONS:])


def either(a: Conditions, b: Conditions) -> Conditions:
    if a is b:
        return a
    return {key: outcomes | b[key] for key, outcomes in a.items() if key in b} or UNCONDITIONAL


def implies(a: Conditions, b: Conditions) -> bool:
    return all(key in a and not a[key] & ~outcomes for key, outcomes in b.items())


def _identity(atom: Value) -> object:
    if type(atom) is Const:
        return (type(atom.value), atom.value, atom.taint.ranked is None)
    if type(atom) is Bound:
        return (atom.function, atom.receiver)
    if type(atom) is External:
        return (atom.name, atom.receiver)
    return atom


def union(options: Iterable[Alternative], lanes: Lanes) -> Value:
    """The smallest value that stands for the options on these lanes."""
    listed = list(options)
    if len(listed) == 1 and listed[0].lanes & lanes == lanes:
        return listed[0].atom
    # First the paths within each set of lanes are merged, and then the lanes that agree.
    by_lanes: dict[tuple[object, Lanes], Alternative] = {}
    for option in listed:
        atom = option.atom
        key = (
            None if is_plain(atom) and not atom.taint.doubt else _identity(atom),
            option.lanes & RANKS or option.lanes,
        )
        earlier = by_lanes.get(key)
        if earlier is not None:
            if key[0] is None and earlier.atom is not atom:
                atom = _either_unknown(earlier.atom, atom)
            option = Alternative(earlier.lanes | option.lanes, either(earlier.conditions, option.conditions), atom)
        by_lanes[key] = option
    merged: dict[object, Alternative] = {}
    identities: set[object] = set()
    for option in by_lanes.values():
        identity = _identity(option.atom)
        identities.add(identity)
        earlier = merged.get(identity)
        if earlier is None:
            merged[identity] = option
        elif earlier.conditions == option.conditions:
            merged[identity] = Alternative(earlier.lanes | option.lanes, earlier.conditions, earlier.atom)
        else:
            merged[identity, option.lanes] = option
    result = tuple(merged.values())
    if not result:
        return AbstractObject()
    if len(identities) == 1:
        return result[0].atom
    if all(is_plain(option.atom) for option in result) and not _splits_ranks(result):
        return unknown(taint_of(GuardedUnion(result)))
    return GuardedUnion(result) if len(result) <= _MOST_ALTERNATIVES else unknown(taint_of(GuardedUnion(result)))


def _either_unknown(a: Value, b: Value) -> Value:
    """The same unknown each time for the same two, so that what one test shows of it holds in the next."""
    taint = a.taint | b.taint
    if not isinstance(a, AbstractObject) or taint.local:
        return unknown(taint)
    if a.derived is None:
        a.derived = {}
    return a.derived.setdefault(("|", b), unknown(taint))


def joined(options: Iterable[Alternative], lanes: Lanes) -> Value:
    """Like `mix`, for alternatives that come from different paths."""
    value = union(options, lanes)
    if not isinstance(value, GuardedUnion):
        return value
    seen = shared = 0
    for each in value.alternatives:
        shared |= seen & each.lanes
        seen |= each.lanes
    if not shared:
        return value
    selector = Selector()
    selectable = []
    for position, (where, conditions, atom) in enumerate(value.alternatives):
        kept = {key: outcomes for key, outcomes in conditions.items() if type(key) is not Selector}
        selectable.append(Alternative(where, {**kept, selector: 1 << position}, atom))
    return GuardedUnion(tuple(selectable))


def featureless(values: Sequence[Value | None]) -> AbstractObject | None:
    """The join of unknowns, and of numbers and texts with them, of which no alternative is worth keeping."""
    taint, has_unknown = CLEAN, False
    for value in values:
        if type(value) is Const:
            if value.value is None or type(value.value) is bool or value.literal or value.taint is not CLEAN:
                return None
        elif value is not None:
            if not is_plain(value):
                return None
            taint, has_unknown = taint | value.taint, True
    return unknown(taint) if has_unknown else None


def _splits_ranks(options: Sequence[Alternative]) -> bool:
    return len({option.lanes & RANKS for option in options} - {0}) > 1


def under(value: Value, lanes: Lanes, conditions: Conditions) -> list[Alternative]:
    """The alternatives of a value that holds only on these lanes and conditions."""
    if not isinstance(value, GuardedUnion):
        return [Alternative(lanes, conditions, value)]
    found = []
    for each in value.alternatives:
        if each.lanes & lanes and (common := both(each.conditions, conditions)) is not None:
            found.append(Alternative(each.lanes & lanes, common, each.atom))
    return found


def mapped(value: Value, lanes: Lanes, change: Callable[[Value], Value]) -> Value:
    if not isinstance(value, GuardedUnion):
        return change(value)
    done: dict[Value, Value] = {}
    options: list[Alternative] = []
    for each in value.alternatives:
        if each.lanes & lanes:
            if each.atom not in done:
                done[each.atom] = change(each.atom)
            options += under(done[each.atom], each.lanes & lanes, each.conditions)
    return union(options, lanes)


def paired(left: Value, right: Value, lanes: Lanes, change: Callable[[Value, Value], Value]) -> Value:
    if not isinstance(right, GuardedUnion):
        return mapped(left, lanes, lambda atom: change(atom, right))
    options: list[Alternative] = []
    for a in alternatives(left, lanes):
        for b in under(right, a.lanes & lanes, a.conditions):
            options += under(change(a.atom, b.atom), b.lanes, b.conditions)
    return union(options, lanes)


def narrowed(value: GuardedUnion, lanes: Lanes, assumed: Conditions, excluded: Sequence[Conditions]) -> Value:
    kept = []
    for each in value.alternatives:
        if not each.lanes & lanes:
            continue
        conditions = each.conditions
        if conditions and (
            (assumed and any(not outcomes & assumed.get(key, -1) for key, outcomes in conditions.items()))
            or any(implies(conditions, nogood) for nogood in excluded)
        ):
            continue
        kept.append(each)
    if len(kept) == len(value.alternatives):
        return value
    if not kept:
        return unknown(DOUBT)
    return kept[0].atom if all(each.atom is kept[0].atom for each in kept) else GuardedUnion(tuple(kept))


def widened(value: Value, lanes: Lanes) -> Value:
    """Forgets numbers that a loop changes, on the lanes where it changes them."""
    if not isinstance(value, GuardedUnion):
        return value
    lanes_of: dict[object, Lanes] = {}
    for each in value.alternatives:
        if _is_number(each.atom) or is_plain(each.atom):
            lanes_of[_identity(each.atom)] = lanes_of.get(_identity(each.atom), 0) | each.lanes
    seen = changing = 0
    for where in lanes_of.values():
        changing |= seen & where
        seen |= where
    if not changing:
        return value
    numbers = tuple(each for each in value.alternatives if each.lanes & changing and _is_number(each.atom))
    if not numbers:
        return value
    taint = taint_of(GuardedUnion(tuple(each._replace(lanes=each.lanes & changing) for each in value.alternatives)))
    options = [Alternative(changing, UNCONDITIONAL, unknown(taint))]
    for each in value.alternatives:
        rest = each.lanes & ~changing if _is_number(each.atom) or is_plain(each.atom) else each.lanes
        if rest:
            options.append(each._replace(lanes=rest))
    return joined(options, lanes)


def _is_number(atom: Value) -> bool:
    return isinstance(atom, Const) and type(atom.value) in (int, float)


def outline(value: Value | None) -> object:
    """What a second pass over a loop could notice about a value."""
    if value is None:
        return None
    found = set()
    for each in alternatives(value):
        atom = each.atom
        if isinstance(atom, AbstractObject):
            taint = atom.taint
            what: object = (atom.type, atom.cls, bool(taint.local), taint.doubt, bool(taint.ranked))
        else:
            what = _identity(atom) if isinstance(atom, Const) else type(atom)
        found.add((each.lanes & RANKS, what))
    return found
