"""In a debug session, makes ranks on GPUs behave as on the CPU: a collective blocks, and `backward` runs in its caller.

NCCL only queues a collective, so the peers of a rank that stands at a breakpoint would run on, perhaps into the next
iteration. `TORCH_NCCL_BLOCKING_WAIT` would not do: it blinds the flight recorder, and DDP does not wait through it.
Only a debug session can wrap collectives, because there `torch.compile` runs eagerly.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

from .. import groups, stacks, tensors
from .events import Events
from .patching import Arguments, Proceed, around

_COLLECTIVES = (
    "all_gather all_gather_into_tensor all_gather_single all_reduce all_to_all all_to_all_single broadcast gather "
    "reduce reduce_scatter reduce_scatter_single reduce_scatter_tensor scatter"
)


def patch_collectives(events: Events, module: Any) -> None:
    def collective(proceed: Proceed, arguments: Arguments) -> Any:
        result = proceed()
        if events.is_debugged and not arguments.get("async_op"):
            _wait(next(iter(arguments.values()), None), [arguments.get("group") or module.GroupMember.WORLD])
        return result

    def transfer(proceed: Proceed, arguments: Arguments) -> Any:
        groups.transfers += 1
        return proceed()

    for name in _COLLECTIVES.split():
        if hasattr(module, name):
            around(module, name, collective)
    for name in ("send", "recv"):
        around(module, name, collective)
    for name in ("send", "recv", "isend", "irecv", "monitored_barrier"):  # The last is made of sends and receives.
        around(module, name, transfer)


def patch_autograd(events: Events, module: Any) -> None:
    def on_callers_thread(original: Callable[..., Any]) -> Callable[..., Any]:
        """Without `around`, whose binding of arguments would show in a small training step."""

        @functools.wraps(original)
        def backward(*args: Any, **kwargs: Any) -> Any:
            is_debugged = events.is_debugged
            try:
                # For a GPU, autograd would call hooks and custom functions on threads that pydevd does not trace.
                with module.set_multithreading_enabled(False) if is_debugged else contextlib.nullcontext():
                    result = original(*args, **kwargs)
            except BaseException as error:
                stacks.hide_own_frames(error)
                raise
            if is_debugged and (process_groups := groups.every()):  # DDP starts its all-reduce from C++.
                _wait(args[0] if args else kwargs.get("tensors", kwargs.get("outputs")), process_groups)
            return result

        return backward

    module.backward, module.grad = on_callers_thread(module.backward), on_callers_thread(module.grad)


def _wait(value: Any, process_groups: list[Any]) -> None:
    """Until the stream has done what was queued for that tensor's device, if one of the groups queues its work."""
    tensor = value[0] if isinstance(value, list | tuple) and value else value
    if not tensors.is_tensor(tensor) or not any(groups.queues(each, tensor.device.type) for each in process_groups):
        return
    torch = sys.modules["torch"]
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        return  # Nothing runs while a CUDA graph is captured, and waiting is an error.
    current_stream = getattr(getattr(torch, tensor.device.type, None), "current_stream", None)
    if current_stream and hasattr(stream := current_stream(tensor.device), "synchronize"):
        with tensors.waiting_for_peers():
            stream.synchronize()
