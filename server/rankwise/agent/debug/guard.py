"""Refuses a collective that the debugger would start on only part of its group.

It would pair with whatever the other ranks wait in, and corrupt the job. The guard sits in torch's dispatcher, which
also sees the collectives that C++ starts, such as those of DDP's backward pass.
"""

import contextlib
import functools
import sys
from collections.abc import Collection
from typing import Any

_LOCAL_OPERATIONS = ("wait_tensor", "_wrap_tensor_autograd", "check_for_nan")


class CollectiveRefusedError(RuntimeError):
    pass


def only_among(party: Collection[int]) -> contextlib.AbstractContextManager[object]:
    """Lets through the collectives whose ranks are all in `party`: the ranks that evaluate the same expression."""
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    if c10d is None or not getattr(c10d, "is_initialized", bool)() or set(party) >= set(range(c10d.get_world_size())):
        return contextlib.nullcontext()
    guard: contextlib.AbstractContextManager[object] = _guard_class()(c10d, set(party))
    return guard


def _needed(c10d: Any, operation: Any, args: tuple[Any, ...]) -> list[int]:
    named = dict(zip((argument.name for argument in operation._schema.arguments), args, strict=False))
    group = named.get("process_group", named.get("group_name"))
    if isinstance(group, str):
        group = c10d._resolve_process_group(group)
    elif group is not None and not isinstance(group, c10d.ProcessGroup):
        group = c10d.ProcessGroup.unbox(group)
    members: list[int] = c10d.get_process_group_ranks(group or c10d.GroupMember.WORLD)
    if operation._opname in ("send", "recv_"):
        return [c10d.get_rank(), members[named["dst" if "dst" in named else "src"]]]
    return members


@functools.cache
def _guard_class() -> Any:
    class Guard(sys.modules["torch.utils._python_dispatch"].TorchDispatchMode):  # type: ignore[misc]
        supports_higher_order_operators = True

        def __init__(self, c10d: Any, party: set[int]) -> None:
            super().__init__()
            self._c10d, self._party = c10d, party

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # Else the first use imports the compiler, which takes seconds.

        def __torch_dispatch__(self, operation: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
            if "c10d" in operation.namespace and operation._opname not in _LOCAL_OPERATIONS:
                absent = [rank for rank in _needed(self._c10d, operation, args) if rank not in self._party]
                if absent:
                    raise CollectiveRefusedError(
                        f"{operation._opname.strip('_')} was refused: it also needs rank "
                        f"{', '.join(map(str, absent))}. A collective can be run from the debug console, when every "
                        "rank of its group is stopped at the same line."
                    )
            elif any(_is_distributed(kind) for kind in types):
                return NotImplemented  # Let it unwrap first: we are called again for the collectives that it starts.
            return operation(*args, **(kwargs or {}))

    return Guard


def _is_distributed(kind: type) -> bool:
    return kind.__module__.startswith("torch.distributed.")
