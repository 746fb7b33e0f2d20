"""Turns what the user wants to run into a command, and refuses what cannot work before anything starts."""

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rankwise.runtime.node import accelerate_config, interpreter
from rankwise.runtime.node.gpus import is_cpu_only
from rankwise.runtime.protocol.settings import free_port

LAUNCHERS = ("torchrun", "accelerate", "python")

_SHELL_SCRIPTS = (".sh", ".bash")
_OFFLINE = {"WANDB_MODE": "offline", "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1"}
_STRATEGY_FLAGS = {"--multi_gpu", "--cpu", "--tpu", "--use_fsdp", "--use_deepspeed", "--use_megatron_lm"}


class LaunchError(Exception):
    """The text is for the user."""


@dataclass(frozen=True)
class Launch:
    """Exactly one of `program`, `module` and `command` is set."""

    program: Path | None
    module: str | None
    command: str | None
    args: Sequence[str]
    launcher: str
    launcher_args: Sequence[str]
    nproc: int
    gpus: Sequence[str] | None
    python: str | None
    default_python: str
    cwd: Path
    environment: Mapping[str, str]
    offline: bool

    @property
    def uses_shell(self) -> bool:
        return self.command is not None or (self.program is not None and self.program.suffix in _SHELL_SCRIPTS)


@dataclass(frozen=True)
class Command:
    words: list[str]
    cwd: Path
    environment: dict[str, str]
    cpu_only: bool


def prepare(launch: Launch) -> Command:
    """Runs the user's interpreter and nvidia-smi, so it takes a moment."""
    if launch.program and not launch.program.is_file():
        raise LaunchError(f"There is no program {launch.program}.")
    if not launch.cwd.is_dir():
        raise LaunchError(f'The working folder ("cwd") {launch.cwd} does not exist.')
    environment = _environment(launch)
    python = _find_python(launch, environment)
    if launch.python:
        environment["PATH"] = os.path.dirname(python) + os.pathsep + environment.get("PATH", os.defpath)
    elif launch.uses_shell:
        environment["PATH"] = environment.get("PATH", os.defpath) + os.pathsep + os.path.dirname(python)
    if cpu_only := is_cpu_only(environment):
        # Without it each process under torchrun believes that it is alone.
        environment.setdefault("ACCELERATE_USE_CPU", "true")
    if launch.uses_shell:
        return Command(_shell(launch), launch.cwd, environment, cpu_only)
    _check_interpreter(launch, python, environment)
    port = str(free_port())
    if launch.launcher == "python":
        environment = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port} | environment
    elif launch.nproc > 1:
        environment.setdefault("OMP_NUM_THREADS", "1")  # As the launcher would, with a banner.
    target = ["-m", launch.module] if launch.module else [str(launch.program)]
    words = [python, *_launcher(launch, port, environment, cpu_only), *launch.launcher_args, *target, *launch.args]
    return Command(words, launch.cwd, environment, cpu_only)


def _environment(launch: Launch) -> dict[str, str]:
    environment = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8", **launch.environment}
    if launch.gpus is not None:
        # In that order the indices mean what they do to nvidia-smi.
        environment |= {"CUDA_VISIBLE_DEVICES": ",".join(launch.gpus), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    return environment | _OFFLINE if launch.offline else environment


def _find_python(launch: Launch, environment: Mapping[str, str]) -> str:
    if launch.python is None:
        return launch.default_python
    named = os.path.expanduser(launch.python)
    found = shutil.which(str(launch.cwd / named) if os.path.dirname(named) else named, path=environment.get("PATH"))
    if found is None:
        raise LaunchError(f"There is no Python interpreter {launch.python}.")
    return os.path.abspath(found)


def _shell(launch: Launch) -> list[str]:
    shell = shutil.which("bash") or shutil.which("sh")
    if launch.command is None:
        return [shell or "bash", str(launch.program), *launch.args]
    line = " ".join([launch.command, *map(shlex.quote, launch.args)])
    return [shell, "-c", line] if os.name == "posix" and shell else ["cmd", "/c", line]


def _check_interpreter(launch: Launch, python: str, environment: Mapping[str, str]) -> None:
    needed = {"torchrun": ["torch"], "accelerate": ["torch", "accelerate"], "python": []}[launch.launcher]
    own = [launch.module.partition(".")[0]] if launch.module else []
    try:
        found = interpreter.inspect(python, needed + own, environment, launch.cwd)
    except interpreter.InterpreterError as error:
        raise LaunchError(str(error)) from error
    if found.version < (3, 10):
        raise LaunchError(f"{python} is Python {found.version[0]}.{found.version[1]}. Rankwise needs 3.10 or newer.")
    for name in needed:
        if name not in found.packages:
            raise LaunchError(
                f"{name} is not installed in {python}. Install it, or choose another interpreter: with the setting "
                'rankwise.python (the command Rankwise: Choose Python), or as "python" in the launch configuration.'
            )
    if own and own[0] not in found.packages:
        raise LaunchError(f"{python} finds no module {launch.module} from {launch.cwd}.")


def _launcher(launch: Launch, port: str, environment: Mapping[str, str], cpu_only: bool) -> list[str]:
    given = {word.partition("=")[0].replace("-", "_").replace("__", "--") for word in launch.launcher_args}
    if launch.launcher == "torchrun":
        words = ["-m", "torch.distributed.run", "--nproc-per-node", str(launch.nproc)]
        # Other nodes cannot guess a port that we pick.
        return words if "--nnodes" in given else [*words, "--master-addr", "127.0.0.1", "--master-port", port]
    if launch.launcher == "accelerate":
        words = ["-m", "accelerate.commands.launch", "--num_processes", str(launch.nproc)]
        path = accelerate_config.config_path(launch.launcher_args, environment, launch.cwd)
        config = accelerate_config.read_config(path) or {}
        if "--num_machines" not in given and config.get("num_machines", "1") == "1":
            words += ["--num_machines", "1", "--main_process_port", port]
        if launch.gpus is not None and "--gpu_ids" not in given:
            words += ["--gpu_ids", "all"]  # Of those that we make visible. Otherwise its configuration's would win.
        # Also the only way to get several ranks on the CPU: `--cpu` starts one, unless MPI starts them.
        has_strategy = config.get("distributed_type", "NO") not in ("NO", "MULTI_CPU") and not cpu_only
        return words if launch.nproc == 1 or has_strategy or given & _STRATEGY_FLAGS else [*words, "--multi_gpu"]
    return []
