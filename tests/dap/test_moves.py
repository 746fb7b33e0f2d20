import pytest

from rankwise.dap.moves import rejoin_depth, to_catch_up
from rankwise.runtime.protocol.frames import Frame


@pytest.mark.parametrize(
    ("why", "movers", "held", "awaited", "towed"),
    [
        ("nobody waits", [0], [1], {}, set()),
        ("only those that it waits for", [0], [1, 2], {0: {1}}, {1}),
        ("through a rank that waits itself", [0], [2], {0: {1}, 1: {2}}, {2}),
        ("a rank that has done its step, for the focus", [0, 1], [1], {0: {1}}, {1}),
        ("but never the focus, for another", [0, 1], [0, 2], {1: {0, 2}}, set()),
        ("a bystander, for any stepping rank", [0, 1], [0, 2], {1: {2}}, {2}),
        ("not for a rank that is not stepping", [0], [0, 2], {1: {2}}, set()),
        ("a deadlock moves nobody", [0, 1], [2], {0: {1}, 1: {0}}, set()),
    ],
)
def test_who_is_moved_along_when_rank_0_has_the_focus(why, movers, held, awaited, towed):
    assert to_catch_up(0, movers, held, awaited) == towed, why


def stack(*functions):
    return tuple(Frame("train.py", 1, name, "torch" if name == "barrier" else None) for name in reversed(functions))


def test_where_a_rank_that_is_moved_along_stops():
    assert rejoin_depth(stack("main", "train", "save", "barrier"), stack("main", "train")) == 2
    assert rejoin_depth(stack("main", "barrier"), stack("main", "train", "save")) == 1
    assert rejoin_depth(stack("main", "serve", "barrier"), stack("main", "train")) == 2
