"""Boils tensors down to a few numbers on their own device, with nothing that makes the host wait."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

from ..tensors import is_tensor

_WEIGHED = 1 << 14
_SCANNED_WHOLE, _STRIDE = 1 << 14, 251
_DEVICES = ("cpu", "cuda", "xpu", "mps")


def can_compute() -> bool:
    """Not while operations are recorded or counted: by a CUDA graph, a tracer, `vmap` or selective checkpointing."""
    torch = sys.modules["torch"]
    native = torch._C
    if native._len_torch_dispatch_stack() or native._are_functorch_transforms_active() or native._get_tracing_state():
        return False
    return not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def is_in_backward() -> bool:
    return bool(sys.modules["torch"]._C._current_graph_task_id() != -1)


def plain(value: Any) -> Any:
    """The values that this rank holds of a tensor, outside autograd. None if it has none that are safe to read."""
    torch = sys.modules["torch"]
    if type(value) is torch.Tensor or type(value) is torch.nn.Parameter:
        tensor = value.detach()
    elif not is_tensor(value):
        return None
    else:
        with torch._C.DisableTorchFunctionSubclass():
            local = getattr(value, "_local_tensor", value)
            if type(local).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
                return None  # It may wait for a collective when touched.
            tensor = local.detach()
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.device.type not in _DEVICES:
        return None
    return tensor if tensor.numel() and tensor.untyped_storage().size() else None


def floats(value: Any) -> Any:
    """As `plain`, for the types that every reduction takes. A complex number counts as two."""
    tensor = plain(value)
    if tensor is not None and tensor.is_complex():
        tensor = sys.modules["torch"].view_as_real(tensor.resolve_conj())
    return tensor if tensor is not None and tensor.is_floating_point() and tensor.element_size() > 1 else None


def digest(tensor: Any) -> Any:
    """Of the bits, in integers, so it is the same on any device. Only the first values count with their places."""
    torch = sys.modules["torch"]
    flat = tensor.resolve_conj().resolve_neg().contiguous().view(-1).as_strided((tensor.numel(),), (1,))
    size = flat.element_size()
    if flat.storage_offset() * size % 4 and not flat.numel() * size % 4:
        flat = flat.clone()  # The digest must not depend on where it lies in its storage.
    words = flat.view(torch.int32 if not flat.numel() * size % 4 else torch.int16 if size == 2 else torch.uint8)
    head = words[:_WEIGHED]
    total = (head * _weights(words.device)[: len(head)]).sum()
    # In its own type, which wraps around: a wider sum would copy the tensor.
    return total if len(words) <= _WEIGHED else total + words.sum(dtype=words.dtype)


@functools.cache
def _weights(device: Any) -> Any:
    mixed = sys.modules["torch"].arange(1, _WEIGHED + 1, device=device) * 0x2545F4914F6CDD1D
    return (mixed ^ (mixed >> 29)) * 0x1CE4E5B9BF58476D | 1


def extremes(tensor: Any) -> Any:
    """Both are finite exactly if all its values are."""
    torch = sys.modules["torch"]
    # `aminmax` copies what is not contiguous, and an expanded mask may be far larger than its storage.
    return torch.stack(tuple(torch.aminmax(tensor)) if tensor.is_contiguous() else (tensor.amin(), tensor.amax()))


def probes(tensors: Sequence[Any], whole: bool = False) -> list[Any]:
    """Together a number for each tensor, in their order, which is finite if its values are. Cheap enough for each step.

    A GPU reads all values, in a few kernels. Unless `whole`, the CPU reads every 251st of a large tensor, which finds
    what arises in a backward pass: that fills whole rows or columns.
    """
    torch = sys.modules["torch"]
    found: list[Any] = []
    start = 0
    for end, tensor in enumerate(tensors, start=1):
        if end < len(tensors) and (tensors[end].device, tensors[end].dtype) == (tensor.device, tensor.dtype):
            continue
        run, start = tensors[start:end], end
        if tensor.is_cpu:
            found.append(torch.stack([(each if whole else _thinned(each)).sum() for each in run]))
        else:
            found.append(torch.stack(torch._foreach_norm(run)))
    return found


def _thinned(tensor: Any) -> Any:
    return tensor.view(-1)[::_STRIDE] if tensor.numel() > _SCANNED_WHOLE and tensor.is_contiguous() else tensor
