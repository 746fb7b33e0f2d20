"""Entries with the shapes of those that torch dumps when a large job times out on NCCL. The job is made up.

Such a dump holds only what is unfinished, all of it `scheduled` and without frames. The record ids are far from 0, the
peers of sends count within their group, and each rank has queued work in several groups behind what it is stuck in.
Here, ranks 0-1 and 2-3 are two stages of a pipeline, and each stage is a tensor-parallel group.
"""

from rankwise.runtime.diagnosis.hang import explain_hang
from rankwise.runtime.protocol.collectives import Group, Record
from rankwise.runtime.protocol.entries import read_entries
from rankwise.runtime.protocol.snapshot import Look, Snapshot
from tests.runtime.snapshots import evidence

MEMBERS = {"0": (0, 1, 2, 3), "7": (0, 1), "8": (2, 3), "11": (0, 2), "12": (1, 3), "21": (2, 3)}


def dumped(rank, *unfinished):
    entries = [
        {
            "record_id": 7000 + 13 * rank + index,
            "pg_id": list(MEMBERS).index(group),
            "process_group": (group, "SOME_PARALLEL_GROUP"),
            "collective_seq_id": number,
            "p2p_seq_id": 900 + index if " " in name else 0,
            "op_id": number,
            "profiling_name": f"nccl:{name}",
            "input_sizes": [[512 + rank if name == "all_to_all" else 512, 1, 64]],
            "input_dtypes": ["BFloat16"],
            "state": "scheduled",
            "time_discovered_started_ns": None,
            "time_discovered_completed_ns": None,
            "retired": False,
            "is_p2p": " " in name,
        }
        for index, (group, name, number) in enumerate(unfinished)
    ]
    groups = {name: Group(members) for name, members in MEMBERS.items() if rank in members}
    return Snapshot(rank, Look(groups=groups, record=Record(("device",)) + read_entries(entries, groups, 99)))


FIRST_STAGE = [
    dumped(rank, (pipeline, "send 0->1", 4), ("7", "_all_gather_base", 3100), ("7", "_reduce_scatter_base", 3101))
    for rank, pipeline in enumerate(("11", "12"))
]
LAST_RANK = dumped(3, ("21", "all_to_all", 1500), ("8", "all_reduce", 3401), ("12", "recv 1<-0", 4))


def test_a_gpu_that_has_failed_has_not_finished_what_its_peer_has():
    behind = ("21", "all_to_all", 1500), ("8", "all_reduce", 3401), ("11", "recv 1<-0", 4)
    report = explain_hang(evidence(*FIRST_STAGE, dumped(2, ("8", "_all_gather_base", 3400), *behind), LAST_RANK), 60)
    assert (report.verdict, report.suspects) == ("transport", [2])
    assert "all_gather #3400 bfloat16[512, 1, 64] among 2-3 has finished on rank 3.\n" in report.text
    assert "rank 1  send to rank 3 bfloat16[512, 1, 64]\n" in report.text


def test_a_rank_that_is_stuck_on_the_host_has_nothing_unfinished():
    report = explain_hang(evidence(*FIRST_STAGE, dumped(2), LAST_RANK), 60)
    assert (report.verdict, report.suspects) == ("straggler", [2])
    assert "Missing from all_to_all #1500 bfloat16[515, 1, 64] among 2-3 in group 21: rank 2.\n" in report.text
