"""Builds guarded unions, keeps them small, and narrows them to what a path allows."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from rankwise.analysis import limits
from rankwise.analysis.domain.conditions import ALWAYS, NEVER, Condition, Variable, any_of, chosen_anew
from rankwise.analysis.domain.lanes import RANKS, Lanes
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Topic
from rankwise.analysis.domain.unions import alternatives, atoms, class_of, contents_of, is_left_behind, taint_of
from rankwise.analysis.domain.values import (
    AbstractObject,
    Alternative,
    Bound,
    Const,
    Dictionary,
    External,
    GuardedUnion,
    Predicate,
    Series,
    Text,
    Value,
    Wrapper,
    unknown,
)

_PLAIN_FIELDS = frozenset({"born", "fields", "taint", "name", "parent", "derived", "size", "pieces"})


def is_plain(atom: Value) -> bool:
    """Whether nothing is known of it but its taint, and where it came from."""
    return type(atom) in (AbstractObject, Text) and _PLAIN_FIELDS.issuperset(atom.__dict__)


def _is_interchangeable(atom: Value) -> bool:
    """Whether nothing is lost when it is merged with another unknown: no condition speaks of it yet."""
    return is_plain(atom) and not atom.taint.doubt and Variable not in (atom.__dict__.get("derived") or ())


def _identity(atom: Value) -> object:
    if type(atom) is Const:
        return (type(atom.value), atom.value, atom.taint.ranked is None, atom.world)
    if type(atom) is Bound:
        return (atom.function, atom.receiver)
    if type(atom) is External:
        return (atom.name, atom.receiver)
    return atom


def union(options: Iterable[Alternative]) -> Value:
    """The smallest value that stands for these alternatives."""
    merged: dict[object, Alternative] = {}
    given = list(options)
    if len(given) > limits.DATA_ALTERNATIVES:
        given = without_features(given)
    for option in given:
        if option.when is not NEVER:
            key = _identity(option.atom)
            earlier = merged.get(key)
            merged[key] = (
                option if earlier is None else Alternative((earlier.when | option.when).bounded(), earlier.atom)
            )
    found = list(merged.values())
    if len(found) > 1:
        found = _with_fewer_unknowns(found)
    if len(found) > limits.ALTERNATIVES:
        found = _with_fewer_alternatives(found)
    if len(found) < 2:
        return found[0].atom if found else AbstractObject()
    unknowns = {variable for when, _ in found for variable in when.unknowns}
    if len(unknowns) > limits.CHOICE_VARIABLES:
        choices = chosen_anew([when for when, _ in found], unknowns.pop().diagrams)
        found = list(map(Alternative, choices, (atom for _, atom in found)))
    return GuardedUnion(tuple(found))


def _with_fewer_unknowns(options: list[Alternative]) -> list[Alternative]:
    """Unknowns that the same ranks may have become one."""
    kept: dict[object, Alternative] = {}
    for option in options:
        key = option.when.lanes & RANKS if _is_interchangeable(option.atom) else option
        earlier = kept.get(key)
        kept[key] = Alternative(earlier.when | option.when, _either(earlier.atom, option.atom)) if earlier else option
    if len(kept) == 2 and 0 in kept and any(type(key) is int and key for key in kept):
        return [Alternative(ALWAYS, kept[next(key for key in kept if key)].atom)]
    return list(kept.values())


def _either(a: Value, b: Value) -> Value:
    """The same unknown each time for the same two, so that what one test shows of it holds in the next."""
    taint = a.taint | b.taint
    if not isinstance(a, AbstractObject) or taint.local:
        return unknown(taint)
    return a.remembered(("|", b), lambda: unknown(taint))


def _with_fewer_alternatives(options: list[Alternative]) -> list[Alternative]:
    """All but the most telling alternatives become one unknown."""

    def dullness(option: Alternative) -> int:
        if type(option.atom) is Wrapper or option.when.lanes & RANKS != RANKS:
            return 0
        return 2 if type(option.atom) in (Const, Predicate) or is_plain(option.atom) else 1

    options.sort(key=dullness)
    kept = [option for option in options[: limits.ALTERNATIVES - 1] if dullness(option) < 2]
    rest = tuple(options[len(kept) :])
    return [*kept, Alternative(any_of(when for when, _ in rest), unknown(taint_of(GuardedUnion(rest))))]


def is_featureless(atom: Value) -> bool:
    """Whether it is mere data, which no rule looks at: a number, a text, a path, or a collection of such."""
    if type(atom) is Const:
        return type(atom.value) in (int, float, str) and not (atom.literal or atom.world) and atom.taint is CLEAN
    if type(atom) in (Series, Dictionary) and isinstance(atom, AbstractObject):
        inside = (each for value in contents_of(atom) for each in atoms(value))
        return all(not each.taint.ranked and (type(each) in (Const, Text) or is_plain(each)) for each in inside)
    return type(atom) is Text or is_plain(atom)


def without_features(options: list[Alternative]) -> list[Alternative]:
    """Where mere data meets an unknown on the same ranks, they become one unknown."""
    groups: dict[Lanes, list[Alternative]] = {}
    kept = []
    for option in options:
        if is_featureless(option.atom) and not option.when.taint.local:
            groups.setdefault(option.when.lanes & RANKS, []).append(option)
        else:
            kept.append(option)
    for group in groups.values():
        if len({atom for _, atom in group}) < 2 or not any(is_plain(atom) for _, atom in group):
            kept += group
            continue
        taints = (atom.taint | DOUBT if when.taint.doubt else atom.taint for when, atom in group)
        is_whole = len(group) == len(options)
        kept.append(
            Alternative(
                ALWAYS if is_whole else any_of(when for when, _ in group), unknown(reduce(operator.or_, taints))
            )
        )
    return kept


def under(value: Value, when: Condition) -> list[Alternative]:
    """The alternatives of a value that counts only under a condition."""
    if type(value) is not GuardedUnion:
        return [Alternative(when, value)]
    return [Alternative(both, atom) for own, atom in value.alternatives if (both := own & when) is not NEVER]


def choice(when: Condition, then: Value, otherwise: Value) -> Value:
    return union([*under(then, when), *under(otherwise, ~when)])


def mapped(value: Value, lanes: Lanes, change: Callable[[Value], Value]) -> Value:
    if type(value) is not GuardedUnion:
        return change(value)
    present = (each for each in value.alternatives if each.when.lanes & lanes)
    return union([option for when, atom in present for option in under(change(atom), when.on(lanes))])


def paired(left: Value, right: Value, lanes: Lanes, change: Callable[[Value, Value], Value]) -> Value:
    if type(right) is not GuardedUnion:
        return mapped(left, lanes, lambda atom: change(atom, right))
    options: list[Alternative] = []
    for when, a in alternatives(left, lanes):
        for both, b in under(right, when.on(lanes)):
            options += under(change(a, b), both)
    return union(options)


def narrowed(value: GuardedUnion, path: Condition) -> Value:
    """The value on a path: without the alternatives that the path's condition rules out."""
    if value.narrowed is not None and value.narrowed[0] is path:
        return value.narrowed[1]
    kept = []
    for option in value.alternatives:
        lanes = option.when.lanes_with(path)
        if lanes:
            kept.append(
                option if lanes == option.when.lanes & path.lanes else option._replace(when=option.when.on(lanes))
            )
    result: Value = value
    if len(kept) < 2:
        result = kept[0].atom if kept else unknown(DOUBT)
    elif tuple(kept) != value.alternatives:
        result = GuardedUnion(tuple(kept))
    value.narrowed = path, result
    return result


def widened(value: Value) -> Value:
    """Forgets the numbers that a loop changes, on the lanes where it changes them."""
    if type(value) is not GuardedUnion:
        return value
    counts = [each for each in value.alternatives if _is_number(each.atom) or is_plain(each.atom)]
    seen = changing = 0
    for when, _ in counts:
        changing |= seen & when.lanes
        seen |= when.lanes
    if not any(when.lanes & changing and _is_number(atom) for when, atom in counts):
        return value
    changed = tuple(Alternative(when.on(changing), atom) for when, atom in counts)
    options = [Alternative(any_of(when for when, _ in changed), unknown(taint_of(GuardedUnion(changed))))]
    options += [each._replace(when=each.when.on(~changing)) if each in counts else each for each in value.alternatives]
    return union(options)


def _is_number(atom: Value) -> bool:
    return isinstance(atom, Const) and type(atom.value) in (int, float)


def is_news(before: Value, after: Value | None, lanes: Lanes, numbers_matter: bool) -> bool:
    """Whether another pass of a loop, on these ranks, could notice that a value has changed."""
    if after is before or after is None:
        return False
    if is_left_behind(after, lanes) and not is_left_behind(before, lanes):
        return True
    for lane in {lanes & RANKS & when.lanes for when, _ in alternatives(after)} - {0}:
        known = {_outline(atom, numbers_matter) for atom in atoms(before, lane)}
        for atom in atoms(after, lane):
            is_covered = type(atom) is Const and _UNKNOWN in known
            if not is_covered and _outline(atom, numbers_matter) not in known:
                return True
    return False


_UNKNOWN = ("", None, False, False, False)


def _outline(atom: Value, numbers_matter: bool) -> object:
    if isinstance(atom, AbstractObject):
        return atom.type, class_of(atom), bool(atom.taint.local), atom.taint.doubt, bool(atom.taint.ranked)
    if _is_number(atom) and not numbers_matter and atom.taint is CLEAN:
        return _UNKNOWN
    return _identity(atom) if isinstance(atom, Const) else type(atom)


def held(values: Iterable[Value]) -> tuple[Value, ...]:
    """What a container is remembered to hold."""
    return tuple(sorted(dict.fromkeys(values), key=is_plain)[: limits.ALTERNATIVES])


def joined_field(name: str, values: Sequence[Any]) -> object:
    """The state of an object after paths have met. What may have happened to it on one of them is kept."""
    given = [value for value in values if value is not None]
    if name in ("items", "size", "is_exact", "derived"):
        return values[0] if len(given) == len(values) and all(value == given[0] for value in given) else None
    if name == "holds":
        return held(each for value in given for each in value)
    if name == "taint":
        agreed = (each for each in given if each.topics & Topic.AGREED and not each.may_differ)
        return next(agreed, None) or reduce(operator.or_, given, CLEAN)
    return reduce(operator.or_, given) if given and name in ("traits", "is_dynamic") else next(iter(given), None)
