"""Conditions: on which lanes, and for which values of the unknowns, something holds.

A condition is an ordered decision diagram. Each node looks at one variable, cuts the line of its possible values into
intervals, and has a child for each interval. For `k > 1 and mode == "a"`:

    mode:  ... "a" ...        k:  ... 1 | ... inf | ...
          NEVER  k  NEVER        NEVER   ALWAYS    NEVER

Neighbouring intervals with the same child are merged, a node with one interval is its child, and equal nodes are one
object. So two conditions mean the same exactly when they are the same object, and nothing needs a solver:

    (k > 1) & (k <= 1)             is NEVER, since the intervals do not overlap
    (mode == "a") & (mode == "c")  is NEVER, for the same reason
    (a & b) | (a & ~b)             is a

All constants lie on one line. The false ones come first: None, the empty containers, "" and 0. Then come the positive
numbers, the negative ones, the texts and any other name. So `x is None` excludes `if x`, and each takes one cut.

Two variables have a few fixed values: the lane, and the strategy. They come first in every diagram, so
`is_main or strategy is DeepSpeed` says at once what holds for each rank. The other variables follow from the newest to
the oldest, so that adding a fresh test to a long path takes one step.
"""

from __future__ import annotations

import itertools
import operator
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce
from typing import Any

from rankwise.analysis import limits
from rankwise.analysis.domain.lanes import EVERY, RANKS, Lanes
from rankwise.analysis.domain.taint import CLEAN, Taint

Cut = tuple[Any, ...]
"""A place on the line of values: (kind,) is where a kind starts, and (kind, value, 0) and (kind, value, 1) are just
before and just after a constant."""

_LANE_ORDER, _STRATEGY_ORDER = sys.maxsize, sys.maxsize - 1
_NONE, _EMPTY, _NO_TEXT, _ZERO, _POSITIVE, _NEGATIVE, _TEXT, _NAME = range(8)
_SIGNATURE_BITS = 256


class Diagrams:
    """The nodes of one analysis and the results of operations on them, which are all freed together."""

    def __init__(self) -> None:
        self.nodes: dict[object, Condition] = {}
        self.conjunctions: dict[object, Condition] = {}
        self.disjunctions: dict[object, Condition] = {}
        self.simplifications: dict[object, Condition] = {}
        self.strategy = Variable(self, _STRATEGY_ORDER, CLEAN)
        self._orders = itertools.count()

    def forget_results(self) -> None:
        """Frees what is kept only to save work. The nodes stay."""
        for results in (self.conjunctions, self.disjunctions, self.simplifications):
            results.clear()

    def variable(self, taint: Taint = CLEAN) -> Variable:
        return Variable(self, next(self._orders), taint)

    def either_way(self, taint: Taint = CLEAN) -> Condition:
        """A new condition that has nothing to do with any other."""
        return is_true(self.variable(taint))


class Variable:
    __slots__ = ("bit", "diagrams", "order", "taint")

    def __init__(self, diagrams: Diagrams, order: int, taint: Taint) -> None:
        self.diagrams = diagrams
        self.order = order
        self.bit = 1 << (order % _SIGNATURE_BITS + 2 if order < _STRATEGY_ORDER else _LANE_ORDER - order)
        self.taint = taint
        """Whether the ranks may disagree on its value."""


class Condition:
    __slots__ = (
        "_negation",
        "_of_strategy",
        "_signature",
        "_size",
        "_spans",
        "_taint",
        "_unknowns",
        "children",
        "cuts",
        "diagrams",
        "lanes",
        "order",
        "variable",
    )

    def __init__(self, variable: Variable, cuts: tuple[Cut, ...], children: tuple[Condition, ...]) -> None:
        self.variable = variable
        self.cuts = cuts
        self.children = children
        self.order = variable.order
        self.diagrams = variable.diagrams
        self.lanes: Lanes = EVERY
        """The lanes on which it can hold."""
        self._spans: Sequence[tuple[Lanes, Condition]] = ()
        """If it looks at the lane: its children that can hold, each with its lanes."""
        self._negation: Condition | None = None
        self._of_strategy: Condition | None = None
        self._taint: Taint | None = None
        self._unknowns: frozenset[Variable] | None = None
        size, signature = 1, variable.bit if children else 0
        for child in children:
            size += child._size
            signature |= child._signature
        self._size: int = size
        """A rough count of its nodes, which says when to count them."""
        self._signature: int = signature
        """The bits of its variables. Two conditions that share no bit have nothing to do with each other."""

    def __invert__(self) -> Condition:
        if self._negation is None:
            self._negation = _node(self.variable, self.cuts, [~child for child in self.children])
            self._negation._negation = self
        return self._negation

    def __and__(self, other: Condition) -> Condition:
        if self is other or other is ALWAYS or self is NEVER:
            return self
        if self is ALWAYS or other is NEVER:
            return other
        known = (other.diagrams if self.diagrams is _SHARED else self.diagrams).conjunctions
        return known.get((self, other)) or _combined(self, other, NEVER, ALWAYS, known)

    def __or__(self, other: Condition) -> Condition:
        if self is other or other is NEVER or self is ALWAYS:
            return self
        if self is NEVER or other is ALWAYS:
            return other
        known = (other.diagrams if self.diagrams is _SHARED else self.diagrams).disjunctions
        return known.get((self, other)) or _combined(self, other, ALWAYS, NEVER, known)

    def split(self, test: Condition) -> tuple[Condition, Condition]:
        """Where a test holds, and where it fails. It is noted how the two meet again, which is soon asked."""
        yes, no = self & test, self & ~test
        if yes is not NEVER and no is not NEVER and test.diagrams is not _SHARED:
            test.diagrams.disjunctions[yes, no] = self
            if self.children and len(test.unknowns) == 1 and test.variable.order < _STRATEGY_ORDER:
                test.diagrams.simplifications.update({(yes, self): test, (no, self): ~test})
        return yes, no

    def on(self, lanes: Lanes) -> Condition:
        """This condition, on some lanes only."""
        return self if self.lanes & lanes == self.lanes else self & _ON[lanes & EVERY]

    def lanes_with(self, other: Condition) -> Lanes:
        """The lanes on which both can hold. It is that of `self & other`, and takes no new node."""
        if not self._signature & other._signature & ~_LANE.bit:
            return self.lanes & other.lanes
        found = 0
        for ours, a in self._spans or ((EVERY, self),):
            for theirs, b in other._spans or ((EVERY, other),):
                if ours & theirs and _meet(a, b, set()):
                    found |= ours & theirs
        return found

    def implies(self, other: Condition) -> bool:
        return not _meet(self, ~other, set())

    def given(self, known: Condition) -> Condition:
        """A simpler condition that agrees with this one wherever `known` holds: `a & b` given `a` is `b`."""
        if not self._signature & known._signature:
            return self
        if self is known:
            return ALWAYS
        results = (known.diagrams if self.diagrams is _SHARED else self.diagrams).simplifications
        found = results.get((self, known))
        if found is None:
            if known.order > self.order:
                found = self.given(any_of(known.children))
            else:
                variable, cuts, pairs = _aligned(self, known)
                # An interval that cannot occur takes its neighbour's child, and so disappears.
                possible = [(at, a.given(b)) for at, (a, b) in enumerate(pairs) if b is not NEVER]
                found = _node(variable, [cuts[at - 1] for at, _ in possible[1:]], [child for _, child in possible])
            results[self, known] = found
        return found

    def without(self, forgets: Callable[[Variable], bool]) -> Condition:
        """What is left when some variables may have any value."""

        @cache
        def rest(node: Condition) -> Condition:
            children = [rest(child) for child in node.children]
            if not children:
                return node
            return any_of(children) if forgets(node.variable) else _node(node.variable, node.cuts, children)

        return rest(self)

    def of_job(self, lanes: Lanes = RANKS) -> Condition:
        """What must be true of a job, in the unknowns that all ranks share, for this to hold on one of these lanes."""
        found = self.diagrams.simplifications.get((self, lanes))
        if found is None:
            here = self.on(lanes)
            here = any_of(here.children) if here.variable is _LANE else here
            found = here.without(lambda variable: variable.taint.may_differ) if here.taint.may_differ else here
            self.diagrams.simplifications[self, lanes] = found
        return found

    def of_strategy(self) -> Condition:
        """What it says of the lane and the strategy alone."""
        if self.variable.order < _STRATEGY_ORDER:
            return NEVER if self is NEVER else ALWAYS
        if self._of_strategy is None:
            self._of_strategy = _node(self.variable, self.cuts, [child.of_strategy() for child in self.children])
        return self._of_strategy

    @property
    def taint(self) -> Taint:
        """That of all the variables on which it depends."""
        if self._taint is None:
            self._taint = reduce(operator.or_, (child.taint for child in self.children), self.variable.taint)
        return self._taint

    @property
    def unknowns(self) -> frozenset[Variable]:
        """Its variables, but for the lane and the strategy."""
        if self._unknowns is None:
            own = frozenset([self.variable] if 0 <= self.variable.order < _STRATEGY_ORDER else [])
            self._unknowns = own.union(*(child.unknowns for child in self.children))
        return self._unknowns

    def bounded(self) -> Condition:
        """This condition; or, if it has grown too large, a weaker one that has forgotten its older variables."""
        if self._size <= 8 * limits.PATH_NODES:  # Nodes that are shared have been counted many times.
            return self
        nodes, level = {self}, {self}
        while level := {child for node in level for child in node.children} - nodes:
            nodes |= level
        if len(nodes) <= limits.PATH_NODES:
            for node in nodes:
                node._size = min(node._size, len(nodes) // 2 + 1)
            return self
        orders = sorted(variable.order for variable in self.unknowns)
        oldest = orders[len(orders) // 2]

        @cache
        def newer(node: Condition) -> Condition:
            if node.variable.order <= oldest:
                return NEVER if node is NEVER else ALWAYS
            return _node(node.variable, node.cuts, [newer(child) for child in node.children])

        return newer(self).bounded()


def _combined(
    a: Condition, b: Condition, settled: Condition, idle: Condition, known: dict[object, Condition]
) -> Condition:
    """`&` or `|`: `settled` is the operand that decides the result, and `idle` the one that changes nothing."""
    if a is b or a is settled or b is idle:
        return a
    if b is settled or a is idle:
        return b
    key = a, b
    found = known.get(key)
    if found is None:
        if a.order < b.order:
            a, b = b, a
        cuts = a.cuts
        # Most nodes have two children, and the analysis spends more time here than anywhere else.
        if len(cuts) == 1 and (a.order > b.order or cuts == b.cuts):
            theirs = (b, b) if a.order > b.order else b.children
            low = _combined(a.children[0], theirs[0], settled, idle, known)
            high = _combined(a.children[1], theirs[1], settled, idle, known)
            found = low if low is high else _interned(a.variable, cuts, (low, high))
        else:
            variable, every, pairs = _aligned(a, b)
            found = _node(variable, every, [_combined(one, other, settled, idle, known) for one, other in pairs])
        known[key] = found
    return found


def _aligned(a: Condition, b: Condition) -> tuple[Variable, Sequence[Cut], Iterable[tuple[Condition, Condition]]]:
    """The first variable of the two, its intervals, and what each of them is in each interval."""
    if a.order > b.order:
        return a.variable, a.cuts, zip(a.children, itertools.repeat(b))
    if a.order < b.order:
        return b.variable, b.cuts, zip(itertools.repeat(a), b.children)
    if a.cuts == b.cuts:
        return a.variable, a.cuts, zip(a.children, b.children, strict=True)
    cuts = sorted({*a.cuts, *b.cuts})
    later = [(a.children[bisect_right(a.cuts, cut)], b.children[bisect_right(b.cuts, cut)]) for cut in cuts]
    return a.variable, cuts, [(a.children[0], b.children[0]), *later]


def _meet(a: Condition, b: Condition, tried: set[object]) -> bool:
    """Whether both can hold at once."""
    if a is NEVER or b is NEVER:
        return False
    if a is b or not a._signature & b._signature:
        return True
    if (a, b) not in tried:
        for one, other in _aligned(a, b)[2]:
            if one is not NEVER and other is not NEVER and _meet(one, other, tried):
                return True
        tried.add((a, b))
    return False


def _node(variable: Variable, cuts: Sequence[Cut], children: Sequence[Condition]) -> Condition:
    """The condition with these children, of which neighbours may be equal."""
    last = children[0]
    kept_cuts, kept = [], [last]
    for at, cut in enumerate(cuts, 1):
        if children[at] is not last:
            last = children[at]
            kept_cuts.append(cut)
            kept.append(last)
    return _interned(variable, tuple(kept_cuts), tuple(kept)) if kept_cuts else last


def _interned(variable: Variable, cuts: tuple[Cut, ...], children: tuple[Condition, ...]) -> Condition:
    """The one object for a node."""
    diagrams = variable.diagrams
    if diagrams is _SHARED:
        for child in children:
            diagrams = diagrams if child.diagrams is _SHARED else child.diagrams
    key = variable, cuts, children
    node = diagrams.nodes.get(key)
    if node is None:
        node = diagrams.nodes[key] = Condition(variable, cuts, children)
        if variable is _LANE:
            spans = [each for each in zip(_lanes_between(cuts), children, strict=True) if each[1] is not NEVER]
            node.diagrams, node._spans, node.lanes = diagrams, spans, sum([lanes for lanes, _ in spans])
    return node


@cache
def _lanes_between(cuts: tuple[Cut, ...]) -> list[Lanes]:
    starts = [0, *(cut[0] for cut in cuts), EVERY.bit_length()]
    return [(1 << end) - (1 << start) for start, end in itertools.pairwise(starts)]


def any_of(conditions: Iterable[Condition]) -> Condition:
    return reduce(operator.or_, conditions, NEVER)


def chosen_anew(choices: Sequence[Condition], diagrams: Diagrams) -> list[Condition]:
    """Small conditions in place of large ones that exclude each other. Each stays possible where it was."""
    selector = diagrams.variable(reduce(operator.or_, (each.taint for each in choices)))
    possible = [each.of_strategy() for each in choices]
    if len(set(possible)) == 1:
        return [possible[0] & one_of(selector, 1 << at, len(choices)) for at in range(len(choices))]
    found: list[Condition] = []
    for at, own in enumerate(possible):
        is_turn = one_of(selector, (2 << at) - 1, len(choices)) | ~any_of(possible[at + 1 :])
        found.append(own & is_turn & ~any_of(found))
    return found


def one_of(variable: Variable, mask: int, count: int) -> Condition:
    """A variable with the values 0 to `count` - 1 has one of those whose bit is set."""
    cuts = [(value,) for value in range(1, count)]
    return _node(variable, cuts, [ALWAYS if mask >> value & 1 else NEVER for value in range(count)])


def on_lanes(lanes: Lanes) -> Condition:
    return _ON[lanes]


def equals(variable: Variable, constant: object) -> Condition:
    if constant is None:
        return _interned(variable, ((_EMPTY,),), (ALWAYS, NEVER))
    if constant in ("", 0):
        kind = _NO_TEXT if constant == "" else _ZERO
        return _between(variable, (kind,), (kind + 1,))
    if isinstance(constant, int | float):
        place: Cut = (_POSITIVE if constant > 0 else _NEGATIVE, constant)
    else:
        place = (_TEXT, constant) if isinstance(constant, str) else (_NAME, repr(constant))
    return _between(variable, (*place, 0), (*place, 1))


def above(variable: Variable, number: float, or_equal: bool) -> Condition:
    if number < 0:
        return above(variable, 0, True) | _between(variable, (_NEGATIVE, number, int(not or_equal)), (_TEXT,))
    start = (_POSITIVE, number, int(not or_equal)) if number else (_ZERO if or_equal else _POSITIVE,)
    return _between(variable, start, (_NEGATIVE,))


def is_true(variable: Variable) -> Condition:
    return _interned(variable, ((_POSITIVE,),), (NEVER, ALWAYS))


def _between(variable: Variable, start: Cut, end: Cut) -> Condition:
    return _interned(variable, (start, end), (NEVER, ALWAYS, NEVER))


_SHARED = Diagrams()
"""Holds the conditions on the lane alone, which all analyses share."""
_LANE, _END = Variable(_SHARED, _LANE_ORDER, CLEAN), Variable(_SHARED, -1, CLEAN)
ALWAYS, NEVER = Condition(_END, (), ()), Condition(_END, (), ())
ALWAYS._negation, NEVER._negation, NEVER.lanes = NEVER, ALWAYS, 0
_ON = [one_of(_LANE, lanes, EVERY.bit_length()) for lanes in range(EVERY + 1)]
