"""Logs and dumps of jobs that never ran, in the shapes that torch, torchrun and SLURM give them."""

import json
import pickle

TORCH = "/opt/env/lib/python3.12/site-packages/torch"
LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.0.7]:4242"
_GLOG = "[E0301 03:14:15.926535897 ProcessGroupNCCL.cpp:600]"


def watchdog(rank, number=812, name="ALLREDUCE", elements=4096, group="0", in_group=None, prefixed=True):
    """All that a rank prints when NCCL's watchdog ends it."""
    own = rank if in_group is None else in_group
    work = f"SeqNum={number}, OpType={name}, NumelIn={elements}, NumelOut={elements}, Timeout(ms)=600000"
    caught = f"[Rank {own}] Watchdog caught collective operation timeout: WorkNCCL({work}) ran for 600031 milliseconds"
    if not prefixed:
        return f"[E ProcessGroupNCCL.cpp:475] {caught} before timing out.\n"
    named = f"[PG ID 1 PG GUID {group}{'(default_pg)' * (group == '0')} Rank {own}]"
    status = f"PG status: last enqueued work: {number + 2}, last completed work: {number - 1}"
    return (
        f"[rank{rank}]:{_GLOG} {caught} before timing out.\n"
        f"[rank{rank}]:{_GLOG} {named}  failure detected by watchdog at work sequence id: {number} {status}\n"
        "terminate called after throwing an instance of 'c10::DistBackendError'\n"
        f"  what():  {named} Process group watchdog thread terminated with exception: {caught} before timing out.\n"
    )


def dump_signal(rank, enqueued, completed):
    return (
        f"[rank{rank}]:{_GLOG} [PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a dump signal due to a collective "
        f"timeout from  rank 0. Last enqueued NCCL work: {enqueued}, last completed NCCL work: {completed}.\n"
    )


def traceback(message, rank=None, row=31, call=None, script="/home/me/train.py"):
    lines = ["Traceback (most recent call last):", f'  File "{script}", line {row}, in <module>', "    step()"]
    if call:
        lines += [f'  File "{TORCH}/distributed/distributed_c10d.py", line 3000, in {call}', "    work.wait()"]
    prefix = "" if rank is None else f"[rank{rank}]: "
    return "".join(f"{prefix}{line}\n" for line in [*lines, *message.splitlines()])


def torchrun(codes, first_rank=0, host="node1", lists_the_ended=True, pids=7000):
    """`codes` has the exit code of each local rank, the first to fail first. Older releases list only those."""
    prefix = "0301 03:14:16.000000 6999 torch/distributed/elastic/multiprocessing/api.py:900]"
    root, *others = codes
    text = "".join(
        f"W{prefix} Sending process {pids + each} closing signal SIGTERM\n" for each in others if codes[each] == -15
    )
    text += f"E{prefix} failed (exitcode: {codes[root]}) local_rank: {root} (pid: {pids + root}) of binary: python\n"
    text += (
        f'Traceback (most recent call last):\n  File "{TORCH}/distributed/launcher/api.py", line 9, in launch_agent\n'
    )
    text += "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \ntrain.py FAILED\nFailures:\n"
    for local in [*(each for each in others if lists_the_ended or codes[each] != -15), root]:
        text += "Root Cause (first observed failure):\n" * (local == root)
        text += f"[{local}]:\n  time      : 2026-03-01_03:14:16\n  host      : {host}\n"
        text += f"  rank      : {first_rank + local} (local_rank: {local})\n"
        text += f"  exitcode  : {codes[local]} (pid: {pids + local})\n  error_file: <N/A>\n  traceback : <N/A>\n"
    return text


def steps(count):
    return "".join(
        f"step {step} loss 2.{step % 97:02} lr 3.0e-04 tokens/s 48211 grad_norm 0.82\n" for step in range(count)
    )


def cancelled(reason=" DUE TO TIME LIMIT"):
    return f"slurmstepd: error: *** JOB 4242 ON node1 CANCELLED AT 2026-03-01T03:14:15{reason} ***\n"


class Job:
    """Each step has three collectives in a tensor-parallel group of `width` ranks, and one among all ranks."""

    def __init__(self, world_size, length, width=2, script="/home/me/train.py"):
        self.world_size, self.length, self.width = world_size, length, width
        self._frames = {
            row: [
                {"filename": f"{TORCH}/distributed/distributed_c10d.py", "line": 3000, "name": "all_reduce"},
                {"filename": script, "line": row, "name": "step"},
                {"filename": script, "line": 90, "name": "<module>"},
            ]
            for row in range(10, 30)
        }

    def program(self):
        """For each collective: whether it is among all ranks, its name, its size, and its line."""
        step = [(False, "_all_gather_base", 512, 11), (False, "all_reduce", 64, 12)]
        step += [(False, "_reduce_scatter_base", 1024, 13), (True, "all_reduce", 4096, 14)]
        return [step[index % 4] for index in range(self.length)]

    def dump(self, rank, program, unfinished, only_active=False, at=1_770_000_000):
        own = rank // self.width
        groups = {
            "0": ("default_pg", range(self.world_size)),
            str(own + 1): ("tensor", range(own * self.width, (own + 1) * self.width)),
        }
        entries, counts, completed = [], [0, 0], [0, 0]
        for index, (among_all, name, size, row) in enumerate(program):
            group, is_done = int(not among_all), index < len(program) - unfinished
            counts[group] += 1
            completed[group] += is_done
            group_name, made = list(groups)[group], (at + index) * 10**9
            entry = {
                "frames": list(self._frames[row]),
                "record_id": index,
                "pg_id": group,
                "process_group": (group_name, groups[group_name][0]),
                "collective_seq_id": counts[group],
                "p2p_seq_id": 0,
                "op_id": counts[group],
                "profiling_name": f"nccl:{name}",
                "time_created_ns": made,
                "input_sizes": [[size]],
                "input_dtypes": ["Float"],
                "output_sizes": [
                    [size * self.width if "gather" in name else size // self.width if "scatter" in name else size]
                ],
                "output_dtypes": ["Float"],
                "state": "completed" if is_done else "scheduled",
                "time_discovered_started_ns": None,
                "time_discovered_completed_ns": made + 1000 if is_done else None,
                "retired": is_done,
                "timeout_ms": 600000,
                "is_p2p": False,
            }
            entries += [] if only_active and is_done else [entry]
        return {
            "version": "2.10",
            "pg_config": {
                name: {"name": name, "desc": kind, "ranks": str(list(ranks))} for name, (kind, ranks) in groups.items()
            },
            "pg_status": {
                str(group): {"last_enqueued_collective": counts[group], "last_completed_collective": completed[group]}
                for group in (0, 1)
            },
            "entries": entries,
        }

    def with_late_rank(self, late, **how):
        """It has not started the last collective, which is among all ranks."""
        program = self.program()
        for rank in range(self.world_size):
            yield self.dump(rank, program[:-1], 0, **how) if rank == late else self.dump(rank, program, 1, **how)


def write_dumps(folder, dumps, as_json=False):
    folder.mkdir(exist_ok=True)
    for rank, dump in enumerate(dumps):
        if as_json:
            (folder / f"trace_{rank}.json").write_text(json.dumps(dump))
        else:
            (folder / f"trace_{rank}").write_bytes(pickle.dumps(dump, protocol=2))
    return folder
