"""Launch scripts as people write them: they replace PYTHONPATH, and pipe their output."""

import sys

import pytest

from tests.dap.client import SCRIPTS

START = f"python {SCRIPTS / 'start.py'} 2 {SCRIPTS / 'plain.py'}"


def launch(client, folder, script, marks=(), shell="bash"):
    (folder / "train.sh").write_text(script)
    client.launch("plain.py", marks, command=f"{shell} train.sh", python=sys.executable, cwd=str(folder))


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_a_script_may_replace_pythonpath_and_pipe_into_tee(client, shell, tmp_path):
    launch(client, tmp_path, f"set -eu\nexport PYTHONPATH=$PWD\n{START} 2>&1 | tee log\n", ["print"], shell)
    client.next_stop()
    assert client.console(f"{str(tmp_path)!r} in sys.path") == "ranks 0-1: True"
    client.resume()
    client.next_stop()
    client.resume()
    client.finish()
    for rank in (0, 1):
        assert f"[rank {rank}] total 10 8\n" in client.output
        assert f"[rank {rank}] to stderr\n" in client.output
    log = (tmp_path / "log").read_text()
    assert [log.count(text) for text in ("total 10 8\n", "native \N{SNOWMAN}", "[rank")] == [2, 2, 0]


def test_where_nothing_can_work_the_cause_is_named_and_breakpoints_turn_grey(client, tmp_path):
    launch(
        client, tmp_path, f"echo start\nRANK=0 PYTHONPATH=. {sys.executable} {SCRIPTS / 'plain.py'} show\n", ["print"]
    )
    client.finish()
    reason = (
        "No rank attached: train.sh:2 replaces PYTHONPATH for a program that it names by its path. "
        "Keep what was there, as in PYTHONPATH=src:$PYTHONPATH."
    )
    assert reason in client.output
    assert client.events("breakpoint")[-1]["breakpoint"].items() >= {"verified": False, "message": reason}.items()
