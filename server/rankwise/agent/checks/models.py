"""Knows which models are under DDP or FSDP, and so which ranks are meant to agree on each parameter."""

import re
import sys
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...runtime.protocol.samples import Doubt, Layout, Part
from .. import groups
from .names import Names

_SHARES_A_BATCH = re.compile(r"mesh_(tp|cp|sp|pp|tensor|context|seq|sequence|model|pipeline|ulysses|ring)(_|$)")
_MOST_REMEMBERED = 16
_UNWRAPPED, _OWN, _SHARD = Part("unwrapped"), Part("own"), Part("shard")


@dataclass
class Replicated:
    """A model in `DistributedDataParallel`. The wrapper itself may have been dropped."""

    part: Part
    ignored: set[str]
    forward_tick: int = -1
    synchronises: bool = True
    """In its last forward pass that may be followed by a backward pass."""
    has_own_hook: bool = False
    gradient_hooks: list[Any] = field(default_factory=list)


class Models:
    def __init__(self) -> None:
        self.names = Names()
        self.version = 0
        """Changes when a layout may have."""
        self.excuse: str | None = None
        """Why replicas are meant to differ."""
        self.is_compiled = False
        self.shards_synchronise = True
        self._first_names: dict[int, str] = {}
        """By id, from when their optimisers were built. A model may drop a parameter, or be gone before a result."""
        self._remembered = 0
        self._replicated: dict[int, tuple[weakref.ref[Any], Replicated]] = {}
        self._sharded: dict[int, tuple[weakref.ref[Any], Part]] = {}
        """FSDP's groups of parameters."""

    def is_distributed(self) -> bool:
        return groups.exist() and sys.modules[groups.C10D].get_world_size() > 1

    def replicated(self, wrapper: Any) -> Replicated:
        module = wrapper.module
        if (known := self._replicated.get(id(module))) and known[0]() is module:
            return known[1]
        ranks = _ranks_of(wrapper.process_group)
        model = Replicated(Part("replica", ranks, ranks), set(wrapper.parameters_to_ignore))
        self._replicated[id(module)] = (weakref.ref(module), model)
        self.version += 1
        return model

    def wrap_anew(self, wrapper: Any) -> None:
        self._replicated.pop(id(wrapper.module), None)
        self.replicated(wrapper)

    def note_fsdp1(self, state: Any, handle: Any) -> None:
        self.shards_synchronise = state._sync_gradients
        if self._is_new(handle):
            ranks, across = _ranks_of(state.process_group), getattr(state, "_inter_node_pg", None)
            replicas = _ranks_of(across) if across else () if handle.uses_sharded_strategy else ranks
            everyone = tuple(range(sys.modules[groups.C10D].get_world_size()))
            data_ranks = everyone if across and len(ranks) * len(replicas) == len(everyone) else ranks
            self._add_sharded(handle, replicas, data_ranks)

    def note_fsdp2(self, group: Any) -> None:
        self.shards_synchronise = group.reduce_grads and getattr(group, "all_reduce_grads", True)
        if self._is_new(group):
            across = getattr(group.mesh_info, "replicate_process_group", None)
            data_ranks = tuple(sorted(group.mesh_info.mesh.mesh.flatten().tolist()))
            self._add_sharded(group, _ranks_of(across) if across else (), data_ranks)

    def _is_new(self, group: Any) -> bool:
        return id(group) not in self._sharded or self._sharded[id(group)][0]() is not group

    def _add_sharded(self, group: Any, replicas: tuple[int, ...], data_ranks: tuple[int, ...]) -> None:
        part = Part("replica", replicas, data_ranks) if len(replicas) > 1 else Part("shard", (), data_ranks)
        self._sharded[id(group)] = (weakref.ref(group), part)
        self.version += 1

    def _living(self) -> list[tuple[Any, Replicated]]:
        return [(module, model) for ref, model in self._replicated.values() if (module := ref()) is not None]

    def name_of(self, identity: int) -> str | None:
        """Of the module or parameter with that id."""
        found = self.names.of([identity], [module for module, _ in self._living()]).get(identity)
        return found[1] if found else self._first_names.get(identity)

    def remember(self, parameters: Sequence[Any]) -> None:
        self._remembered += 1
        if self._remembered <= _MOST_REMEMBERED:
            named = self.names.of(map(id, parameters), [module for module, _ in self._living()])
            self._first_names |= self.names.of_modules() | {key: name for key, (_, name) in named.items()}
        else:  # An id may be another parameter's by now.
            self._first_names.clear()

    def layout(self, parameters: Sequence[Any]) -> tuple[Layout, list[Replicated]]:
        """With the models under DDP that they belong to."""
        living, wanted = self._living(), set(map(id, parameters))
        named = self.names.of(wanted, [module for module, _ in living])
        known: dict[int, Part] = {}
        owners = []
        for module, model in living:
            own = {id(each): _OWN if name in model.ignored else model.part for name, each in module.named_parameters()}
            known |= own
            owners += [model] if not wanted.isdisjoint(own) else []
        for ref, part in self._sharded.values():
            known |= dict.fromkeys(map(id, _sharded_parameters(ref())), part)
        parts = [known.get(id(each)) or _part_by_itself(each, id(each) in named) for each in parameters]
        indices = {part: index for index, part in enumerate(dict.fromkeys(parts))}
        old = {} if named else self._first_names
        places = [
            named.get(id(each)) or (len(named) + at, old.get(id(each), f"parameter {at}"))
            for at, each in enumerate(parameters)
        ]
        return Layout(
            tuple(name for _, name in places),
            tuple(position for position, _ in places),
            tuple(indices[part] for part in parts),
            tuple(indices),
            not named and len(parameters) > 1,
            _partners(),
        ), owners

    def doubt(self, layout: Layout, owners: Sequence[Replicated], since: int) -> Doubt | None:
        """For a step whose optimiser has last stepped at the tick `since`."""
        if any(each.forward_tick < since for each in owners):
            return "unseen" if self.is_compiled and any(each.forward_tick < 0 for each in owners) else "bypassed"
        if not all(each.synchronises for each in owners) or not self.shards_synchronise:
            return "no_sync"
        if any(each.has_own_hook for each in owners):
            return "unseen"
        return "unwrapped" if _UNWRAPPED in layout.parts else None


def _ranks_of(group: Any) -> tuple[int, ...]:
    return tuple(sorted(groups.ranks_of(group)))


def _sharded_parameters(group: Any) -> Iterator[Any]:
    if hasattr(group, "flat_param"):
        yield from [group.flat_param, *(group.flat_param._params or ())]
    elif group is not None:
        yield from (each.sharded_param for each in group.fsdp_params)


def _part_by_itself(parameter: Any, is_in_module: bool) -> Part:
    """Under tensor parallelism each rank computes the gradient of a replicated DTensor anew, and those may drift."""
    if hasattr(parameter, "placements") or hasattr(parameter, "ds_tensor"):
        return _SHARD
    return _UNWRAPPED if is_in_module and isinstance(parameter, sys.modules["torch"].nn.Parameter) else _OWN


def _partners() -> tuple[int, ...]:
    sharing = (each for each in groups.every() if _SHARES_A_BATCH.match(str(getattr(each, "group_desc", "")).lower()))
    return tuple(sorted({rank for group in sharing for rank in _ranks_of(group)}))
