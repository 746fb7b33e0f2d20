"""What `rankwise explain` makes of logs."""

import gzip
import re
import textwrap

import pytest

from tests.explain.made_up import LOST, TORCH, cancelled, dump_signal, steps, torchrun, traceback, watchdog

BAD = "ValueError: bad batch"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
GLOO_TIMEOUT = "RuntimeError: [unbound_buffer.cc:78] Timed out waiting 5000ms for recv operation to complete"
GARBAGE = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate more than 1EB memory."
BRIDGES = "node1:7:7 [0] NCCL INFO NET/Socket : Using [0]eth0:10.0.0.7<0> [1]veth12ab:fe80::1%veth12ab<0>\n"
NCCL = "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:77, unhandled system error"
STORE_WAIT = "torch.distributed.DistStoreError: wait timeout after 600000ms, keys: /default_pg/0"
NO_PARAMETERS = (
    "RuntimeError: DDP expects same model across all ranks, but Rank 1 has 9 params, while rank 0 has inconsistent 0 "
    "params."
)
TORCHRUN_STARTS = "W0301 03:00:00.0 6999 run.py:766] Setting OMP_NUM_THREADS environment variable for each process\n"
DEEPSPEED_STARTS = "[2026-03-01 03:00:00,001] [INFO] [launch.py:164:main] dist_world_size=4\n"
STEP_CANCELLED = cancelled("").replace("JOB 4242", "STEP 4242.0")
TRAINED = "{'train_runtime': 812.1, 'train_samples_per_second': 4.2}\n"
NOISE = "ModuleNotFoundError: No module named 'apex'\n"
OUTPUT = "train 2.31 val 2.40 41 ms\n" * 150
TRITON = (
    "[rank0]:E0301 03:00:00.1 7 select_algorithm.py:9] No valid triton configs. OutOfMemoryError: out of resource\n"
)


def srun(tasks, fate):
    return f"srun: error: node1: tasks {tasks}: {fate}\n"


def deepspeed(code):
    return f"[ERROR] [launch.py:325:sigkill_handler] ['python'] exits with return code = {code}\n"


def caught(message, where):
    return traceback(message).replace("<module>", where)


def timeouts(ranks, **how):
    return "".join(watchdog(rank, **how) for rank in ranks)


def lost(*ranks):
    return "".join(traceback(LOST, rank, call="all_reduce") for rank in ranks)


def labelled(label, text):
    return textwrap.indent(text, label, lambda _: True)


LATE = steps(5) + timeouts([0, 1, 3]) + torchrun({1: -6, 0: -6, 2: -15, 3: -6})
CRASH = steps(5) + lost(0) + traceback(OOM, 2) + lost(1) + torchrun({0: 1, 1: -15, 2: 1})

CASES = {
    "the rank that prints no timeout": (LATE, "timeout", [2]),
    "with no prefixes": (timeouts([1, 2, 3], prefixed=False), "timeout", [0]),
    "the last rank, known only by its process id": (
        timeouts([0, 1, 2]) + torchrun({0: -6, 1: -6, 2: -6, 3: -15}, lists_the_ended=False),
        "timeout",
        [3],
    ),
    "the last rank, known only by the world size": ("world_size=4\n" + timeouts([0, 1, 2]), "timeout", [3]),
    "too many are silent": (timeouts([5]), "timeout", []),
    "all have timed out": (timeouts(range(4)), "timeout", []),
    "another node's log is missing": ("World size: 16\n" + timeouts([0, 1, 2, 3, 4, 5, 6]), "timeout", [7]),
    "only the second node's log": (timeouts(range(8, 16)), "timeout", []),
    "a whole node is silent": ("World size: 32\n" + timeouts([*range(8), *range(16, 32)]), "timeout", [*range(8, 16)]),
    "ranks within a group": (
        "".join(watchdog(rank, group="7", in_group=rank // 4) for rank in (1, 5, 13)),
        "timeout",
        [9],
    ),
    "ranks that wait in two groups for a third": (
        watchdog(0) + watchdog(1, number=90, group="3") + watchdog(3),
        "timeout",
        [2],
    ),
    "counters tell the late from those that were ended first": (
        watchdog(0) + dump_signal(1, 814, 811) + dump_signal(2, 811, 811) + dump_signal(3, 812, 811),
        "timeout",
        [2],
    ),
    "one rank is behind": (timeouts([0, 1, 2], number=813) + watchdog(3), "timeout", [3]),
    "one rank is in another collective": (timeouts([0, 1, 2]) + watchdog(3, name="BROADCAST"), "timeout", [3]),
    "torch names the late": (
        timeouts([0]) + "\t [5, 6] finished collective #811, but didn't join collective #812 (count from 1)\n",
        "timeout",
        [5, 6],
    ),
    "gloo's late rank loses its connection when it comes": (
        traceback(GLOO_TIMEOUT, 0, call="barrier") + traceback(GLOO_TIMEOUT, 2, call="barrier") + lost(1),
        "timeout",
        [1],
    ),
    "an error that is printed after the timeouts which it caused": (
        timeouts([0, 1]) + traceback(OOM, 2),
        "out-of-memory",
        [2],
    ),
    "an error that comes of a rank's own timeout": (
        timeouts([0, 1, 3]) + traceback("RuntimeError: CUDA error: unspecified launch failure", 0),
        "timeout",
        [2],
    ),
    "an error with no rank, and those that waited for it": (
        traceback(OOM) + timeouts([0, 1, 3], prefixed=False),
        "out-of-memory",
        [2],
    ),
    "the first error among follow-on ones, whatever torchrun says": (CRASH, "out-of-memory", [2]),
    "an error with no prefix, placed by torchrun": (
        traceback(BAD) + traceback(LOST) + torchrun({1: 1, 0: -15}, first_rank=8),
        None,
        [9],
    ),
    "errors with no prefix that cannot be placed": (
        traceback(LOST) + traceback(OOM) + torchrun({0: 1, 1: 1}),
        "out-of-memory",
        [],
    ),
    "only a follow-on error": (lost(0, 1) + torchrun({0: 1, 1: 1}), None, []),
    "a rank that left early": (lost(0, 2) + torchrun({2: 1, 0: -15}), "peer-exited", [1]),
    "a killed rank": (lost(0) + torchrun({1: -9, 0: 1}), "killed", [1]),
    "a kill that SLURM explains": (
        torchrun({1: -9, 0: -15}) + "slurmstepd: error: Detected 1 oom_kill event in StepId=42.0.\n",
        "out-of-memory",
        [1],
    ),
    "a rank that torchrun had to kill": (
        timeouts([0, 1])
        + "Unable to shutdown process 7002 via 15, forcefully exiting via 9\n"
        + torchrun({0: -6, 1: -6, 2: -9}),
        "timeout",
        [2],
    ),
    "srun's tasks as ranks": (
        labelled("0: ", traceback(LOST))
        + labelled("3: ", traceback(OOM))
        + "srun: error: node1: task 0: Exited with exit code 1\n",
        "out-of-memory",
        [3],
    ),
    "srun's tasks as nodes": (
        labelled("1: ", traceback(OOM) + torchrun({2: 1}, 4)) + "srun: error: node2: task 1: Exited with exit code 1\n",
        "out-of-memory",
        [6],
    ),
    "a task that was killed": (
        "srun: error: node2: task 5: Killed\nsrun: error: node1: tasks 0-3: Terminated\n",
        "killed",
        [5],
    ),
    "mp.spawn": (
        traceback("torch.multiprocessing.spawn.ProcessRaisedException: ")
        + "\n-- Process 1 terminated with the following error:\n"
        + traceback(OOM),
        "out-of-memory",
        [1],
    ),
    "mp.spawn and a signal": (
        traceback("torch.multiprocessing.spawn.ProcessExitedException: process 3 terminated with signal SIGBUS"),
        "shared-memory",
        [3],
    ),
    "a script with @record": (
        torchrun({1: 1}).removesuffix("<N/A>\n") + textwrap.indent(traceback(OOM), "  ").lstrip(),
        "out-of-memory",
        [1],
    ),
    "gloo's abort": (
        "  what():  [enforce fail at pair.cc:456] op.preamble.length <= op.nbytes. 72 vs 4\n"
        + lost(1)
        + torchrun({0: -6, 1: 1}),
        "size-mismatch",
        [0],
    ),
    "an error in a DataLoader worker": (
        traceback(
            f"RuntimeError: Caught RuntimeError in DataLoader worker process 0.\nOriginal {traceback('MemoryError')}", 1
        ),
        "out-of-memory",
        [1],
    ),
    "NCCL's last error": (
        traceback(f"{NCCL}\nLast error:\nDuplicate GPU detected : rank 0 and rank 1", 1),
        "duplicate-gpu",
        [1],
    ),
    "NCCL's warning": (
        "node1:77:78 [0] ibvwrap.cc:9 NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory\n"
        + traceback(NCCL, 0),
        "locked-memory",
        [0],
    ),
    "a warning that has nothing to do with the error": (
        "[W socket.cpp:4] [c10d] The server socket has failed to bind (errno: 98 - Address already in use).\n"
        + traceback(BAD, 0),
        None,
        [0],
    ),
    "unused parameters": (
        traceback(
            "RuntimeError: Expected to have finished reduction in the prior iteration before starting a new one.", 0
        ),
        "unused-parameters",
        [0],
    ),
    "a parameter marked twice": (
        traceback("RuntimeError: Expected to mark a variable ready only once."),
        "marked-ready-twice",
        [],
    ),
    "a lambda that cannot be pickled": (
        traceback("AttributeError: Can't pickle local object 'main.<locals>.<lambda>'", 0),
        "unpicklable",
        [0],
    ),
    "no launcher": (traceback("KeyError: 'LOCAL_RANK'"), "no-launcher", []),
    "the launcher's own error": (
        traceback("torch.distributed.elastic.rendezvous.api.RendezvousConnectionError: The connection has failed."),
        "rendezvous",
        [],
    ),
    "the time limit, and what follows from it": (
        steps(9) + cancelled() + lost(1) + torchrun({0: -9}),
        "time-limit",
        [],
    ),
    "an error, and then the time limit": (traceback(OOM, 3) + cancelled(), "out-of-memory", [3]),
    "an error that the job outlived, and then the time limit": (
        traceback(OOM) + steps(9) + cancelled(),
        "time-limit",
        [],
    ),
    "an error that the job outlived, and then another": (
        traceback(OOM) + steps(9) + traceback(BAD) + torchrun({1: 1}),
        None,
        [1],
    ),
    "a requeued job that then failed": (cancelled(" DUE TO JOB REQUEUE") + steps(30) + CRASH, "out-of-memory", [2]),
    "an error that was caught, in a log with no progress": (
        traceback(OOM).replace("<module>", "load") + timeouts([0, 1, 3]),
        "timeout",
        [2],
    ),
    "an error that a rank outlived, where every line has its prefix": (
        labelled("[rank0]:", traceback(OOM) + steps(5)) + labelled("[rank1]:", traceback(BAD, 9)),
        None,
        [9],
    ),
    "NCCL's vague error, and the one that caused it": (traceback(NCCL, 0) + traceback(OOM, 1), "out-of-memory", [1]),
    "a garbage size": (traceback(GARBAGE, 1), "size-mismatch", [1]),
    "a garbage size after a timeout": (timeouts([1, 2, 3], prefixed=False) + traceback(GARBAGE), "timeout", [0]),
    "only NCCL's part of an error": (
        "ncclInternalError: Internal check failed.\nLast error:\nncclSocketInit: connecting to address with family 0\n",
        "network",
        [],
    ),
    "interfaces of containers, and a vague error": (BRIDGES + steps(400) + traceback(NCCL, 0), "network", [0]),
    "interfaces of containers, and a crash": (BRIDGES + torchrun({1: -11}), None, [1]),
    "a batch that a worker could not send": (
        traceback(
            "RuntimeError: unable to mmap 64 bytes from file </torch_1_2_3>: Cannot allocate memory (12)"
        ).replace("<module>", "_feed")
        + timeouts([0, 1, 3]),
        "shared-memory",
        [2],
    ),
    "an error that the watchdog meets": (
        "[rank6]:[E301 ProcessGroupNCCL.cpp:9] [PG ID 2 PG GUID 5 Rank 2] Process group watchdog thread terminated "
        "with exception: CUDA error: uncorrectable ECC error encountered\n" + timeouts([0, 1]),
        None,
        [6],
    ),
    "a timeout whose group is cut off": (
        watchdog(0, group="1") + watchdog(1, 813, group="1").partition("\n")[0],
        "timeout",
        [0],
    ),
    "only the counters": (
        dump_signal(0, 812, 811) + dump_signal(1, 811, 811) + dump_signal(2, 812, 811),
        "timeout",
        [1],
    ),
    "only the counters of another group": (dump_signal(0, 7, 7) + dump_signal(1, 7, 7), "timeout", []),
    "a log that is cut at both ends": (timeouts([1, 2])[30:] + watchdog(3)[:170], "timeout", [0]),
    "an error that SLURM explains": (
        traceback("ray.exceptions.RayActorError: The actor died.")
        + "slurmstepd: error: Detected 8 oom-kill event(s)\n",
        "out-of-memory",
        [],
    ),
    "the store": (traceback("torch.distributed.DistStoreError: Socket Timeout"), "rendezvous", []),
    "a job that was preempted": (cancelled(" DUE TO PREEMPTION"), None, []),
    "a restart": (
        traceback(BAD, 1) + torchrun({1: 1}).partition("Traceback")[0] + LATE.replace("700", "800"),
        "timeout",
        [2],
    ),
    "two runs of torchrun": (traceback(OOM, 1) + torchrun({1: 1}) + LATE.replace("6999", "8999"), "timeout", [2]),
    "two runs of DeepSpeed": (
        DEEPSPEED_STARTS + traceback(OOM, 1) + deepspeed(1) + DEEPSPEED_STARTS + timeouts([0, 1, 2]) + deepspeed(-6),
        "timeout",
        [3],
    ),
    "two runs of srun": (
        traceback(OOM, 1)
        + srun(1, "Exited with exit code 1")
        + steps(9)
        + timeouts([0, 1, 3])
        + srun("0-1,3", "Aborted"),
        "timeout",
        [2],
    ),
    "a larger run before": (
        "world_size=6\n" + traceback(OOM, 5) + torchrun({5: 1}) + TORCHRUN_STARTS + timeouts(range(4)),
        "timeout",
        [],
    ),
    "two nodes whose launchers have one process id": (
        traceback(OOM, 3) + torchrun({1: 1, 0: -15}, 2, "node2") + timeouts([0, 1]) + torchrun({0: -6, 1: -6}),
        "out-of-memory",
        [3],
    ),
    "two nodes' summaries at once": (
        lost(0)
        + "".join(
            map(
                str.__add__,
                torchrun({1: -9}, 2, "node2", pids=8000).replace("6999", "7999").splitlines(keepends=True),
                torchrun({0: 1}).splitlines(keepends=True),
            )
        ),
        "killed",
        [],
    ),
    "a task that srun says ran out of memory": (srun(2, "Out Of Memory") + lost(0, 1), "out-of-memory", [2]),
    "a killed task that is a whole node": (TORCHRUN_STARTS + srun(1, "Killed"), "killed", []),
    "tasks that SLURM kills after a timeout": (
        timeouts([1, 2, 3]) + srun(2, "Aborted") + STEP_CANCELLED + srun("0-1,3", "Killed"),
        "timeout",
        [0],
    ),
    "tasks that scancel kills": (STEP_CANCELLED + srun("0-3", "Killed"), None, []),
    "a kill of no known rank, and lost connections": (lost(0, 1) + deepspeed(-9), "killed", []),
    "Lightning's kill of itself": (
        lost(1) + "[rank: 1] Child process with PID 7 terminated with code 1. Forcefully terminating\nKilled\n",
        None,
        [],
    ),
    "the last rank, known only by Lightning's count": (
        "Initializing distributed: GLOBAL_RANK: 0, MEMBER: 1/4\n" + timeouts([0, 1, 2]),
        "timeout",
        [3],
    ),
    "DDP's check of a model that never came": (traceback(NO_PARAMETERS, 1) + timeouts([1, 2, 3]), "timeout", [0]),
    "a worker that the launcher ended with its rank": (
        traceback("RuntimeError: DataLoader worker (pid 81) is killed by signal: Terminated.", 1)
        + "[rank1]: The above exception was the direct cause of the following exception:\n"
        + traceback("RuntimeError: DataLoader worker (pid(s) 81) exited unexpectedly", 1)
        + torchrun({2: -9, 0: -15, 1: -15}),
        "killed",
        [2],
    ),
    "gloo's other word for a timeout": (
        traceback(GLOO_TIMEOUT, 1, call="barrier")
        + traceback("RuntimeError: Application timeout caused pair closure", 2, call="barrier"),
        "timeout",
        [0],
    ),
    "a rank that waited at the store": (traceback(STORE_WAIT, 1), "rendezvous", []),
    "a rank that waited at the store for one that failed": (traceback(STORE_WAIT, 1) + traceback(BAD, 3), None, [3]),
    "wandb's summary after a crash": (
        traceback(OOM) + "wandb: epoch 0.3\nwandb: loss 1.9\nwandb: step 40\n",
        "out-of-memory",
        [],
    ),
    "an error after the end of training": (TRAINED + traceback(BAD, 0) + TRAINED, None, [0]),
    "a printed error, much output, and timeouts": (NOISE + OUTPUT + timeouts([0, 1, 3]), "timeout", [2]),
    "a printed error, and the time limit": (NOISE + cancelled(), "time-limit", []),
    "a printed error, and a kill": (NOISE + torchrun({1: -9, 0: -15}), "killed", [1]),
    "an error that ends the program, and much output": (traceback(OOM) + OUTPUT, "out-of-memory", []),
    "a kernel that the compiler leaves out, and a crash": (TRITON + torchrun({1: -11}), None, [1]),
    "rich's traceback": (
        f"╭──── Traceback (most recent call last) ────╮\n│ /home/me/train.py:7 in main │\n"
        f"│ ❱ 7 except MemoryError: │\n╰───╯\n{OOM}\n",
        "out-of-memory",
        [],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cause_and_the_suspects(explain, name):
    log, cause, suspects = CASES[name]
    report = explain(log)
    assert (report["verdict"], report["cause"], report["suspects"]) == ("failure", cause, suspects), report["text"]
    assert cause is None or "\nRemedy: " in report["text"]


def wrapped(width, padded=False):
    def wrap(text):
        rows = (line[start : start + width] for line in text.splitlines() for start in range(0, len(line), width))
        return "".join(f"{row.ljust(width) if padded else row.rstrip()}\n" for row in rows)

    return wrap


DISGUISES = {
    "srun": lambda text: labelled(" 0: ", text),
    "pdsh": lambda text: labelled("gpu-node-7: ", text),
    "dates": lambda text: labelled("2026-03-01T03:14:15.926Z ", text),
    "Ray": lambda text: labelled("\x1b[36m(RayTrainWorker pid=77, ip=10.0.0.7)\x1b[0m ", text),
    "colours": lambda text: re.sub(r"(\w+Error|Rank \d)", "\x1b[1;31m\\1\x1b[0m", text),
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "progress bars": lambda text: text.replace("[rank", "\r 41%|████      | 41/100 [00:41<00:59,  1.00it/s][rank"),
    "run together": lambda text: text.replace("timing out.\n[rank", "timing out.[rank"),
    "holes": lambda text: text.replace("step 3", "\0" * 99 + "step 3"),
    "a long run": lambda text: steps(40_000) + text,
    **{f"wrapped at {width}": wrapped(width) for width in (64, 80, 101, 133)},
    "wrapped and padded": wrapped(90, padded=True),
}


@pytest.mark.parametrize("disguise", DISGUISES)
@pytest.mark.parametrize("log", [LATE, CRASH], ids=["timeout", "crash"])
def test_a_log_as_it_is_really_saved_gives_the_same(explain, log, disguise):
    clean, disguised = explain(log), explain(DISGUISES[disguise](log))
    for key in ("cause", "suspects", "ranks"):
        assert disguised[key] == clean[key]


def test_the_lines_of_ranks_that_write_at_once(explain):
    pairs = zip(traceback(LOST, 0, row=50).splitlines(), traceback(BAD, 1).splitlines(), strict=True)
    report = explain("".join(f"{one}{other}\n\n" for one, other in pairs))
    assert report["suspects"] == [1]
    assert report["ranks"][1]["stack"] == [{"filename": "/home/me/train.py", "row": 31, "function": "<module>"}]


def test_each_node_s_log_in_any_order(explain, tmp_path):
    first = lost(0, 1) + torchrun({0: 1, 1: 1})
    second = steps(900) + traceback(BAD, 3) + torchrun({1: 1, 0: -15}, 2, "node2")
    (tmp_path / "second.log.gz").write_bytes(gzip.compress(second.encode()))
    for logs in ((first, second), (tmp_path / "second.log.gz", first)):
        report = explain(*logs)
        assert (report["suspects"], report["ranks"][3]["host"], report["ranks"][3]["pid"]) == ([3], "node2", 7001)
        assert "Look at rank 3 on node2." in report["text"]
        assert report["log"]["row"] == 901


def test_torchrun_s_clock_orders_the_errors_of_two_nodes(explain):
    later = traceback(BAD, 0) + torchrun({0: 1}).replace("_03:14:16", "_03:24:16")
    assert explain(later, steps(9) + traceback(OOM, 1) + torchrun({0: 1}, 1, "node2"))["suspects"] == [1]


def test_a_job_that_was_started_again_and_went_on(explain):
    text = explain(CRASH + steps(1100))["text"]
    assert text.startswith("Failure: rank 2 failed first")
    assert "The job was started again after this" in text


def test_torchrun_s_folder_of_logs_and_a_folder_of_several_jobs(explain, tmp_path):
    for name, text in {
        "attempt_0/0": traceback(BAD),
        "attempt_1/0": traceback(LOST),
        "attempt_1/1": traceback(OOM),
    }.items():
        (tmp_path / "logs" / name).mkdir(parents=True)
        (tmp_path / "logs" / name / "stderr.log").write_text(text)
    report = explain(tmp_path / "logs")
    assert (report["cause"], report["suspects"]) == ("out-of-memory", [1])
    (tmp_path / "jobs").mkdir()
    for name, text in {"slurm-99.out": CRASH, "slurm-100.out": LATE, "train.py": f"# {OOM}"}.items():
        (tmp_path / "jobs" / name).write_text(text)
    report = explain(tmp_path / "jobs")
    assert report["cause"] == "timeout"
    assert "slurm-99.out: the folder has a later run." in report["text"]


def test_torchrun_s_folder_of_logs_on_the_second_node(explain, tmp_path):
    for local in range(4):
        folder = tmp_path / "logs" / "attempt_0" / str(local)
        folder.mkdir(parents=True)
        (folder / "stdout.log").write_text(steps(3))
        (folder / "stderr.log").write_text("loading\n" if local == 2 else watchdog(4 + local))
    assert explain(tmp_path / "logs")["suspects"] == [6]


def test_two_jobs_in_one_folder(explain, tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs" / "a.out").write_text(CRASH)
    (tmp_path / "jobs" / "b").write_bytes(gzip.compress(LATE.replace("_03:14", "_05:14").encode()))
    (tmp_path / "jobs" / "README").write_text(OOM)
    report = explain(tmp_path / "jobs")
    assert (report["cause"], report["suspects"]) == ("timeout", [2])
    assert "a.out: another log has a later run of the same ranks." in report["text"]


def test_a_lost_connection_is_shown_though_the_launcher_ended_its_rank(explain):
    assert "That is a follow-on error" in explain(lost(0, 1) + torchrun({1: 1, 0: -15}))["text"]


def test_it_says_what_the_log_cannot_settle(explain):
    text = explain(timeouts([5]))["text"]
    assert "Any of ranks 0-4 may be the late one" in text
    assert "TORCH_NCCL_DUMP_ON_TIMEOUT=1" in text
    assert "If there were more than 4, one of the rest may be the late one." in explain(timeouts(range(4)))["text"]
    assert "suspect the network" in explain("nranks 4\n" + timeouts(range(4)))["text"]
    assert "Give the logs of all nodes" in explain(lost(0))["text"]
    assert "An earlier run in the log, up to line 5, failed too: rank 1" in explain(CASES["a restart"][0])["text"]
    killed = explain(TORCHRUN_STARTS + srun(1, "Out Of Memory") + timeouts(range(4)))["text"]
    assert "was ended by SIGKILL" in killed
    assert "The log also says: srun: error: node1: tasks 1: Out Of Memory" in killed
    sizes = explain(timeouts([0, 1]) + watchdog(2, elements=7))
    assert (sizes["suspects"], sizes["first_difference"][1]["ranks"]) == ([2], [2])
    assert "tensors of different sizes" in sizes["text"]


@pytest.mark.parametrize(
    "log",
    [
        steps(50),
        traceback(OOM) + steps(50),
        BRIDGES,
        "CUDA out of memory, so this batch is left out\n" + steps(5),
        "Straggler: rank 0 waited 60 s for rank 1, still working.\n  rank 0  barrier #3\n  rank 1  working\n"
        + steps(5),
        steps(3) + "Exception ignored in: <function _MultiProcessingDataLoaderIter.__del__>\n" + traceback(BAD),
        f'{TORCH}/x.py:3: UserWarning: CUDA out of memory may follow\n  warnings.warn("...")\n',
        "CUDA out of memory at a batch size of 64, halving it\n" + TRAINED,
        caught(BAD, "upload") + TRAINED,
        caught(BAD, "load") + OUTPUT,
        NOISE + OUTPUT,
        TRITON,
        steps(3) + "MeanAbsoluteError: 0.231\n",
        caught("OSError: [Errno 16] Device or resource busy: '.nfs0001'", "_run_finalizers"),
        caught(BAD, "__del__") + f"{BAD}\n",
        traceback("KeyError: '/psm_1'", script="/usr/lib/python3.12/multiprocessing/resource_tracker.py"),
        f"E0301 03:14:15.9 77 api.py:953] {STORE_WAIT.replace('default_pg', 'torchelastic/agent/terminal_state')}\n",
        "run.sh: line 9: 4411 Killed                  tensorboard\n" + steps(50),
        "+ echo 'Address already in use? Change the port.'\n",
        "Namespace(retries=3, on='OutOfMemoryError')\n",
    ],
)
def test_a_job_that_has_not_failed_is_not_said_to_have(explain, log):
    assert "No failure or hang is found" in explain(log)


def test_a_log_cannot_steer_the_terminal(explain):
    text = explain(traceback("ValueError: \x1b]0;title\x07a\x1b[2Jb\x08\x9bc", 0))["text"]
    assert "ValueError: abc\n" in text
    assert "\u202e" not in explain(traceback("ValueError: \u202eabc", 0))["text"]
