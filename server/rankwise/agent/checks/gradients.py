"""Gets at a rank's own gradients, before DDP or FSDP mixes them with the other ranks'."""

import functools
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..tensors import is_tensor
from . import digests
from .hooking import Hooks
from .models import Replicated
from .numerics import Numerics

_MOST_HOOKS = 32


class Gradients:
    """DDP reduces copies, and writes them back in a callback at the end of the pass. Ours is queued before that one.

    With `gradient_as_bucket_view` it reduces in place, so there some parameters' gradients are caught as they arrive.
    """

    def __init__(self, hooks: Hooks, numerics: Numerics, stepped: Callable[[], list[Any]]) -> None:
        """`stepped` gives the parameters of the optimisers."""
        self._hooks, self._numerics, self._stepped = hooks, numerics, stepped
        self._wrappers: dict[int, weakref.ref[Any]] = {}
        """Those that have run since the last backward pass."""
        self._last_wrappers: list[weakref.ref[Any]] = []
        self._is_covered = False
        """A wrapper answers for this pass."""
        self._handle: Any = None
        self._queue, self._scan = hooks.guard(self._queue_scan), hooks.guard(self._scan_wrapped)

    def parameters(self) -> list[Any]:
        return _parameters_of(self._last_wrappers) or self._stepped()

    def expect(self, wrapper: Any, model: Replicated) -> None:
        self._is_covered = True
        if not wrapper.gradient_as_bucket_view:
            self._wrappers[id(wrapper)] = weakref.ref(wrapper)
        elif not model.gradient_hooks and not _compiles_backward():
            trained = [each for each in wrapper._module_parameters if each.requires_grad and each.is_leaf]
            for parameter in trained[:: -(len(trained) // _MOST_HOOKS + 1)] + trained[:1]:
                node = sys.modules["torch"].autograd.graph.get_gradient_edge(parameter).node
                hook = self._hooks.guard(functools.partial(self._catch, weakref.ref(parameter)))
                model.gradient_hooks.append(node.register_prehook(hook))

    def _catch(self, parameter: "weakref.ref[Any]", gradients: Sequence[Any]) -> None:
        self.note([parameter()], gradients[:1])

    def note(self, subjects: Sequence[Any], gradients: Iterable[Any]) -> None:
        self._is_covered = True
        if digests.can_compute():
            self._numerics.note_gradients(subjects, gradients)

    def begin_backward(self, root: Any) -> None:
        if self._wrappers and is_tensor(root) and root.grad_fn and not _compiles_backward():
            self._last_wrappers, self._wrappers = list(self._wrappers.values()), {}
            self._handle = root.grad_fn.register_prehook(self._queue)

    def _queue_scan(self, _: Any) -> None:
        sys.modules["torch"].autograd.Variable._execution_engine.queue_callback(self._scan)

    def _scan_wrapped(self) -> None:
        self._note_all(_parameters_of(self._last_wrappers))

    def end_backward(self) -> None:
        if self._handle:
            self._handle.remove()
        if not self._is_covered:
            self._note_all(self._stepped())
        self._handle, self._is_covered = None, False

    def _note_all(self, parameters: list[Any]) -> None:
        trained = [each for each in reversed(parameters) if each.requires_grad and each.is_leaf]
        self.note(trained, [each.grad for each in trained])


def _parameters_of(wrappers: Iterable["weakref.ref[Any]"]) -> list[Any]:
    return [each for ref in wrappers if (wrapper := ref()) is not None for each in wrapper._module_parameters]


def _compiles_backward() -> bool:
    """Compiled autograd would trace our hooks."""
    module, config = sys.modules.get("torch._dynamo.compiled_autograd"), sys.modules.get("torch._dynamo.config")
    return bool(getattr(module, "compiled_autograd_enabled", False) or getattr(config, "compiled_autograd", False))
