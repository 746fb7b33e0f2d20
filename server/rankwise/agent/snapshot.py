"""Says where this rank is, and in which collective it waits."""

import itertools
import linecache
import sys
from types import FrameType
from typing import Any

from . import recorder, stacks
from .recorder import Collective, Record
from .stacks import Stack

_C10D = "torch.distributed.distributed_c10d"
_SETUP_CALLS = ("init_process_group", "new_group", "_new_group_with_tag", "split_group")
_UNRECORDED_CALLS = ("send", "recv", "monitored_barrier", "destroy_process_group")
_COLLECTIVE_CALLS = ("all_", "barrier", "broadcast", "gather", "reduce", "scatter", "batch_isend_irecv")
_WAITING_MODULES = ("torch.distributed", "torch.autograd", "torch.nn.parallel", "torch._ops", "torch.futures")


class Observer:
    def __init__(self) -> None:
        self._recorder = recorder.Recorder()
        self._last_started: list[int] | None = None

    def pulse(self) -> dict[str, Any]:
        """Cheap enough to be asked of a job at full speed."""
        return {"started": recorder.started(), "finished": recorder.finished()}

    def snapshot(self, read_recorder: bool, even_if_busy: bool = False) -> dict[str, Any]:
        pulse = self.pulse()
        busy, self._last_started = pulse["started"] != self._last_started, pulse["started"]
        read_recorder = read_recorder and (even_if_busy or not busy or bool(stacks.held))
        record = self._recorder.read() if read_recorder else Record([], [], {})
        running = stacks.running(stacks.main_thread())
        return pulse | {
            "position": hash(tuple((id(frame.f_code), frame.f_lasti) for frame, _ in running)),
            "stack": stacks.describe(stacks.standing()),
            "collective": _waiting_in(running, record, recorded=pulse["finished"] is not None) if running else None,
            "recent": record.recent,
            "entered": record.entered | {recorder.SETUP: recorder.groups_created()} if read_recorder else None,
            "global_step": _global_step(running) if read_recorder else None,
        }


def _waiting_in(stack: Stack, record: Record, recorded: bool) -> Collective | None:
    inside = itertools.takewhile(lambda frame: stacks.library_of_frame(frame) == "torch", (each for each, _ in stack))
    calls = [frame for frame in inside if stacks.module_of(frame) == _C10D]
    names = [frame.f_code.co_name for frame in calls]
    if setup := [name for name in names if name in _SETUP_CALLS]:
        return {"name": setup[-1], "group": recorder.SETUP, "number": recorder.groups_created()}
    if names and names[0] in _UNRECORDED_CALLS:
        return _from_call(calls[0])
    top, row = stack[0]
    line = linecache.getline(top.f_code.co_filename, row)
    if record.pending and _waits_for(record.pending[0], top, line):
        return record.pending[0]
    # NCCL connects on the first collective, before it records anything.
    if names and names[0].startswith(_COLLECTIVE_CALLS) and not (recorded and recorder.only_gloo()):
        return _from_call(calls[0])
    if ".wait(" in line and _holds_work(top):
        return {"name": "wait"}
    return None


def _waits_for(pending: Collective, top: FrameType, line: str) -> bool:
    """A rank that has started a collective with `async_op=True` may well be working."""
    if pending["backend"] == "gloo":
        return stacks.module_of(top).startswith(_WAITING_MODULES) or ".wait(" in line
    # On a GPU the call returns at once, and any later use of the device may be what waits.
    return stacks.library_of_frame(top) != "stdlib" and "sleep(" not in line


def _from_call(call: FrameType) -> Collective:
    arguments = call.f_locals
    group = getattr(arguments.get("group"), "group_name", None)
    members = recorder.group_members().get(group or "", [])
    name, peer = call.f_code.co_name, None
    if name in ("send", "recv"):
        side = "dst" if name == "send" else "src"
        peer, in_group = arguments.get(side), arguments.get(f"group_{side}")
        if peer is None and in_group is not None:
            peer = members[in_group] if members else in_group
    return {"name": name, "group": group, "members": members, "peer": peer if peer is None else int(peer)}


def _holds_work(frame: FrameType) -> bool:
    """Whether a frame has the handle of an `isend` or `irecv`, which gloo does not record."""
    work = getattr(sys.modules.get(_C10D), "Work", None)
    if work is None or stacks.library_of_frame(frame) == "stdlib":
        return False
    variables = frame.f_locals
    named = (*frame.f_code.co_varnames, *frame.f_code.co_names)
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    values = [variables.get(name) for name in named if f"{name}.wait(" in line or f"{name}[" in line]
    values += [value[0] for value in values if type(value) in (list, tuple) and value]
    return "isend(" in line or "irecv(" in line or any(issubclass(type(value), work) for value in values)


def _global_step(stack: Stack) -> int | None:
    for frame, _ in stack:
        if stacks.module_of(frame) == "transformers.trainer":
            step = getattr(getattr(frame.f_locals.get("self"), "state", None), "global_step", None)
            if isinstance(step, int):
                return step
    return None
