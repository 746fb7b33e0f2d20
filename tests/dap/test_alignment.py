"""What counts as evidence that two ranks are in different iterations, and what does not."""

import sys

import pytest

from rankwise.agent import stacks
from rankwise.agent.debug import positions
from rankwise.dap import alignment
from rankwise.runtime.protocol.positions import Position


@pytest.mark.parametrize(
    ("loop", "counters"),
    [
        ("for step in range(3):", {"step": 2}),
        ("for step in range(first_step, 3):", {"step": 2}),
        ("for step, row in tqdm(enumerate('abc', start=1)):", {"step": 3}),
        ("for step in range(rank, 3):", {}),
        ("for step in range(start, 3):", {}),
        ("for index in [5, 9]:", {}),
        ("while done < 2:\n        done += 1", {"done": 2}),
    ],
)
def test_a_counter_is_a_number_that_starts_alike_on_every_rank(loop, counters, tmp_path):
    source = f"def train(rank=1, start=1, first_step=1, done=0, tqdm=iter):\n    {loop}\n        look()\n"
    (tmp_path / "train.py").write_text(source)
    seen = []
    namespace = {"look": lambda: seen.append(positions.of(stacks.from_frame(sys._getframe(1))[:1], is_rank=False))}
    exec(compile(source, tmp_path / "train.py", "exec"), namespace)
    namespace["train"]()
    assert {each.name: each.value for each in seen[-1].counters} == counters


@pytest.mark.parametrize(
    ("why", "other", "apart"),
    [
        ("it has passed once too, and waits further on", Position(site="b", passes={"a": 1}), False),
        ("it has no reason to come here", Position(site="b"), False),
        ("it has gone round once more", Position(site="b", passes={"a": 2}), True),
        ("a collective more, on another line", Position(site="b", collectives={"0": 8}), False),
        ("a collective more, on the same line", Position(site="a", passes={"a": 1}, collectives={"0": 8}), True),
        ("a group of its own", Position(site="a", passes={"a": 1}, collectives={"0": 7, "1": 3}), False),
    ],
)
def test_ranks_in_a_loop_without_a_counter(why, other, apart):
    here = Position(site="a", passes={"a": 1}, collectives={"0": 7})
    assert bool(alignment.differences({0: here, 1: other})) == apart, why


def test_passes_count_only_from_a_moment_when_the_ranks_were_together():
    position = Position(passes={"a": 5, "b": 2})
    assert alignment.since(position, {"a": 3, "b": 2}).passes == {"a": 2}
    assert alignment.since(position, None).passes == {}
