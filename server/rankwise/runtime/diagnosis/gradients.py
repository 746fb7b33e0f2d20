"""Explains a step in which DDP got too few gradients, or one too many, with the remedy that fits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rankwise.runtime.diagnosis import causes
from rankwise.runtime.diagnosis.causes import Cause
from rankwise.runtime.diagnosis.labels import grouped, ranks_label
from rankwise.runtime.diagnosis.standing import Standing
from rankwise.runtime.protocol.gradients import ReadyTwice, Unused, Wrapping
from rankwise.runtime.protocol.snapshot import Evidence, Snapshot

_NAMES_SHOWN, _GROUPS_SHOWN = 6, 4
_FIND_UNUSED = {
    None: "pass find_unused_parameters={} to DistributedDataParallel",
    "accelerate": "give Accelerator kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters={})]",
    "transformers": "set ddp_find_unused_parameters={} in TrainingArguments",
    "lightning": "use strategy=DDPStrategy(find_unused_parameters={})",
}
_IN_TRANSFORMERS = 'gradient_checkpointing_kwargs={"use_reentrant": False}'


@dataclass(frozen=True)
class Usage:
    """How the ranks that train one model have fared in its last step."""

    lacking: dict[int, Unused]
    complete: list[int]
    """These have gone on to reduce gradients that the others lack."""
    unknown: list[int]

    @classmethod
    def beside(cls, first: Snapshot, evidence: Evidence) -> "Usage":
        """`first` has unused parameters."""
        assert first.unused
        name = first.unused.wrapping.group or ""
        group = first.look.groups.get(name)
        members = set(group.members if group and group.members else range(evidence.world_size))
        peers = [each for each in evidence.snapshots if each.rank in members]
        lacking = {each.rank: each.unused for each in peers if each.unused}
        complete = [each.rank for each in peers if not each.unused and _reduces_more(each, first, name)]
        return cls(lacking, complete, sorted(members - {*lacking, *complete}))

    @property
    def alike(self) -> list[list[int]]:
        return grouped(self.lacking, lambda rank: (self.lacking[rank].names, self.lacking[rank].count))

    @property
    def is_uneven(self) -> bool:
        return bool(self.complete) or len(self.alike) > 1

    def as_json(self) -> list[dict[str, Any]]:
        return [
            {"ranks": ranks, "names": list(self.lacking[ranks[0]].names), "count": self.lacking[ranks[0]].count}
            for ranks in self.alike
        ]


def _reduces_more(peer: Snapshot, first: Snapshot, group: str) -> bool:
    """DDP reduces a bucket when all its gradients are there, so a rank that lacks one stops short of its peers."""

    def started(snapshot: Snapshot) -> int:
        return sum(snapshot.look.groups[group].started.values()) if group in snapshot.look.groups else 0

    if first.ending.raised and causes.of_exception(first.ending.raised) is causes.UNUSED_PARAMETERS:
        return started(peer) > started(first)
    # `first` has gone on to another collective, which has taken the place of that all-reduce.
    if raised := peer.ending.raised:
        return causes.is_follow_on(raised) and any(each.in_torch.startswith("autograd/") for each in raised.stack[:1])
    standing = Standing.of(replace(peer, presence="answering"))
    if standing.thread.activity == "backward":
        return started(peer) >= started(first)
    # On a GPU `backward` returns, and has started it from a thread of its own, which has no Python frames.
    pending = [each for wait in standing.waits for each in wait.candidates if each.group == group][:1]
    return any((each.name, each.side, each.stack) == ("all_reduce", "device", ()) for each in pending)


def uneven_usage(evidence: Evidence) -> Usage | None:
    """For ranks that are out of step before DDP could raise its error, if unused parameters are the reason."""
    first = next((each for each in evidence.snapshots if each.unused), None)
    usage = Usage.beside(first, evidence) if first else None
    return usage if usage and usage.complete else None


def of_unused(usage: Usage) -> Cause:
    parts = [
        f"{_listed(usage.lacking[ranks[0]])} got no gradient on {_where(ranks, usage)}"
        for ranks in usage.alike[:_GROUPS_SHOWN]
    ]
    parts += ["others on other ranks"] if len(usage.alike) > _GROUPS_SHOWN else []
    text = f"In the last backward, {'; '.join(parts)}, so DDP never finished its all-reduce."
    if usage.complete:
        text += f" That is on some ranks only: {ranks_label(usage.complete)} had the gradients, and waited for it."
    if usage.unknown:
        text += f" Whether it is so on {ranks_label(usage.unknown)} too is not known."
    return Cause(causes.UNUSED_PARAMETERS.name, text, _remedy_for_unused(usage))


def _where(ranks: Sequence[int], usage: Usage) -> str:
    is_all = len(ranks) > 1 and not usage.is_uneven and not usage.unknown
    return "any rank" if is_all else ranks_label(ranks)


def _listed(unused: Unused) -> str:
    if unused.complete and unused.count == len(unused.names) <= _NAMES_SHOWN:
        return _names(unused.names)
    return f"{'' if unused.complete else 'at least '}{unused.count} parameters ({_names(unused.names)})"


def _names(names: Sequence[str]) -> str:
    if len(names) > _NAMES_SHOWN:
        return f"{', '.join(names[:_NAMES_SHOWN])} and more"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _remedy_for_unused(usage: Usage) -> str:
    unused = next(iter(usage.lacking.values()))
    wrapping = unused.wrapping
    find_unused, before = _find_unused(wrapping, True), f"before the model is wrapped{_at(wrapping)}"
    if wrapping.static_graph:
        return f"static_graph=True needs the same parameters in every step. Leave it out, and {find_unused}."
    if wrapping.find_unused:
        return (
            "find_unused_parameters is on, and finds only what forward's result does not depend on. Make the loss "
            "depend on all that forward returns, and call backward on the result of the last forward."
        )
    if unused.frozen:
        which = "They were" if unused.frozen == unused.names else f"Some of them ({_names(unused.frozen)}) were"
        return (
            f"{which} frozen after DDP had taken note of what is trained. Freeze {before}, or wrap it again after "
            f"each change. If that has to vary, {find_unused}."
        )
    if usage.is_uneven:
        return (
            f"The rank or its batch decides which parameters count, so {find_unused}. Or make every rank use them in "
            "every step: in place of skipping a part, run it on a dummy input and add 0 * output.sum() to the loss."
        )
    if unused.used_before:
        return f"They have had gradients in earlier steps, so {find_unused}, or use them in every step."
    remedy = (
        "They have never had one. If they are meant to learn, make the loss depend on them. If not, remove them, or "
        f"freeze them with requires_grad_(False) {before}. If only some steps use them, {find_unused}."
    )
    if unused.checkpointed:
        remedy += (
            " Under reentrant checkpointing, a layer whose input needs no gradient gets none, as with adapters on a "
            f"frozen model: then use {_IN_TRANSFORMERS}."
        )
    return remedy


def _find_unused(wrapping: Wrapping, value: bool) -> str:
    return _FIND_UNUSED.get(wrapping.library, _FIND_UNUSED[None]).format(value)


def _at(wrapping: Wrapping) -> str:
    return f" ({wrapping.place.line})" if wrapping.place else ""


def of_ready_twice(twice: ReadyTwice) -> Cause:
    return Cause(causes.READY_TWICE.name, *_ready_twice(twice))


def _ready_twice(twice: ReadyTwice) -> tuple[str, str]:
    name, wrapping = twice.name, twice.wrapping
    not_reentrant = (
        f"Set {_IN_TRANSFORMERS} in TrainingArguments, or pass use_reentrant=False to your own checkpoint()."
        if wrapping.library == "transformers"
        else f"Pass use_reentrant=False to checkpoint(), or {_IN_TRANSFORMERS} to gradient_checkpointing_enable()."
    )
    lies_in = f"{name} is used in {twice.checkpoint}, which runs under a reentrant checkpoint"
    if twice.checkpoint and wrapping.find_unused and not twice.outside:
        also = "" if twice.runs > 1 else f" Or, if every parameter is used, {_find_unused(wrapping, False)}."
        hidden = "find_unused_parameters cannot see into that, so DDP took it for unused, and then its gradient came."
        return f"{lies_in}. {hidden}", not_reentrant + also
    if twice.checkpoint and twice.runs > 1:
        how = f"{twice.runs} times before one backward (in one forward, or in a second forward)"
        return f"{lies_in} {how}. Each gives it a gradient of its own, and DDP takes only one.", not_reentrant
    if twice.checkpoint and (twice.outside or twice.runs == 1):
        where = "outside it" if twice.outside else "in another one, or in an earlier backward"
        return f"{lies_in}, and also {where}. Each gives it a gradient, and DDP takes only one.", not_reentrant
    if wrapping.find_unused and twice.forwards > 1:
        return (
            f"The model ran forward {twice.forwards} times before one backward. {name} was not used in the last, so "
            "find_unused_parameters took it for unused, and then its gradient came from an earlier forward.",
            "Compute all that the loss needs in one call of the wrapped model, or call backward after each forward.",
        )
    if twice.has_checkpoints:
        text = f"{name} got two gradients in one step, most likely one of them from a reentrant checkpoint."
        return text, not_reentrant
    if wrapping.find_unused and twice.outside:
        return (
            f"The loss depends on {name}, and the result of the wrapped model's last forward does not. So "
            "find_unused_parameters took it for unused, and then its gradient came.",
            "Use it inside forward, and return what it computes. Or, if every parameter is used in every step, "
            f"{_find_unused(wrapping, False)}.",
        )
    if twice.outside:
        return (
            f"{name} got a second gradient, from a second backward, while DDP still waited for those of other "
            "parameters.",
            "Add the losses up, and call backward once for each forward.",
        )
    return f"{name} got two gradients in one step, which DDP cannot follow.", causes.READY_TWICE.remedy
