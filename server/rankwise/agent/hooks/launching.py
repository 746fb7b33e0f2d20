"""Changes to how a job's processes start: their arguments, their GPUs, and the way to our `sitecustomize`."""

import functools
import os
from typing import Any

from ...runtime.protocol.settings import JOB_VARIABLE, STARTUP_FOLDER
from .events import Events
from .imports import Patch
from .patching import Arguments, Proceed, around


def patches(events: Events) -> dict[str, Patch]:
    hooks = {"subprocess": _patch_subprocess, "multiprocessing.util": _patch_multiprocessing}
    if debugging := events.settings.debugging:
        hooks["argparse"] = _patch_argparse
        if debugging.gpus_are_chosen:
            hooks["accelerate.commands.config.config_args"] = _patch_accelerate
    return {name: functools.partial(hook, events) for name, hook in hooks.items()}


def _mended(environment: Any) -> str | None:
    """A PYTHONPATH that leads to the agent again, if the program has replaced it."""
    variables = dict(environment)  # `os.environb` refuses to be asked for a name that is not bytes.
    path = os.fsdecode(variables.get("PYTHONPATH", ""))
    if JOB_VARIABLE not in variables or STARTUP_FOLDER in path.split(os.pathsep):
        return None
    return os.pathsep.join(filter(None, [STARTUP_FOLDER, path]))


def _patch_subprocess(events: Events, module: Any) -> None:
    def start(proceed: Proceed, arguments: Arguments) -> None:
        environment = os.environ if arguments.get("env") is None else arguments["env"]
        if not events.is_rank and (path := _mended(environment)):
            arguments["env"] = {**environment, "PYTHONPATH": path}
        proceed()

    around(module.Popen, "__init__", start)


def _patch_multiprocessing(events: Events, module: Any) -> None:
    def spawn(proceed: Proceed, arguments: Arguments) -> Any:
        if path := _mended(os.environ):
            os.putenv("PYTHONPATH", path)  # The child inherits this, and the program does not see it.
        return proceed()

    around(module, "spawnv_passfds", spawn)


def _patch_argparse(events: Events, module: Any) -> None:
    """Every rank would print the same usage and error."""

    def error(proceed: Proceed, arguments: Arguments) -> Any:
        parser = arguments["self"]
        is_plain = type(parser).exit is module.ArgumentParser.exit
        if is_plain and events.refuse_arguments(parser.prog, str(arguments["message"]), parser.format_usage()):
            raise SystemExit(2)
        return proceed()

    around(module.ArgumentParser, "error", error)


def _patch_accelerate(events: Events, module: Any) -> None:
    """`accelerate launch` would overwrite CUDA_VISIBLE_DEVICES with the `gpu_ids` of its configuration file."""

    def load(proceed: Proceed, arguments: Arguments) -> Any:
        config = proceed()
        config.gpu_ids = "all"
        return config

    around(module, "load_config_from_file", load)
