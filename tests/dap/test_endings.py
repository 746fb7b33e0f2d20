"""However a session ends or fails to start, it says why and leaves nothing behind."""

import os
import signal
import socket
import stat
import sys
import venv

import pytest

from rankwise.runtime.protocol.codec import VERSION
from rankwise.runtime.protocol.messages import Hello, Notice, ProcessId, to_line
from tests.dap.client import SCRIPTS, Client, RefusedError
from tests.dap.plain import launch
from tests.waiting import PATIENCE, until

PLAIN = str(SCRIPTS / "plain.py")


@pytest.mark.parametrize("ending", ["disconnect", "terminate", "SIGTERM", "SIGKILL"])
def test_no_process_is_left(client, ending, tmp_path):
    """Rank 1 holds the GIL, each rank has a session of its own, and the shell leaves an orphan that ignores SIGTERM."""
    command = f"(trap '' TERM; setsid sleep 3600 &); python {SCRIPTS / 'start.py'} 2 {PLAIN} native"
    client.launch("plain.py", ["sleep"], command=command, python=sys.executable, syncTimeout=0.2)
    client.next_stop(ranks=1)
    folder = client.watch("json.loads(os.environ['RANKWISE_JOB'])['folder']", 0).strip("'")
    client.wait(lambda: client.output.count("ready") == 2, "both ranks")
    assert len(client.processes.pids()) >= 6
    if ending.startswith("SIG"):
        client.adapter.send_signal(getattr(signal, ending))
        until(lambda: not client.processes.pids(), "the end of every process")
    else:
        client.request(ending)
        assert set(client.processes.pids()) <= {client.adapter.pid}
        assert client.events("terminated")
    assert not os.path.exists(folder)


def test_nobody_else_can_get_in(client, tmp_path):
    launch(client, tmp_path, "count", ["print"])
    client.next_stop()
    assert [port for pid in client.processes.pids() for port in client.processes.listening_ports(pid)] == []
    address = client.watch("json.loads(os.environ['RANKWISE_JOB'])['address']", 0).strip("'")
    assert stat.S_IMODE(os.stat(os.path.dirname(address)).st_mode) == 0o700
    notice = to_line(Hello(VERSION, "guess", "event", ProcessId("here", 1))) + to_line(Notice("intruder"))
    for greeting in (notice.decode(), "[]", "\xff"):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(address)
            connection.sendall(greeting.encode() + b"\n")
            assert connection.recv(1) == b""
    assert client.marks() == ["print", "print"]
    assert "intruder" not in client.output


def test_a_launch_that_cannot_work_is_refused_with_the_reason(client, tmp_path):
    venv.create(tmp_path / "bare")
    bare = str(tmp_path / "bare/bin/python")
    (tmp_path / "bad.env").write_text("A=1\nwhat\n")
    client.request("initialize", adapterID="rankwise")
    for configuration, reason in [
        ({}, 'needs one of "program", "module" and "command"'),
        ({"program": PLAIN, "command": "true"}, 'has "program" and "command"'),
        ({"program": "/no/train.py"}, "There is no program /no/train.py"),
        ({"program": "a.ipynb"}, "is a notebook"),
        ({"program": PLAIN, "launcher": "mpirun"}, '"launcher" .* one of torchrun, accelerate, python'),
        ({"program": PLAIN, "nproc": 0}, '"nproc" .* 1 or more, not 0'),
        ({"program": PLAIN, "nproc": "2"}, '"nproc"'),
        ({"program": PLAIN, "args": "'open"}, '"args" cannot be split'),
        ({"program": PLAIN, "env": ["A=1"]}, '"env"'),
        ({"program": PLAIN, "ranks": [2]}, "names rank 2, but only 2"),
        ({"program": PLAIN, "cwd": "/no/folder"}, "/no/folder does not exist"),
        ({"program": PLAIN, "envFile": "/no/.env"}, "Cannot read .*/no/.env"),
        ({"program": PLAIN, "envFile": str(tmp_path / "bad.env")}, "bad.env:2 is not of the form"),
        ({"program": PLAIN, "python": "/no/python"}, "no Python interpreter /no/python"),
        ({"program": PLAIN, "python": "false"}, "does not work as a Python interpreter"),
        ({"program": PLAIN, "python": bare}, f"torch is not installed in {bare}.* rankwise.python"),
        ({"module": "nothing.here", "launcher": "python"}, "finds no module nothing.here"),
    ]:
        with pytest.raises(RefusedError, match=reason):
            client.request("launch", **configuration)
    assert client.processes.pids() == [client.adapter.pid]


@pytest.mark.parametrize(
    ("command", "exit_code", "said"),
    [
        ("no-such-launcher train.py", 127, "no-such-launcher: command not found"),
        ("echo early; exit 5", 5, "exited with code 5"),
        (f"RANK=0 python -I {PLAIN} show >/dev/null", 0, "-I, -E or -S"),
    ],
)
def test_a_command_that_starts_no_rank(client, command, exit_code, said):
    client.launch("plain.py", command=command, python=sys.executable)
    client.finish(exit_code)
    assert "No rank attached" in client.output
    assert said in client.output


def test_malformed_messages(client):
    for body in (b"{nope", b"[1]", b'{"type": "request"}', b"\xff\xfe"):
        client.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    source = {"path": PLAIN}
    for command, arguments, reason in [
        ("dance", {}, "not supported"),
        ("next", {"threadId": 1}, "No job"),
        ("next", {"threadId": None}, "lacks 'threadId'"),
        ("stackTrace", {"threadId": [1]}, r"'threadId' in the request stackTrace must be a whole number.*not \[1\]"),
        ("evaluate", {"expression": 5}, "'expression' .* must be a string"),
        ("setBreakpoints", {}, "lacks 'source'"),
        ("setBreakpoints", {"source": "a.py"}, "'source' .* must be an object"),
        ("setBreakpoints", {"source": source, "breakpoints": [{"line": 1}, {}]}, r"lacks 'breakpoints\[1\].line'"),
        ("setExceptionBreakpoints", {"filters": "raised"}, "must be a list"),
        ("rankwise/setStepping", {"stepping": "some"}, "must be all or one"),
    ]:
        with pytest.raises(RefusedError, match=reason):
            client.request(command, **arguments)
    assert client.output.count("a malformed DAP message was ignored") == 4
    client.write(b"Content-Length: many\r\n\r\n")
    assert client.adapter.wait(PATIENCE) == 2
    client.wait(lambda: "'many' is no Content-Length" in client.output, "the reason")


def test_a_fault_of_the_adapter_is_not_blamed_on_the_request():
    broken = "import rankwise.dap.session as s, rankwise.cli.main as m; s.Session._ranks = lambda *_: {}['x']; m.main()"
    client = Client([sys.executable, "-c", broken, "adapter"])
    try:
        with pytest.raises(RefusedError, match="internal error in rankwise/ranks: KeyError"):
            client.request("rankwise/ranks")
        assert "Traceback" in client.output
    finally:
        client.close()


def test_one_node_of_several_and_a_rank_inherited_from_the_cluster(client, tmp_path):
    ranks = [f"RANK={rank} LOCAL_RANK={rank - 2} WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 python {PLAIN} &" for rank in (2, 3)]
    command = f"python -c 'print(\"no rank\")'; {' '.join(ranks)} wait"
    client.launch("plain.py", ["print"], command=command, python=sys.executable, env={"RANK": "1"})
    client.next_stop()
    assert client.thread_names() == ["rank 2", "rank 3"]
    assert "This node runs ranks 2-3 of 4" in client.output
    assert "[rank 1]" not in client.output


@pytest.mark.parametrize("last_line", ["print('done')", "raise ValueError('late')"])
def test_the_end_of_a_loop_at_the_top_of_a_script_is_no_uncaught_exception(client, tmp_path, last_line):
    script = tmp_path / "loops.py"
    script.write_text(
        "class Loader:\n"
        "    left = 2\n"
        "    def __iter__(self):\n"
        "        return self\n"
        "    def __next__(self):\n"
        "        self.left -= 1\n"
        "        if self.left < 0:\n"
        "            raise StopIteration\n"
        "def forward():\n"
        "    return 1  # @forward\n"
        "for batch in Loader():\n"
        "    forward()  # @call\n"
        f"{last_line}\n"
    )
    client.launch(script, ["call"], program=str(SCRIPTS / "start.py"), args=["2", str(script)], launcher="python")
    client.next_stop()
    client.break_at("forward")
    client.resume()
    client.next_stop()
    client.break_at()
    client.step(0, "stepOut")
    client.resume()
    client.wait(lambda: client.events("terminated") or len(client.focus_changes) > 3, "an end or a stop")
    assert [each["text"] for each in client.focus_changes[3:]] == ["ValueError"] * ("raise" in last_line)
