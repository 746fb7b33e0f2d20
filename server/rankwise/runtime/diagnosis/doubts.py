"""What logs and dumps cannot settle, and how to record more the next time."""

from collections.abc import Iterator
from typing import Literal

from rankwise.runtime.diagnosis import causes
from rankwise.runtime.diagnosis.causes import Cause, is_follow_on, is_timeout
from rankwise.runtime.diagnosis.graph import Hang, WaitGraph
from rankwise.runtime.diagnosis.labels import ranks_label
from rankwise.runtime.diagnosis.report import Report
from rankwise.runtime.protocol.snapshot import Raised, Snapshot

Fate = Literal["fatal", "likely-fatal", "unknown", "survived", "ended-well"]
"""What came of an error in a log.

`likely-fatal`: it looks like Python's last words. `survived`: more work follows. `ended-well`: an exit code of 0 does.
"""
HARMLESS: tuple[Fate, ...] = ("survived", "ended-well")

WATCH_IT = "Next time, start the job under `rankwise run`, which says where every rank is when it hangs or fails."
OF_FATE: dict[Fate, str] = {
    "unknown": "The log has no launcher's summary and no exit code of the program, so it cannot settle whether this "
    "ended the job. The program may have printed it, and gone on.",
    "likely-fatal": "No exit code or launcher's summary confirms that this ended the job. Python prints this when it "
    "exits, but so does a handler at the top level of a script.",
}
_RECORD = (
    "Next time, start the job under `rankwise run`. Or have torch dump its flight recorder, and explain the dumps with "
    "the log: TORCH_NCCL_TRACE_BUFFER_SIZE=2000 TORCH_NCCL_DUMP_ON_TIMEOUT=1 "
    "TORCH_NCCL_DEBUG_INFO_TEMP_FILE=/a/shared/folder/trace_"
)
_LOST_PEER = (
    "This only says that another rank went away, or could not be reached. Give the logs of all nodes. If none of them "
    "has an earlier error, suspect the network: set NCCL_SOCKET_IFNAME to an interface that all nodes share, and "
    "NCCL_DEBUG=INFO to see what NCCL tries."
)
_ASK_NCCL = "NCCL does not say why here. Next time set NCCL_DEBUG=INFO, with which it prints the reason."


def is_seen_whole(snapshot: Snapshot) -> bool:
    """Whether what it was doing is known, and not only that it existed."""
    return bool(snapshot.look.threads or snapshot.record)


def of_waits(graph: WaitGraph, hang: Hang, candidates: list[int], suspects: list[int], sized: bool) -> Iterator[str]:
    """`candidates` are all that may have been late. `sized`: the number of ranks is known."""
    snapshots = graph.snapshots
    silent = [rank for rank in suspects if rank not in snapshots or not is_seen_whole(snapshots[rank])]
    others = set(candidates) - set(suspects) if hang != "deadlock" else set()
    if silent:
        yield (
            f"Nothing shows {ranks_label(silent)} in a collective. A rank that reports a timeout has only waited, so "
            "look at what the silent one did last: saving, evaluating, loading data, or skipping a collective."
        )
    if others and suspects:
        yield f"Nothing is known of {ranks_label(others)} either, which cannot be ruled out."
    elif others:
        yield (
            f"Any of {ranks_label(others)} may be the late one: they are too many to tell from those that were ended "
            "before they could report, or whose files are missing."
        )
    if not sized and hang != "deadlock":
        count = graph.evidence.world_size
        yield f"The number of ranks is not given. If there were more than {count}, one of the rest may be the late one."
    if hang == "stall" and all(graph.waits.values()):
        yield "Every rank that is seen was waiting. If there were no others, suspect the network, the driver or a GPU."
    if not any(each.record and each.record.history for each in snapshots.values()):
        on_gpus = any(each.record and "device" in each.record.covers for each in snapshots.values())
        yield _RECORD if on_gpus else WATCH_IT
    elif hang == "straggler" and not all(rank in snapshots and snapshots[rank].look.threads for rank in suspects):
        yield f"A dump does not show what a rank does between collectives. {WATCH_IT}"


def of_failure(report: Report, first: Snapshot) -> Iterator[str]:
    raised, code = first.ending.raised, first.ending.exit_code
    if report.cause == causes.SIZE_MISMATCH.name and not report.difference:
        yield f"The rank that notices need not be the one whose tensor is odd. {WATCH_IT}"
    elif raised:
        yield from of_error(raised, None) if report.cause is None else ()
    elif report.cause is None and code and code > 0:
        yield "Its error is not in this log. Look in the job's standard error, further up, or in that rank's own log."
    elif report.cause is None and code:
        yield "A signal leaves no traceback. Next time set PYTHONFAULTHANDLER=1, or start the job under `rankwise run`."


def of_error(error: Raised, cause: Cause | None) -> Iterator[str]:
    if is_timeout(error):
        yield _RECORD
    elif cause is None and is_follow_on(error):
        yield _LOST_PEER
    elif cause is None and causes.is_vague(error):
        yield _ASK_NCCL


def of_ending(line: str, cause: Cause | None) -> Iterator[str]:
    if cause is None and "DUE TO" in line:
        yield "The scheduler did that, so save checkpoints and resume from them. `sacct -j JOB` has its reason."
    elif cause is None:
        yield (
            "A scheduler or a user may have done that, or a terminal that was closed. torchrun ends on SIGHUP even "
            "under nohup, so use tmux or setsid."
        )
    yield "Whether the job was still advancing is not known. `rankwise run` reports a hang before the job is ended."
