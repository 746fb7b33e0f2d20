"""Reads torch's flight recorder and its table of process groups. All of it is private API, so each part is optional."""

import contextlib
import pickle
import re
import sys
import time
from typing import Any, NamedTuple

Collective = dict[str, Any]

SETUP = "setup"
"""Creating process groups counts as a sequence of collectives on a group of this name."""

_HISTORY = 64
_DTYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
}
# `gloo:all_reduce`, `nccl:_all_gather_base`, `nccl:send 0->1`, `nccl:recv 1<-0`
_NAME = re.compile(r"(?:(?P<backend>\w+):)?_?(?P<name>\w*)(?: \d+(?:->|<-)(?P<peer>\d+))?")
_SPELLINGS = {"all_reduce_barrier": "barrier", "all_gather_base": "all_gather", "reduce_scatter_base": "reduce_scatter"}


class Record(NamedTuple):
    pending: list[Collective]
    """Oldest first."""
    recent: list[Collective]
    entered: dict[str, int]
    """The number of the last collective that this rank has entered, by group."""


def _world() -> Any:
    return getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)


def group_members() -> dict[str, list[int]]:
    world = _world()
    if world is None:
        return {}
    ranks = dict(world.pg_group_ranks)
    return {name: list(ranks.get(group, ())) for group, name in list(world.pg_names.items())}


def groups_created() -> int:
    return getattr(_world(), "group_count", 0)


def only_gloo() -> bool:
    configurations = list(getattr(_world(), "pg_backend_config", {}).values())
    # Each reads like `cpu:gloo,cuda:nccl`.
    return {part.rpartition(":")[2] for each in configurations for part in each.split(",")} == {"gloo"}


def started() -> list[int]:
    """Changes whenever this rank starts a collective, a send or a receive, or creates a group."""
    counts = [groups_created()]
    for group in list(getattr(_world(), "pg_map", ())):
        with contextlib.suppress(RuntimeError, AttributeError):  # Not every backend counts.
            counts.append(group._get_sequence_number_for_group())
    return counts


def _dumps(with_entries: bool) -> list[dict[str, Any]]:
    # The recorder reads its settings on first use, which has to be the program's.
    if not getattr(_world(), "pg_map", None):
        return []
    native = sys.modules["torch"]._C._distributed_c10d
    # NCCL has a recorder of its own. Asking either for stack traces would import hundreds of modules.
    dumpers = [getattr(native, name) for name in ("_dump_fr_trace", "_dump_nccl_trace") if hasattr(native, name)]
    return [pickle.loads(dump(with_entries, False, False)) for dump in dumpers]


def finished() -> list[int] | None:
    """Changes whenever a collective finishes here. None while there is no recorder to ask."""
    statuses = [status for dump in _dumps(False) for status in dump.get("pg_status", {}).values()]
    return [int(status["last_completed_collective"]) for status in statuses] or None


def parse(entries: list[dict[str, Any]], members: dict[str, list[int]]) -> Record:
    def collective(entry: dict[str, Any]) -> Collective:
        parts = _NAME.match(entry["profiling_name"])
        assert parts
        group = entry["process_group"][0]
        ranks = members.get(group, [])
        name = _SPELLINGS.get(parts["name"], parts["name"])
        sizes, dtypes = entry.get("input_sizes"), entry.get("input_dtypes")
        has_tensor = sizes and dtypes and name != "barrier"
        return {
            "name": name,
            "backend": parts["backend"],
            "group": group,
            "members": ranks,
            "number": None if entry.get("is_p2p") else entry["collective_seq_id"],
            "peer": ranks[int(parts["peer"])] if parts["peer"] and int(parts["peer"]) < len(ranks) else None,
            "shape": list(entry["input_sizes"][0]) if has_tensor else None,
            "dtype": _DTYPES.get(entry["input_dtypes"][0], entry["input_dtypes"][0].lower()) if has_tensor else None,
        }

    # gloo's `state` never changes. NCCL's does, a moment before its watchdog retires the entry.
    pending = [entry for entry in entries if not entry["retired"] and entry.get("state") != "completed"]
    entered = {entry["process_group"][0]: entry["collective_seq_id"] for entry in entries if not entry.get("is_p2p")}
    return Record(
        [collective(entry) for entry in pending[:_HISTORY]],
        [collective(entry) for entry in entries[-_HISTORY:]],
        entered,
    )


class Recorder:
    """A full dump holds the GIL for some 30 ms, so it is repeated only when it may have changed."""

    def __init__(self) -> None:
        self._record = Record([], [], {})
        self._progress: object = None
        self._read_at = 0.0

    def read(self) -> Record:
        progress = (started(), finished())
        # An entry is retired a moment apart from the counters' change, so a pending one is not trusted for long.
        if progress != self._progress or (self._record.pending and time.monotonic() - self._read_at > 1):
            entries = [entry for dump in _dumps(True) for entry in dump.get("entries", ())]
            entries.sort(key=lambda entry: entry.get("time_created_ns", 0))
            self._record, self._progress, self._read_at = parse(entries, group_members()), progress, time.monotonic()
        return self._record
