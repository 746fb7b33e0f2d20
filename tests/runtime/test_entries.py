"""Reading the entries of NCCL's flight recorder. gloo's are read on real ranks."""

import pytest

from rankwise.runtime.diagnosis.labels import collective_label
from rankwise.runtime.protocol.collectives import Group
from rankwise.runtime.protocol.entries import read_entries

GROUPS = {"0": Group(), "1": Group((1, 3)), "2": Group((0, 1))}


def entry(name, number, state="scheduled", retired=False, group="0", transfers=0):
    return {
        "process_group": (group, "default_pg"),
        "profiling_name": f"nccl:{name}",
        "collective_seq_id": number,
        "p2p_seq_id": transfers,
        "input_sizes": [] if name == "coalesced" else [[4, 2]],
        "input_dtypes": [] if name == "coalesced" else ["BFloat16"],
        "state": state,
        "retired": retired,
        "is_p2p": name.startswith(("send", "recv")),
    }


def pending(*entries, first_id=0):
    record = read_entries([each | {"record_id": index} for index, each in enumerate(entries, first_id)], GROUPS)
    return [collective_label(each, GROUPS[each.group].members, 4) for each in record.pending]


def test_what_is_unfinished():
    assert pending(
        entry("broadcast", 1, "completed", retired=True),
        entry("all_reduce", 2, "completed"),
        entry("_all_gather_base", 3, "started"),
        entry("all_reduce_barrier", 4),
        entry("send 0->1", 0, group="1", transfers=1),
        entry("recv 0<-1", 0, group="1", transfers=2),
        entry("reduce", 1, group="2"),
    ) == [
        "all_gather #3 bfloat16[4, 2]",
        "barrier #4",
        "send to rank 3 bfloat16[4, 2]",
        "recv from rank 3 bfloat16[4, 2]",
        "reduce #1 bfloat16[4, 2] among 0-1",
    ]


def batch(number, transfers, state):
    parts = [entry(name, number, transfers=transfers) for name in ("send 0->1", "recv 0<-2")]
    return [*parts, entry("coalesced", number, state, state == "completed", transfers=transfers)]


@pytest.mark.parametrize(("number", "transfers"), [(1, 1), (2, 0)], ids=["new", "counted as a collective"])
def test_a_batch_finishes_with_its_closing_entry(number, transfers):
    before, after = entry("all_reduce", 1, "completed", True), entry("broadcast", number + 1, transfers=transfers)
    assert pending(before, *batch(number, transfers, "completed")) == []
    assert pending(before, *batch(number, transfers, "scheduled"), after) == [
        "batch_isend_irecv with ranks 1-2",
        "broadcast #2 bfloat16[4, 2]",
    ]


def test_a_number_that_cannot_be_known_is_left_out():
    """The recorder has forgotten how many batches it has counted as collectives."""
    assert pending(*batch(80, 0, "completed"), entry("broadcast", 81), first_id=5000) == ["broadcast bfloat16[4, 2]"]


def test_what_a_cuda_graph_has_captured_is_not_pending():
    assert pending(entry("all_reduce", 1), entry("all_reduce", 2, "completed", True)) == []
