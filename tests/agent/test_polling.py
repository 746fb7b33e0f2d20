"""Which loops count as getting on with the work, seen from inside them."""

import sys
from dataclasses import replace

import pytest

from rankwise.agent import polling, stacks
from rankwise.agent.threads import Threads

LOOPS = {
    "while not look(): pass": True,
    "while True:\n    for name in 'ab':\n        look()": True,
    "while (\n    1 < 2\n):\n    text = '''\nat the margin'''\n# a comment\n    look()": True,
    "def ready():\n    return look()\nwhile not ready():\n    pass": True,
    "import itertools\nfor attempt in itertools.count():\n    look()": True,
    "for attempt in range(999):\n    if look():\n        break\n    time.sleep(1)": True,
    "for step in range(999):\n    look()\n    time.sleep(1)\nfor other in 'ab':\n    break": False,
    "for name in 'ab':\n    look()": False,
    "while len(''):\n    pass\nif True:\n    look()": False,
    "while len(''):\n    pass\ndef work():\n    look()\nwork()": False,
}


class LookedError(Exception):
    """Ends the loop, with the stack as it was."""


def stack_in(source, folder):
    def look():
        raise LookedError([each for each in stacks.from_frame(sys._getframe(1)) if each[0].f_globals is namespace])

    namespace, path = {"look": look}, folder / "train.py"
    path.write_text(source)
    with pytest.raises(LookedError) as looked:
        exec(compile(source, path, "exec"), namespace)
    return looked.value.args[0]


@pytest.mark.parametrize(("source", "polls"), LOOPS.items())
def test_a_loop_that_may_never_end_is_polling(tmp_path, source, polls):
    running = stack_in(source, tmp_path)
    assert polling.is_polling(running, stacks.describe(running)) == polls


@pytest.mark.parametrize(
    ("source", "polls"),
    [("def f():\n    look()\nwhile True:\n    f()", False), ("def f():\n    while 1: look()\nf()", True)],
    ids=["a loop that runs a model", "a model that runs a loop"],
)
def test_a_training_loop_is_not_polling(tmp_path, source, polls):
    running = stack_in(source, tmp_path)
    inner, outer = stacks.describe(running)
    module = replace(outer, filename="/torch/nn/modules/module.py", library="torch")
    assert polling.is_polling([running[0], running[0], running[1]], (inner, module, outer)) == polls


@pytest.mark.parametrize(("loop", "moves_on"), [("while True", False), ("for name in 'abcdef'", True)])
def test_a_thread_that_keeps_moving_need_not_move_on(tmp_path, monkeypatch, loop, moves_on):
    source, path = f"def work():\n    {loop}:\n        yield\n        yield\n", tmp_path / "train.py"
    path.write_text(source)
    exec(compile(source, path, "exec"), namespace := {})
    work, threads = namespace["work"](), Threads()
    monkeypatch.setattr(stacks, "innermost_frames", lambda: {1: work.gi_frame})
    for _ in range(8):
        next(work)
        [thread] = threads.describe()
    assert (thread.busy, thread.polling, thread.idle_for == 0) == (True, not moves_on, moves_on)
