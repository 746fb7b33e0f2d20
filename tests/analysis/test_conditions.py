"""Decision diagrams against truth tables, and the limits against their page."""

import itertools
from pathlib import Path
from random import Random

import pytest

from rankwise.analysis import limits
from rankwise.analysis.domain.conditions import ALWAYS, NEVER, Diagrams, above, any_of, equals, is_true, on_lanes

WORLDS = list(itertools.product(range(5), (None, -3, -1, 0, 1, 2), ("", "a", "c"), (0, 1)))


class Formulas:
    """Each is a diagram with the set of worlds in which it holds: a lane, and a value for each of three variables."""

    def __init__(self, seed):
        self.random = Random(seed)
        diagrams = Diagrams()
        self.variables = count, mode, flag = [diagrams.variable() for _ in range(3)]
        self.atoms = [
            (on_lanes(0b00001), lambda lane, *_: lane == 0),
            (on_lanes(0b10101), lambda lane, *_: lane in (0, 2, 4)),
            (above(count, 1, or_equal=False), lambda _, count, *rest: count == 2),
            (above(count, -1, or_equal=True), lambda _, count, *rest: count in (-1, 0, 1, 2)),
            (above(count, 0, or_equal=False), lambda _, count, *rest: count in (1, 2)),
            (equals(count, 0), lambda _, count, *rest: count == 0),
            (is_true(mode), lambda *world: bool(world[2])),
            (equals(count, None), lambda _, count, *rest: count is None),
            (is_true(count), lambda _, count, *rest: bool(count)),
            (equals(mode, "a"), lambda *world: world[2] == "a"),
            (equals(mode, "c"), lambda *world: world[2] == "c"),
            (is_true(flag), lambda *world: bool(world[3])),
        ]

    def any(self, depth=3):
        if not depth:
            condition, test = self.random.choice(self.atoms)
            return condition, {world for world in WORLDS if test(*world)}
        (a, ours), (b, theirs) = self.any(depth - 1), self.any(self.random.randrange(depth))
        return self.random.choice([(a & b, ours & theirs), (a | b, ours | theirs), (~a, set(WORLDS) - ours)])

    def point(self, world):
        condition = on_lanes(1 << world[0])
        for variable, value in zip(self.variables, world[1:], strict=True):
            condition &= equals(variable, value)
        return condition


@pytest.mark.parametrize("seed", range(20))
def test_operations_agree_with_truth_tables(seed):
    formulas = Formulas(seed)
    (a, ours), (b, theirs) = formulas.any(), formulas.any()
    yes, no = a.split(b)
    assert {world for world in WORLDS if formulas.point(world).implies(yes)} == ours & theirs
    assert yes | no is a
    assert yes & no is NEVER
    assert a.lanes_with(b) == yes.lanes
    assert b.given(a) & a is yes
    assert yes.given(a) & a is yes
    assert ~(~a | ~b) is yes


def test_intervals_exclude_each_other():
    count = Diagrams().variable()
    assert above(count, 3, or_equal=True).implies(above(count, 1, or_equal=False))
    assert equals(count, None) & is_true(count) is NEVER
    assert any_of([above(count, 1, or_equal=False), ~above(count, 1, or_equal=False)]) is ALWAYS


def test_every_limit_is_on_the_architecture_page():
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text(encoding="utf-8")
    for name, value in vars(limits).items():
        if name.isupper():
            assert any(f"`{name}`" in row and f"{value:,}" in row for row in page.split("\n")), name
