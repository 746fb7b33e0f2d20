"""Looks at tensors without copying them whole, waiting for a device, or communicating."""

import contextlib
import itertools
import math
import struct
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

_SHOWN_WHOLE = 16
_PREVIEW = 6
_ROWS = 100
_CHUNK = 1 << 20
_QUICK = 1 << 24
"""The most elements that are scanned just to show a value."""
_GPU_PATIENCE = 1.0

_LARGEST_COPY = 1 << 28
"""In bytes."""

_busy_at: dict[Any, float] = {}
_waiting: list[None] = []

has_unfinished_collective: Callable[[], bool] = bool
"""On a GPU. A debugged rank sets this."""


@contextlib.contextmanager
def waiting_for_peers() -> Iterator[None]:
    """Around a wait for a stream in which nothing is queued behind the collective."""
    _waiting.append(None)
    try:
        yield
    finally:
        _waiting.pop()


def is_tensor(value: Any) -> bool:
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return isinstance(tensor, type) and issubclass(type(value), tensor)


def is_shard(tensor: Any) -> bool:
    """Whether ranks are meant to hold different parts of it: a DTensor, or a parameter under FSDP or ZeRO-3."""
    split = any(not placement.is_replicate() for placement in getattr(tensor, "placements", ()))
    return split or hasattr(tensor, "ds_tensor") or type(tensor).__name__ == "FlatParameter"


def _local(tensor: Any) -> Any:
    local = getattr(tensor, "_local_tensor", tensor).detach()
    return copy_to_host(local) if local.is_cuda and _is_held_up() else local


def _is_held_up() -> bool:
    """Then even a kernel on another stream may block, as CUDA loads it for its first use."""
    return bool(_waiting) or has_unfinished_collective()


def _span(tensor: Any) -> int:
    """How many elements of its storage lie between its first and its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0


def _idle_stream(device: Any) -> Any:
    """torch hands out streams from a pool of 32, of which NCCL has some."""
    streams = (sys.modules["torch"].cuda.Stream(device) for _ in range(32))
    return next((stream for stream in streams if stream.query()), None)


def copy_to_host(tensor: Any) -> Any:
    """As one block of memory, which takes no kernel, and on a stream that waits for no collective."""
    with sys.modules["torch"].cuda.stream(_idle_stream(tensor.device) if tensor.is_cuda else None):
        block = tensor.as_strided((_span(tensor),), (1,)).to("cpu", copy=True)
    return block.as_strided(tensor.shape, tensor.stride())


def unreadable(tensor: Any) -> str | None:
    """Why the values cannot be read now."""
    torch, local = sys.modules["torch"], getattr(tensor, "_local_tensor", tensor)
    if type(local).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return "values not read"  # Such a subclass may wait for a collective when touched.
    if local.is_meta or local.is_nested or local.is_quantized or local.layout != torch.strided:
        return "no dense values"
    if local.numel() and not local.untyped_storage().size():
        return "storage freed"
    return "the GPU is busy" if local.is_cuda and not _is_within_reach(local) else None


def _is_within_reach(tensor: Any) -> bool:
    # A rank's own work ends by itself, and is given time to. What is queued behind a collective may change the tensor.
    settled = _goes_idle(sys.modules["torch"].cuda.current_stream(tensor.device)) or bool(_waiting)
    if not settled or not _is_held_up():
        return settled
    return _span(tensor) * tensor.element_size() <= _LARGEST_COPY and _idle_stream(tensor.device) is not None


def _goes_idle(stream: Any) -> bool:
    """Synchronising would never return if the stream holds a collective that waits for a stopped rank."""
    # Asked for every tensor in view, so only the first waits.
    patient = time.monotonic() - _busy_at.get(stream.device, -math.inf) > _GPU_PATIENCE
    deadline = time.monotonic() + _GPU_PATIENCE * patient
    while not stream.query():
        if time.monotonic() >= deadline:
            _busy_at[stream.device] = time.monotonic()
            return False
        time.sleep(0.005)
    return True


def shape(tensor: Any) -> str:
    return "[nested]" if tensor.is_nested else str(list(tensor.shape))


def dtype(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def summary(tensor: Any, exact: bool = False) -> str:
    """With `exact`, tensors that differ only where the preview does not reach get different summaries."""
    head = f"{shape(tensor)} {dtype(tensor)} {tensor.device}"
    if type(tensor).__name__ != "Tensor":
        head += f" {type(tensor).__name__}"
    if reason := unreadable(tensor):
        return f"{head} ({reason})"
    local = _local(tensor)
    if local.shape != tensor.shape:
        head += f", here {shape(local)}"
    if local.numel() <= _SHOWN_WHOLE and max(local.shape, default=0) <= _SHOWN_WHOLE:
        return f"{head} = {_format(local.tolist(), local)}"
    indices = itertools.product(*(range(min(size, _PREVIEW)) for size in local.shape))
    first = ", ".join(_format(local[index].item(), local) for index in itertools.islice(indices, _PREVIEW))
    tail = f" checksum {checksum(local)}" if exact and local.numel() <= _QUICK else ""
    return f"{head} = [{first}, ...]{tail}" if first else head


def _format(value: Any, tensor: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_format(item, tensor) for item in value)}]"
    if isinstance(value, float) and math.isfinite(value) and tensor.element_size() < 8:
        # The shortest digits that still tell this float32 from its neighbours.
        shorter = (float(f"{value:.{digits}g}") for digits in range(1, 10))
        value = next((each for each in shorter if _as_float32(each) == value), value)
    return repr(value)


def _as_float32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0]) if abs(value) < 3.4e38 else value


def children(tensor: Any) -> list[tuple[str, Any, str]]:
    """Name, value, and the text that gets there from the tensor."""
    names = ["dtype", "device", "requires_grad", "grad" if tensor.is_leaf else "grad_fn"]
    names += ["placements"] if hasattr(tensor, "placements") else []
    found = [(name, getattr(tensor, name), f".{name}") for name in ([] if tensor.is_nested else ["shape"]) + names]
    if unreadable(tensor):
        return found
    local = _local(tensor)
    if 1 < local.numel() <= _QUICK:
        calls = {"min": ".min()", "max": ".max()", "mean": ".double().mean()", "NaNs": ".isnan().sum()"}
        found += [(name, value, calls[name]) for name, value in statistics(local).items()]
    rows = range(min(len(local), _ROWS) if local.dim() else 0)
    return found + [(f"[{row}]", local[row] if local.dim() > 1 else local[row].item(), f"[{row}]") for row in rows]


def _chunks(tensor: Any) -> Iterator[Any]:
    """Flat pieces, in order. Flattening a strided tensor at once would copy it."""
    if tensor.numel() <= _CHUNK or tensor.is_contiguous():
        yield from tensor.reshape(-1).split(_CHUNK) if tensor.numel() else ()
    elif len(tensor) == 1:
        yield from _chunks(tensor[0])
    else:
        for part in tensor.split(max(1, _CHUNK * len(tensor) // tensor.numel())):
            yield from _chunks(part)


def statistics(tensor: Any) -> dict[str, Any]:
    """Min, max and mean leave out the NaNs, which are counted."""
    lows, highs, total, count, nans = [], [], 0.0, 0, 0
    local = _local(tensor)
    for chunk in _chunks(local):
        numbers = (chunk.abs() if chunk.is_complex() else chunk).double()
        numbers = numbers[~numbers.isnan()]
        nans += len(chunk) - len(numbers)
        if len(numbers):
            lows.append(numbers.min().item())
            highs.append(numbers.max().item())
            total, count = total + numbers.sum().item(), count + len(numbers)
    mean = total / count if count else None
    return {"min": min(lows, default=None), "max": max(highs, default=None), "mean": mean, "NaNs": nans}


def checksum(tensor: Any) -> str:
    """Of the bits and their order, computed on the tensor's own device."""
    torch = sys.modules["torch"]
    total, offset = 0, 0
    for chunk in _chunks(_local(tensor)):
        dense = chunk.resolve_conj().clone(memory_format=torch.contiguous_format)
        words = dense.view({1: torch.uint8, 2: torch.int16}.get(dense.element_size(), torch.int32)).long()
        # Each word is mixed with its position, so that changes in two places do not cancel. int64 wraps around.
        mixed = (words + torch.arange(offset + 1, offset + len(words) + 1, device=words.device) * 0x100000001B3) * (
            0x2545F4914F6CDD1D
        )
        total += ((mixed ^ (mixed >> 29)) * 0x1CE4E5B9BF58476D).sum().item()
        offset += len(words)
    return f"{(total ^ (total >> 32)) & 0xFFFFFFFF:08x}"
