"""Our changes to torch. In a job that is only watched, no collective is wrapped: that would break `torch.compile`."""

import datetime
import functools
import os
import sys
from typing import Any

from ...runtime.protocol.settings import free_port
from .. import stacks
from . import lockstep
from .events import Events
from .imports import Patch
from .patching import Arguments, Proceed, around

# Long enough for any pause, and short of the 24 days at which milliseconds overflow a C int.
_FOR_EVER = datetime.timedelta(days=20)
_DEFAULT_PORT = ":29500"


def patches(events: Events) -> dict[str, Patch]:
    """By the module that each applies to."""
    hooks = {
        "torch.multiprocessing.spawn": _patch_spawn,
        "torch.distributed.distributed_c10d": _patch_groups,
        "torch.nn.parallel.data_parallel": _patch_data_parallel,
        "torch.nn.parallel.distributed": _patch_ddp,
    }
    if events.settings.debugging:
        hooks |= {
            "torch.autograd": lockstep.patch_autograd,
            "torch.distributed": _patch_breakpoint,
            "torch.distributed.launcher.api": _patch_port,
            "torch.distributed.rendezvous": _patch_store,
            "torch._dynamo": _patch_compiler,
        }
    return {name: functools.partial(hook, events) for name, hook in hooks.items()}


def _patch_spawn(events: Events, module: Any) -> None:
    def in_child(proceed: Proceed, arguments: Arguments) -> Any:
        target = arguments["fn"]

        def run(index: int, *args: Any) -> Any:
            events.become_rank(index)
            try:
                return target(index, *args)
            except Exception as error:  # torch catches it, so it never reaches `sys.excepthook`.
                events.fail(error)
                stacks.hide_own_frames(error)
                raise

        arguments["fn"] = run
        return proceed()

    def in_parent(proceed: Proceed, arguments: Arguments) -> Any:
        events.become_launcher(arguments.get("nprocs", 1))
        return proceed()

    around(module, "_wrap", in_child)
    around(module, "start_processes", in_parent)


def _patch_groups(events: Events, module: Any) -> None:
    debugging = events.settings.debugging

    def initialize(proceed: Proceed, arguments: Arguments) -> Any:
        events.join_group(arguments.get("rank", -1), arguments.get("world_size", -1))
        if debugging and debugging.cpu_only and arguments.get("backend") == "nccl":
            arguments["backend"] = "gloo"
            events.notify("There is no GPU, so the ranks use gloo in place of NCCL.")
        result = proceed()
        events.join_group(module.get_rank(), module.get_world_size())
        return result

    def create(proceed: Proceed, arguments: Arguments) -> Any:
        events.create_group(str(arguments.get("group_name")), arguments.get("timeout"))
        return proceed()

    def without_timeout(proceed: Proceed, arguments: Arguments) -> Any:
        arguments["timeout"] = _FOR_EVER
        return proceed()

    def destroy(proceed: Proceed, arguments: Arguments) -> Any:
        # In a `finally` this waits for queued work, or crashes the peers, before the exception can be printed.
        error = sys.exc_info()[1]
        if arguments.get("group") in (None, module.GroupMember.WORLD):
            events.leave_group(error if isinstance(error, Exception) else None)
        return proceed()

    around(module, "init_process_group", initialize)
    around(module, "destroy_process_group", destroy)
    around(module, "_new_process_group_helper", create)
    if debugging:
        # At creation, because `_set_pg_timeout` misses the store, `recv` and work in flight.
        for name in ("init_process_group", "_new_process_group_helper", "monitored_barrier"):
            around(module, name, without_timeout)
        lockstep.patch_collectives(events, module)


def _patch_data_parallel(events: Events, module: Any) -> None:
    def construct(proceed: Proceed, arguments: Arguments) -> None:
        proceed()
        if stacks.module_of(stacks.from_frame(sys._getframe())[0][0]).startswith("transformers."):
            events.notify(
                "One process drives several GPUs: Trainer fell back on DataParallel, which is slow and fills GPU 0. "
                "Start the script with torchrun or accelerate launch, or set CUDA_VISIBLE_DEVICES to one GPU."
            )

    around(module.DataParallel, "__init__", construct)


def _patch_ddp(events: Events, module: Any) -> None:
    def make_reducer(proceed: Proceed, arguments: Arguments) -> Any:
        events.wrap_model(arguments.get("self"), arguments.get("parameters", ()))
        return proceed()

    around(module.DistributedDataParallel, "_ddp_init_helper", make_reducer)


def _patch_breakpoint(events: Events, module: Any) -> None:
    calls = 0

    def stop_here(rank: int = 0, skip: int = 0, timeout_s: float | None = None) -> None:
        nonlocal calls
        calls += skip > 0
        if not skip or calls > skip:
            sys.breakpointhook()

    module.breakpoint = stop_here


def _patch_port(events: Events, module: Any) -> None:
    """torchrun, accelerate and `notebook_launcher` all start here, also from a script that we cannot edit."""

    def launch(proceed: Proceed, arguments: Arguments) -> Any:
        config = arguments["config"]
        if config.max_nodes == 1 and config.rdzv_endpoint.endswith(_DEFAULT_PORT):
            config.rdzv_endpoint = f"{config.rdzv_endpoint.removesuffix(_DEFAULT_PORT)}:{free_port()}"
        return proceed()

    around(module, "launch_agent", launch)


def _patch_store(events: Events, module: Any) -> None:
    """Restarted ranks share torchrun's store with the dead, and one that a breakpoint delays leaves its peers to
    read the address of its predecessor. With other nodes, which we do not see, the keys have to stay as they are."""

    def create(proceed: Proceed, arguments: Arguments) -> Any:
        store, restarts = proceed(), os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        if restarts == "0" or os.environ.get("LOCAL_WORLD_SIZE") != os.environ.get("WORLD_SIZE"):
            return store
        return sys.modules["torch.distributed"].PrefixStore(f"restart-{restarts}", store)

    around(module, "_create_c10d_store", create)


def _patch_compiler(events: Events, module: Any) -> None:
    """Compiled code runs no Python, so it would pass every breakpoint."""
    if hasattr(module, "set_stance"):
        module.set_stance("force_eager")
    else:  # Before torch 2.6.
        module.config.disable = True
