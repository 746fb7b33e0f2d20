"""`rankwise run` changes nothing in a job. These ranks have no torch."""

import os
import pty
import signal
import subprocess
import sys

import pytest

from tests.waiting import until
from tools.pythons import at_hand

COUNTS_SIGNALS = """
import os, signal, sys, time
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, _: os.write(1, f"got {signal.Signals(number).name}\\n".encode()))
print("ready", sys.stdin.isatty(), flush=True)
while not os.path.exists("go"):
    time.sleep(0.01)
print("finished", flush=True)
sys.exit(7)
"""
PYTHONS = at_hand()


def as_rank(code, python=sys.executable):
    return ("env", "RANK=0", python, "-c", code)


@pytest.mark.parametrize("python", PYTHONS.values(), ids=PYTHONS.keys())
def test_input_and_output_pass_untouched(job, python):
    code = "from sys import *; print(input(), end='\\r'); print(gettrace(), 'debugpy' in modules, file=stderr)"
    job.start(*as_rank(code, python), stdin=subprocess.PIPE)
    job.process.communicate(b"typed\n")
    assert job.wait() == 0
    assert (job.folder / "out").read_bytes() == b"typed\r"
    assert [line for line in job.errors.splitlines() if not line.startswith("rankwise:")] == ["None False"]
    assert job.report["verdict"] == "ok"
    assert [rank["rank"] for rank in job.report["ranks"]] == [0]


def test_a_program_that_joins_every_thread_still_ends(job):
    assert job.run(*as_rank("import threading; [each.join() for each in threading.enumerate()[1:]]")) == 0


def test_signals_and_the_exit_code_are_passed_on(job):
    job.start(*as_rank(COUNTS_SIGNALS))
    job.wait_for("ready")
    for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
        job.process.send_signal(number)
        job.wait_for(f"got {number.name}")
    (job.folder / "go").touch()
    assert job.wait() == 7
    assert job.out.count("got") == 3


def test_ctrl_c_at_a_terminal_arrives_once(job):
    keyboard, terminal = pty.openpty()
    job.start(*as_rank(COUNTS_SIGNALS), prefix=("setsid", "--ctty"), stdin=terminal)
    job.wait_for("ready True")
    os.write(keyboard, b"\x03")
    job.wait_for("got SIGINT")
    # Signals are passed on in order, so a second SIGINT would be here before this is.
    job.process.send_signal(signal.SIGUSR1)
    job.wait_for("got SIGUSR1")
    (job.folder / "go").touch()
    assert job.wait() == 7
    assert job.out.count("got SIGINT") == 1
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["INT", "TERM"])
def test_a_signal_for_the_whole_process_group_arrives_once(job, number):
    job.start(*as_rank(COUNTS_SIGNALS), start_new_session=True)
    job.wait_for("ready")
    os.killpg(job.process.pid, number)
    job.wait_for(f"got {number.name}")
    job.process.send_signal(signal.SIGUSR1)
    job.wait_for("got SIGUSR1")
    job.tell()
    assert job.wait() == 7
    assert job.out.count(f"got {number.name}") == 1


def test_the_job_outlives_us_and_keeps_its_traceback(job):
    code = COUNTS_SIGNALS.replace("sys.exit(7)", "signal.signal(signal.SIGPIPE, signal.SIG_DFL); 1 / 0")
    job.start(*as_rank(code), variables={"TMPDIR": str(job.folder)})
    job.wait_for("ready")
    job.process.kill()
    job.process.wait()
    (job.folder / "go").touch()
    until(lambda: not job.processes.pids(), "the job's end")
    assert "finished" in job.out
    assert "ZeroDivisionError" in job.errors


def test_a_redirected_traceback_stays_in_its_file(job):
    assert job.run("sh", "-c", "RANK=0 python -c '1 / 0' 2>log") == 1
    assert "ZeroDivisionError" in (job.folder / "log").read_text()
    assert "rank 0 failed first" in job.errors


def test_a_job_that_recovers_is_ok(job):
    assert job.run("sh", "-c", "export RANK=0; python -c '1 / 0' || python -c 'pass'") == 0
    assert job.errors.count("ZeroDivisionError: ") == 1
    assert job.report["verdict"] == "ok"


def test_a_new_attempt_is_not_mixed_with_one_whose_rank_0_was_never_seen(job):
    count = "TORCHELASTIC_RESTART_COUNT"
    assert job.run("sh", "-c", f"{count}=0 RANK=1 python -c '1 / 0' || {count}=1 RANK=0 python -c 'pass'") == 0
    assert "rank 1 failed first" in job.errors
    assert "The other ranks" not in job.errors
    assert (job.report["verdict"], [rank["rank"] for rank in job.report["ranks"]]) == ("ok", [0])


def test_a_killed_rank_is_named_whatever_started_it(job):
    assert job.run("sh", "-c", "RANK=0 python -c 'import os; os.kill(os.getpid(), 9)'; exit") == 137
    assert (job.report["verdict"], job.report["first_rank"]) == ("failure", 0)


@pytest.mark.parametrize(("crash", "number"), [("os.abort()", signal.SIGABRT), ("ctypes.string_at(1)", signal.SIGSEGV)])
def test_a_crash_keeps_its_signal_and_is_shown_with_its_line(job, crash, number):
    (job.folder / "train.py").write_text(f"import ctypes, os\ndef step():\n    {crash}\nstep()\n")
    assert job.run("env", "RANK=0", "python", "train.py") == 128 + number
    assert 'train.py", line 3, in step' in job.errors


def test_a_crash_does_not_wait_for_us_once_we_have_died(job):
    job.start(*as_rank(COUNTS_SIGNALS.replace("sys.exit(7)", "os.abort()")), variables={"TMPDIR": str(job.folder)})
    job.wait_for("ready")
    job.process.kill()
    job.tell()
    until(lambda: not job.processes.pids(), "the job's end")
    assert "finished" in job.out


def test_no_rank_at_all(job):
    assert job.run("python", "-c", "print('alone')") == 0
    assert "No rank attached" in job.errors


@pytest.mark.parametrize(
    ("chosen", "seen"),
    [({}, "2000 None"), ({"TORCH_NCCL_TRACE_BUFFER_SIZE": "0"}, "0 None"), ({"TORCH_FR_BUFFER_SIZE": "9"}, "None 9")],
)
def test_the_recorder_is_turned_on_unless_the_user_has_chosen(job, chosen, seen):
    code = "import os; print(*map(os.getenv, ['TORCH_NCCL_TRACE_BUFFER_SIZE', 'TORCH_FR_BUFFER_SIZE']))"
    assert job.run(*as_rank(code), variables=chosen) == 0
    assert job.out == f"{seen}\n"


def test_a_hook_that_fails_is_said_once_and_harms_nothing(job):
    (job.folder / "torch/multiprocessing").mkdir(parents=True)
    for name in ("__init__", "multiprocessing/__init__", "multiprocessing/spawn"):
        (job.folder / f"torch/{name}.py").touch()
    assert job.run("sh", "-ec", "for n in 0 1; do RANK=$n python -c 'import torch.multiprocessing.spawn'; done") == 0
    assert job.errors.count("This version of torch.multiprocessing.spawn is not as Rankwise expects") == 1


@pytest.mark.parametrize(
    ("options", "command", "exit_code", "said"),
    [
        ((), (), 2, "name the command"),
        ((), ("no-such-launcher",), 127, "cannot run no-such-launcher"),
        (("--hang-after", "-1"), ("true",), 2, "not a positive number"),
        (("--kill-after", "soon"), ("true",), 2, "not a positive number"),
        (("--report", "no/folder.json"), ("true",), 2, "cannot write the report"),
    ],
)
def test_bad_usage(job, options, command, exit_code, said):
    assert job.run(*command, options=options) == exit_code
    assert said in job.errors


def test_an_abort_stays_one_though_the_process_crashes_while_its_stacks_are_written(job):
    (job.folder / "train.py").write_text(
        "import contextlib, fcntl, os, signal, socket, termios, time\n"
        "def has_send_timeout(number):\n"
        "    with contextlib.suppress(OSError), socket.fromfd(number, socket.AF_UNIX, socket.SOCK_STREAM) as copy:\n"
        "        return any(copy.getsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, 16))\n"
        "[crash_log] = filter(has_send_timeout, range(3, 64))\n"
        # What comes while the watcher is still reading the greeting is dropped with that.
        "for _ in range(8):\n"
        "    os.write(crash_log, b'Fatal Python error: Aborted\\n\\n')\n"
        "    while any(fcntl.ioctl(crash_log, termios.TIOCOUTQ, bytes(4))):\n"
        "        time.sleep(0.01)\n"
        "os.kill(os.getpid(), signal.SIGSEGV)\n"
    )
    # A parent that never collects the exit code, so that it can surely be read.
    job.start("sh", "-c", "RANK=0 python train.py & exec sleep 3600")
    job.wait_for("failed first")
    assert "killed by SIGABRT" in job.errors
