"""Reads torch's private table of process groups, and the collective that a frame of torch's is making."""

import contextlib
import sys
from dataclasses import replace
from typing import Any

from ..runtime.protocol.activity import SETUP_CALLS, collective_call
from ..runtime.protocol.collectives import BATCH, SETUP, Collective, Group, Side, side_of
from . import stacks

C10D = "torch.distributed.distributed_c10d"

timeouts: dict[str, float] = {}
"""In seconds, by the group's name."""

transfers = 0
"""How many sends and receives the rank has started. Counted only in a debug session."""

_TENSOR_ARGUMENTS = ("tensor", "input_tensor", "input")
_ENDS = {"send": "dst", "reduce": "dst", "gather": "dst", "recv": "src", "broadcast": "src", "scatter": "src"}


def _world() -> Any:
    return getattr(sys.modules.get(C10D), "_world", None)


def exist() -> bool:
    return bool(getattr(_world(), "pg_map", None))


def _sides(group: Any) -> dict[str, Side]:
    """By the type of device. torch's description reads like `cpu:gloo,cuda:nccl`."""
    parts = (part.rpartition(":") for part in _world().pg_backend_config.get(group, "").split(",") if part)
    return {device: side_of(backend) for device, _, backend in parts}


def every() -> list[Any]:
    return list(getattr(_world(), "pg_map", ()))


def ranks_of(group: Any) -> list[int]:
    return list(_world().pg_group_ranks.get(group, ()))


def queues(group: Any, device_type: str) -> bool:
    """Whether the group's collectives on that type of device are only queued when their calls return."""
    return _sides(group).get(device_type) == "device"


def any_queues() -> bool:
    return any("device" in _sides(group).values() for group in every())


def _started_in(group: Any) -> dict[Side, int]:
    devices = {side: device for device, side in _sides(group).items()}
    counts = dict.fromkeys(devices, 0)
    for side, device in devices.items():
        with contextlib.suppress(RuntimeError, AttributeError):  # Not every backend counts.
            counter = group._get_backend(sys.modules["torch"].device(device)) if len(devices) > 1 else group
            counts[side] = counter._get_sequence_number_for_group()
    return counts


def started() -> list[int]:
    """Changes whenever this rank starts a collective or creates a group, and on gloo when it sends or receives."""
    counts = [count for group in every() for count in _started_in(group).values()]
    return [getattr(_world(), "group_count", 0), *counts]


def describe() -> dict[str, Group]:
    world = _world()
    if world is None:
        return {}
    ranks = dict(world.pg_group_ranks)
    everyone = max(map(len, ranks.values()), default=0)
    described = {SETUP: Group(started={"host": world.group_count})}
    for group, name in list(world.pg_names.items()):
        members = tuple(ranks.get(group, ()))
        is_all = members == tuple(range(everyone))
        described[name] = Group(() if is_all else members, _started_in(group), timeouts.get(name))
    return described


def call_in(stack: stacks.Stack) -> Collective | None:
    """The collective whose call the stack is inside, from that call's arguments."""
    found = collective_call(stacks.describe(stack))
    if found is None:
        return None
    index, name = found
    if name in SETUP_CALLS:
        return Collective(name, SETUP)
    frame = stack[index][0]
    arguments, world = frame.f_locals, _world()
    group = arguments.get("group", arguments.get("process_group"))
    if "self" in arguments and group is None:
        group = getattr(arguments["self"], "__dict__", {}).get("process_group")
    if name == BATCH and group is None:
        group = arguments["p2p_op_list"][0].group
    names = dict(world.pg_names)
    if group is None:
        group = world.default_pg
    elif not issubclass(type(group), sys.modules[C10D].ProcessGroup):  # Functional collectives take meshes and names.
        group = next((each for each, known in names.items() if known == arguments.get("group_name")), None)
    tensor = next((arguments[each] for each in _TENSOR_ARGUMENTS if each in arguments), None)
    tensor = tensor if issubclass(type(tensor), sys.modules["torch"].Tensor) else None
    sides = _sides(group if group is not None else world.default_pg)
    usual: Side = "device" if "device" in sides.values() and name != "monitored_barrier" else "host"
    side = usual if tensor is None else sides.get(tensor.device.type, usual)
    shape, dtype = (None, None) if tensor is None else (tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))
    name = name.removeprefix("i")
    call, end = Collective(name, names.get(group), None, side, None, shape, dtype), _end(name, arguments, group)
    if not call.is_p2p:
        return replace(call, root=end)
    return replace(call, peer=end, tag=int(arguments.get("tag", 0)) if side == "host" else 0)


def _end(name: str, arguments: dict[str, Any], group: Any) -> int | None:
    """The global rank that the call names as its source or destination."""
    if not (end := _ENDS.get(name)):
        return None
    peer, in_group = arguments.get(end), arguments.get(f"group_{end}")
    if peer is None and in_group is not None and group is not None:
        peer = list(_world().pg_group_ranks[group])[in_group]
    return None if peer is None else int(peer)
