"""Knows the rank's DistributedDataParallel (DDP) wrappers, and which parameters a step has left without a gradient.

DDP's errors give indices into the list of parameters that were trainable when the model was wrapped. That list is noted
then, once. Everything else is read only after a failure, for the report on a job that stands still, or by `--verify`.
"""

import _thread
import contextlib
import queue
import re
import sys
import weakref
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..runtime.protocol.frames import Stack
from ..runtime.protocol.gradients import Unused, Wrapping
from . import stacks

UNFINISHED = "Expected to have finished reduction"

_INDICES = re.compile(r"Parameter indices which did not receive grad for rank \d+: ([\d, ]*)(\.\.\.)?")
_LIBRARIES = {
    "transformers": "transformers",
    "lightning": "lightning",
    "pytorch_lightning": "lightning",
    "lightning_fabric": "lightning",
    "accelerate": "accelerate",
}
"""The first that is on the stack counts, since Trainer wraps through accelerate."""
_USUAL_SAMPLE_RATE = 100
_ANSWER_WITHIN = 1.0
_NAMED_SINGLY = 4
"""A module with more unused parameters than this, and no others, is named as a whole."""
_MOST_NAMES = 200


@dataclass(frozen=True)
class Wrapper:
    model: Any
    """The DDP module."""
    parameters: Sequence[Any]
    """By DDP's index. None for one that the model no longer has."""
    names: Sequence[str]
    wrapping: Wrapping


_noted: list[tuple[weakref.ref[Any], list[int], Stack]] = []


def note_wrapping(model: Any, parameters: Sequence[Any]) -> None:
    """Keeps nothing alive. DDP itself holds the parameters, so their ids stay theirs."""
    entry = weakref.ref(model), list(map(id, parameters)), stacks.describe(stacks.from_frame(sys._getframe()))
    _noted[:] = [*(each for each in _noted if each[0]() is not None), entry]


def unfinished() -> Iterator[tuple[Wrapper, str]]:
    """The wrappers that wait for more gradients, each with DDP's own message. Blocks while `backward` runs."""
    for reference, identities, stack in list(_noted):
        if (model := reference()) is not None:
            try:
                model.reducer._check_reducer_finalized()
            except RuntimeError as error:
                yield _wrapper(model, identities, stack), str(error)


def awaits_gradients(parameters: Collection[Any]) -> bool:
    """Whether a wrapper of one of them has not finished its all-reduce."""
    wrappers = [each for each, text in unfinished() if UNFINISHED in text]
    return any(not set(map(id, each.parameters)).isdisjoint(map(id, parameters)) for each in wrappers)


def _wrapper(model: Any, identities: list[int], stack: Stack) -> Wrapper:
    known = {id(each): (each, plain_name(name)) for name, each in model.module.named_parameters()}
    found = [known.get(each, (None, f"(replaced parameter {index})")) for index, each in enumerate(identities)]
    libraries = {frame.library for frame in stack}
    wrapping = Wrapping(
        next((name for package, name in _LIBRARIES.items() if package in libraries), None),
        next((frame for frame in stack if frame.library is None), None),
        model.process_group.group_name,
        bool(model.find_unused_parameters),
        bool(model.static_graph),
    )
    return Wrapper(model, [each for each, _ in found], [name for _, name in found], wrapping)


def plain_name(name: str) -> str:
    """Without the levels that `torch.compile` and Lightning add."""
    return ".".join(part for part in name.split(".") if part not in ("_orig_mod", "_forward_module"))


def in_backward(stack: stacks.Stack) -> bool:
    return any(stacks.module_of(frame).startswith("torch.autograd") for frame, _ in stack)


def unused_after(error: BaseException) -> Unused | None:
    """For DDP's own error. With several wrappers, it is of the one that gives the same message again."""
    listed = _listed(str(error))
    return next((_unused(each, text) for each, text in unfinished() if _listed(text) == listed), None)


def unused_now() -> Unused | None:
    """From the agent's thread. During `backward` gradients are missing as a matter of course, so nothing is said."""

    def is_in_backward() -> bool:
        return any(in_backward(stacks.from_frame(top)) for top in stacks.innermost_frames().values())

    def find() -> None:
        found = None
        with contextlib.suppress(Exception):
            found = next((_unused(each, text) for each, text in unfinished() if UNFINISHED in text), None)
        answers.put(found)

    if not _noted or is_in_backward():
        return None
    answers: queue.SimpleQueue[Unused | None] = queue.SimpleQueue()
    _thread.start_new_thread(find, ())  # A `backward` that starts just now may hold DDP's lock for ever.
    with contextlib.suppress(queue.Empty):
        found = answers.get(timeout=_ANSWER_WITHIN)
        return None if is_in_backward() else found
    return None


def _listed(message: str) -> tuple[list[int], bool]:
    """The indices in DDP's message, and whether they are all. It stops at 100, and has none with `static_graph`."""
    found = _INDICES.search(message)
    return (list(map(int, re.findall(r"\d+", found[1]))), not found[2]) if found else ([], False)


def _unused(wrapper: Wrapper, message: str) -> Unused | None:
    indices, complete = _listed(message)
    times = wrapper.model.reducer.get_backward_stats()
    if not complete:
        indices, complete = _beyond(indices, wrapper, times)
    if not indices:
        return None
    frozen = [index for index in indices if not getattr(wrapper.parameters[index], "requires_grad", True)]
    return Unused(
        summarised(wrapper.names, indices),
        len(indices),
        wrapper.wrapping,
        complete,
        summarised(wrapper.names, frozen),
        any(times[index] for index in indices),
        _are_checkpointed(wrapper, indices),
    )


def _beyond(listed: list[int], wrapper: Wrapper, times: Sequence[int]) -> tuple[list[int], bool]:
    """All indices, from the order in which the gradients came. Failing that, those that never had one are added."""
    last = listed[-1] if listed else -1
    if not wrapper.wrapping.find_unused and (arrived := _arrivals(wrapper.model.reducer)):
        missing = [index for index in range(len(times)) if index not in arrived]
        if missing[: len(listed)] == listed:
            return missing, True
    return [*listed, *(index for index, time in enumerate(times) if index > last and not time)], False


def _arrivals(reducer: Any) -> set[int]:
    """The reducer tells them to a logger, in the steps that it samples."""
    logger = sys.modules["torch.distributed"].Logger(reducer)
    reducer._set_ddp_runtime_logging_sample_rate(1)
    try:
        logger.set_runtime_stats_and_log()
    finally:
        reducer._set_ddp_runtime_logging_sample_rate(_USUAL_SAMPLE_RATE)
    order = logger._get_ddp_logging_data().strs_map.get("prev_iteration_grad_ready_order_indices", "")
    return set(map(int, re.findall(r"\d+", order)))


def _are_checkpointed(wrapper: Wrapper, indices: Collection[int]) -> bool:
    inside: set[int] = set()
    for module in wrapper.model.module.modules():
        function = vars(module).get("_gradient_checkpointing_func")
        if vars(module).get("gradient_checkpointing") and getattr(function, "keywords", {}).get("use_reentrant"):
            inside.update(map(id, module.parameters()))
    return all(id(wrapper.parameters[index]) in inside for index in indices)


def summarised(names: Sequence[str], indices: Collection[int]) -> tuple[str, ...]:
    """The names at those indices, with `module.*` for each outermost module that has many of them and no other."""
    chosen, totals = set(indices), dict[str, list[int]]()
    for index, name in enumerate(names):
        for module in _modules_of(name):
            totals.setdefault(module, []).append(index)
    whole = {module for module, own in totals.items() if len(own) > _NAMED_SINGLY and chosen.issuperset(own)}
    short = (
        next((f"{module}.*" for module in _modules_of(names[index]) if module in whole), names[index])
        for index in sorted(chosen)
    )
    return tuple(dict.fromkeys(short))[:_MOST_NAMES]


def _modules_of(name: str) -> list[str]:
    """Outermost first."""
    return [name[: dot.start()] for dot in re.finditer(r"\.", name)]
