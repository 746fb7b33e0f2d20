"""NCCL's entries, in the form that torch's flight recorder writes. gloo's are tested on real ranks."""

from rankwise.agent.recorder import parse
from rankwise.job.labels import collective_label
from rankwise.job.status import Collective


def entry(name, number, state="scheduled", retired=False, group="0", is_p2p=False):
    return {
        "process_group": (group, "default_pg"),
        "profiling_name": name,
        "collective_seq_id": number,
        "input_sizes": [[4, 2]],
        "input_dtypes": ["BFloat16"],
        "state": state,
        "retired": retired,
        "is_p2p": is_p2p,
    }


def test_pending_nccl_work():
    record = parse(
        [
            entry("nccl:broadcast", 1, "completed", retired=True),
            entry("nccl:all_reduce", 2, "completed"),
            entry("nccl:_all_gather_base", 3, "started"),
            entry("nccl:all_reduce_barrier", 4),
            entry("nccl:send 0->1", 0, group="1", is_p2p=True),
            entry("nccl:recv 0<-1", 0, group="1", is_p2p=True),
            entry("nccl:reduce", 1, group="2"),
        ],
        {"0": [0, 1, 2, 3], "1": [1, 3], "2": [0, 1]},
    )
    assert [collective_label(Collective(**each), 4) for each in record.pending] == [
        "all_gather #3 bfloat16[4, 2]",
        "barrier #4",
        "send to rank 3 bfloat16[4, 2]",
        "recv from rank 3 bfloat16[4, 2]",
        "reduce #1 bfloat16[4, 2] among 0-1",
    ]
    assert record.entered == {"0": 4, "2": 1}
