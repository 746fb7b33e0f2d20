"""Connects the checks to torch.

Nothing is put on a model, a parameter or an optimiser, so they are copied and pickled as ever. Where torch has a
global hook, that is used. Elsewhere a method is wrapped, with calls that only read.
"""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...runtime.protocol.samples import Epoch, NonFinite, Sample
from ...runtime.protocol.settings import Settings
from ..hooks.imports import ImportWatcher, Patch
from ..recorder import Recorder
from ..tensors import is_tensor
from . import batches, digests, hooking
from .clock import Clock
from .epochs import Epochs
from .fetching import Fetcher
from .gradients import Gradients
from .hooking import Hooks, callers_place, depth_in
from .models import Models
from .numerics import Numerics
from .outbox import Outbox
from .steps import Steps

_MODULES, _OPTIMIZERS = "torch.nn.modules.module", "torch.optim.optimizer"
_FSDP2 = ("torch.distributed.fsdp._fully_shard", "torch.distributed._composable.fsdp")
"""Since torch 2.6, and before."""
_LAST_PATIENCE = 2.0
_COLLECTIVES_READ = 200
_MOST_BACKWARDS = 256
"""In one step. After more, the program is taken to update its weights without an optimiser that we see."""


class Checks:
    def __init__(self, settings: Settings, recorder: Recorder, notify: Callable[[str], None]) -> None:
        self.after_step: Callable[[Sample, NonFinite | None], None] | None = None
        """With `every_step`: called in the rank's own thread, at the end of each step of an optimiser."""
        self._recorder, self._notify, self._is_debugged = recorder, notify, settings.debugging is not None
        self._hooks, self._outbox = Hooks(self._give_up), Outbox(settings)
        self._clock, self._fetcher, self._models = Clock(), Fetcher(), Models()
        self._numerics = Numerics(self._clock, self._fetcher, self._models.name_of, self._send_non_finite)
        self._steps = Steps(
            self._clock, self._fetcher, self._models, self._numerics, self._exchanges, self._send_sample
        )
        self._gradients = Gradients(self._hooks, self._numerics, self._steps.parameters)
        self._epochs = Epochs(self._clock, self._send_epoch)
        self._numerics.parameters = self._gradients.parameters
        self._is_patched = self._has_wrapper_run = False
        self._forward_hook: Any = None
        self._sample: Sample | None = None
        self._news: NonFinite | None = None

    def install(self) -> None:
        """From now on, models are known and steps are counted."""
        patches: dict[str, Patch] = {
            "torch": self._meet_torch,
            "torch.export": self._meet_exporter,
            "torch._dynamo": self._meet_exporter,
            "torch._dynamo.eval_frame": self._meet_compiler,
            "torch.distributed.algorithms.model_averaging.averagers": self._excusing("ModelAverager", "__init__"),
            "accelerate.local_sgd": self._excusing("LocalSGD", "__enter__"),
        }
        ImportWatcher(patches, self._cannot_patch).install()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def start(self, every_step: bool = False) -> None:
        """With `every_step`, all steps are sampled, and the device is waited for."""
        self._steps.samples_all = self._fetcher.waits = every_step
        self._hooks.is_on = True
        if not self._is_patched:
            self._is_patched = True
            patches: dict[str, Patch] = {
                "torch": self._patch_torch,
                "torch.distributed.fsdp.fully_sharded_data_parallel": self._patch_fsdp1,
                "torch.distributed.fsdp.sharded_grad_scaler": lambda module: self._patch_scaler(
                    module.ShardedGradScaler
                ),
                **{f"{package}._fsdp_state": self._patch_fsdp2 for package in _FSDP2},
            }
            ImportWatcher(patches, self._cannot_patch).install()

    def stop(self) -> None:
        self._hooks.is_on = False
        self._epochs.forget_passes()

    def parameters_of(self, optimizer: str) -> dict[str, Any]:
        """By their names in its samples."""
        return self._steps.named_parameters(optimizer)

    def leave(self) -> None:
        """The process is exiting."""
        if self._clock.tick or self._clock.backwards:
            self._hooks.guard(self._say_farewell)()

    def _say_farewell(self) -> None:
        with contextlib.suppress(RuntimeError):  # The device may be what the rank has failed of.
            self._fetcher.collect(_LAST_PATIENCE)
            if self._numerics.has_suspect and not (self._numerics.found or self._fetcher.is_waiting):
                self._steps.look_for_damage(
                    NonFinite("update", self._clock.step, self._clock.tick - 1, _MOST_BACKWARDS, "")
                )
                self._fetcher.collect(_LAST_PATIENCE)
        self._outbox.send(last_step=self._clock.step)
        self._outbox.flush(last=True)
        self._outbox.close()

    def _after_fork(self) -> None:
        """A launcher's child is a rank to be checked. That of a process which trains is a helper."""
        if self._clock.tick or self._clock.backwards or self._models.is_distributed():
            self._hooks.is_over = True
            self._outbox.close()

    def _give_up(self, error: Exception) -> None:
        self._watch_modules(False)
        # A device reports a kernel's fault to whoever calls it next.
        is_devices = type(error).__name__ in ("OutOfMemoryError", "AcceleratorError") or "CUDA error" in str(error)
        cause = "The device has given an error to" if is_devices else "Internal error in"
        self._notify(f"{cause} the checks, which stop here and leave the job untouched: {error!r}")

    def _cannot_patch(self, module: str, error: Exception) -> None:
        self._notify(f"This version of {module} is not as the checks expect, so they may see less: {error!r}")

    def _meet_torch(self, torch: Any) -> None:
        hooking.meet_torch(torch)
        hooks, names = self._hooks, self._models.names
        modules, optimizers = sys.modules[_MODULES], sys.modules[_OPTIMIZERS]
        modules.register_module_module_registration_hook(hooks.guard(names.note, always=True))
        modules.register_module_parameter_registration_hook(hooks.guard(names.note, always=True))
        hooks.wrap(modules.Module, "__setstate__", names.note, always=True)
        hooks.wrap(optimizers.Optimizer, "__init__", after=self._after_new_optimizer, always=True)
        optimizers.register_optimizer_step_pre_hook(hooks.guard(self._before_step))
        optimizers.register_optimizer_step_post_hook(hooks.guard(self._after_step, always=True))
        if self._is_debugged:
            optimizers.register_optimizer_step_post_hook(self._call_after_step)
        ddp = sys.modules["torch.nn.parallel.distributed"]
        hooks.wrap(ddp.DistributedDataParallel, "__init__", after=self._after_wrapping, always=True)
        hooks.wrap(ddp._DDPJoinHook, "main_hook", self._excuse_join, always=True)

    def _meet_compiler(self, eval_frame: Any) -> None:
        self._hooks.wrap(eval_frame.OptimizeContext, "__init__", self._before_compiling, always=True)
        self._hooks.hide_from_compiler(eval_frame)

    def _meet_exporter(self, module: Any) -> None:
        """It chooses what to trace, by whether there are global hooks, before it starts the compiler."""
        for name in {"export", "export_for_training"} & vars(module).keys():
            self._hooks.wrap(module, name, self._before_compiling, always=True)

    def _before_compiling(self, *_: Any, **__: Any) -> None:
        self._models.is_compiled = True
        self._watch_modules(False)

    def _excusing(self, kind: str, method: str) -> Patch:
        def excuse(averager: Any, *_: Any, **__: Any) -> None:
            if getattr(averager, "enabled", True):
                self._models.excuse = "local SGD lets them differ"

        return lambda module: self._hooks.wrap(getattr(module, kind), method, excuse, always=True)

    def _excuse_join(self, _: Any) -> None:
        self._models.excuse = "under Join the ranks make different numbers of steps"

    def _after_new_optimizer(self, _: None, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        self._steps.note_built(optimizer)
        self._models.remember([each for group in optimizer.param_groups for each in group["params"]])

    def _after_wrapping(self, _: None, wrapper: Any, *args: Any, **kwargs: Any) -> None:
        self._models.wrap_anew(wrapper)

    def _patch_torch(self, torch: Any) -> None:
        hooks, epochs, iterator = self._hooks, self._epochs, torch.utils.data.dataloader._BaseDataLoaderIter
        hooks.wrap(torch.autograd, "backward", self._before_backward, self._after_backward)
        hooks.wrap(torch.nn.parallel.DistributedDataParallel, "_pre_forward", self._before_ddp_forward)
        self._patch_scaler(torch.amp.GradScaler)
        for name in ("__init__", "_reset"):
            hooks.wrap(iterator, name, after=lambda _, each, loader, *args, **kwargs: epochs.begin(each, loader))
        hooks.wrap(iterator, "_next_index", after=lambda drawn, each: epochs.draw(each, drawn))
        hooks.wrap(iterator, "__next__", epochs.ask)
        hooks.guard(self._expect_step)()

    def _patch_scaler(self, kind: Any) -> None:
        def note(_: Any, scaler: Any, outputs: Any) -> None:
            if scaler._enabled and digests.can_compute():
                self._numerics.note_scaling(outputs, scaler._scale)

        self._hooks.wrap(kind, "scale", after=note)

    def _patch_fsdp1(self, module: Any) -> None:
        def before_forward(wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
            if wrapper._is_root is not False:
                self._note_batch(args, kwargs)

        def before_reducing(state: Any, handle: Any, *_: Any) -> None:
            self._models.note_fsdp1(state, handle)
            self._gradients.note([handle._fully_sharded_module], [handle.flat_param.grad])

        self._hooks.wrap(module.FullyShardedDataParallel, "forward", before_forward)
        self._hooks.wrap(sys.modules["torch.distributed.fsdp._runtime_utils"], "_post_backward_hook", before_reducing)

    def _patch_fsdp2(self, module: Any) -> None:
        def before_forward(state: Any, _: Any, args: Any, kwargs: Any) -> None:
            if state._state_ctx.iter_forward_root is None:
                self._note_batch(args, kwargs)

        def before_reducing(group: Any, *_: Any) -> None:
            self._models.note_fsdp2(group)
            whole = [each for each in reversed(group.fsdp_params) if hasattr(each, "_unsharded_param")]
            self._gradients.note([each.sharded_param for each in whole], [each._unsharded_param.grad for each in whole])

        self._hooks.wrap(module.FSDPState, "_root_pre_forward", before_forward)
        self._hooks.wrap(module.FSDPParamGroup, "post_backward", before_reducing)

    def _before_ddp_forward(self, wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
        if sys.modules["torch"].is_grad_enabled():
            model = self._models.replicated(wrapper)
            model.forward_tick, model.synchronises = self._clock.tick, wrapper.require_backward_grad_sync
            model.has_own_hook = bool(wrapper._comm_hooks)
            self._gradients.expect(wrapper, model)
            self._note_batch(args, kwargs)

    def _note_batch(self, args: Any, kwargs: Any, of_wrapper: bool = True) -> None:
        if sys.modules["torch"].is_grad_enabled() and not digests.is_in_backward() and digests.can_compute():
            self._has_wrapper_run = self._has_wrapper_run or of_wrapper
            values = list(batches.leaves(args, kwargs, closely=self._steps.batch is not None))
            self._numerics.note_batch([each for each in values if is_tensor(each)])
            if self._steps.batch:
                self._steps.batch.add(values, callers_place())

    def _watch_modules(self, wanted: bool) -> None:
        """Only in steps that are sampled, and never with `torch.compile`, which would warn and compile anew."""
        if wanted and not self._models.is_compiled and not self._forward_hook:
            register = sys.modules[_MODULES].register_module_forward_hook
            options = {"with_kwargs": True} if _takes_kwargs(register) else {}
            self._forward_hook = register(self._hooks.guard(self._after_module), **options)
        elif not wanted and self._forward_hook:
            self._forward_hook.remove()
            getattr(sys.modules[_MODULES], "_global_forward_hooks_with_kwargs", {}).pop(self._forward_hook.id, None)
            self._forward_hook = None

    def _after_module(self, module: Any, args: Any, *rest: Any) -> None:
        # Reentrant checkpointing runs a training pass without gradients.
        if not (sys.modules["torch"].is_grad_enabled() or module.training):
            return
        if digests.is_in_backward() or not digests.can_compute():
            return
        *kwargs, output = rest
        inputs = (*args, *(kwargs[0].values() if kwargs else ()))
        output = output[0] if type(output) is tuple and output else output
        self._numerics.note_call(module, inputs, output)
        if self._steps.batch and self._steps.batch.slices:
            self._steps.batch.slices.note_call(inputs, output)
        is_outermost = not self._has_wrapper_run and depth_in(_MODULES, "_call_impl") == 1
        if is_outermost and any(each.requires_grad for each in module.parameters()):
            self._note_batch(args, kwargs[0] if kwargs else {}, of_wrapper=False)

    def _before_backward(self, tensors: Any = None, *_: Any, **__: Any) -> None:
        if not digests.is_in_backward() and digests.can_compute():
            root = tensors[0] if isinstance(tensors, list | tuple) and tensors else tensors
            self._outbox.identify()
            self._numerics.begin_backward(root)
            self._gradients.begin_backward(root)

    def _after_backward(self, *_: Any, **__: Any) -> None:
        if digests.is_in_backward():
            return
        if digests.can_compute():
            self._gradients.end_backward()
            self._numerics.end_backward()
        self._clock.backwards += 1
        self._clock.backwards_in_step += 1
        if self._clock.backwards_in_step > _MOST_BACKWARDS:
            self._watch_modules(False)

    def _before_step(self, optimizer: Any, *_: Any) -> None:
        if _is_outermost_step():
            self._outbox.identify()
            self._steps.begin(optimizer)

    def _after_step(self, optimizer: Any, *_: Any) -> None:
        if _is_outermost_step():
            self._steps.end(optimizer, self._hooks.is_on)
            self._expect_step()
            self._outbox.flush()

    def _expect_step(self) -> None:
        self._has_wrapper_run = False
        self._steps.expect()
        self._watch_modules(self._hooks.is_on and self._steps.batch is not None)

    def _call_after_step(self, *_: Any) -> None:
        """Outside the guard, whose lock would hold up other threads for as long as the debugger holds this one."""
        sample, self._sample = self._sample, None
        if sample and self.after_step and self._steps.samples_all:
            news, self._news = self._news, None
            self.after_step(sample, news)

    def _exchanges(self) -> bool | None:
        record = self._recorder.read(_COLLECTIVES_READ) if self._models.is_distributed() else None
        if record is None or not record.covers:
            return None
        return any(each.is_p2p or (each.name != "broadcast" and len(each.shape or ()) > 1) for each in record.history)

    def _send_sample(self, sample: Sample) -> None:
        self._sample = sample
        self._outbox.send(sample=sample)

    def _send_non_finite(self, found: NonFinite) -> None:
        self._news = found if found.is_harmful else None
        is_unseen = not found.tick and found.backward > (0 if self._models.is_compiled else _MOST_BACKWARDS)
        self._outbox.send(non_finite=replace(found, step=0) if is_unseen else found)

    def _send_epoch(self, epoch: Epoch) -> None:
        self._outbox.send(epoch=epoch)


@functools.cache
def _takes_kwargs(register: Callable[..., Any]) -> bool:
    return "with_kwargs" in inspect.signature(register).parameters


def _is_outermost_step() -> bool:
    """An optimiser may call that of its base class, or one that it wraps. One that steps in a backward pass is left."""
    return depth_in(_OPTIMIZERS, "wrapper") <= 1 and not digests.is_in_backward()
