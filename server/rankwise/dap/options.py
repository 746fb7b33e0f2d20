"""Reads a launch configuration, and says what is wrong with a bad one."""

import difflib
import math
import os
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rankwise.dap.kinds import FLAG, POSITIVE, STEPPING, TEXT, Kind, is_count, is_text, list_of
from rankwise.runtime.node.launch import LAUNCHERS, Launch, LaunchError


def _is_word(value: Any) -> bool:
    return is_text(value) or type(value) in (int, float)


_WORDS = Kind("a list of strings, or one string", lambda value: is_text(value) or list_of(_is_word)(value))
_SECONDS = Kind("a number of seconds", lambda value: type(value) in (int, float) and 0 <= value < math.inf)
KINDS: dict[str, Kind] = {
    **dict.fromkeys(("program", "module", "command", "python", "cwd", "envFile"), TEXT),
    **dict.fromkeys(("justMyCode", "stopOnEntry", "offline", "noDebug", "verify"), FLAG),
    **dict.fromkeys(("args", "launcherArgs"), _WORDS),
    **dict.fromkeys(("syncTimeout", "hangAfter"), _SECONDS),
    "launcher": Kind(f"one of {', '.join(LAUNCHERS)}", lambda value: value in LAUNCHERS),
    "stepping": STEPPING,
    "nproc": POSITIVE,
    "gpus": Kind("a list of GPU indices or UUIDs", list_of(lambda gpu: is_count(gpu) or is_text(gpu))),
    "ranks": Kind("a list of rank numbers, not empty", lambda value: bool(value) and list_of(is_count)(value)),
    "env": Kind(
        "an object of variable names and their values",
        lambda value: (
            isinstance(value, dict)
            and all(name and is_text(name) and "=" not in name for name in value)
            and all(each is None or _is_word(each) for each in value.values())
        ),
    ),
}
_ASSIGNMENT = re.compile(r"(?:export\s+)?(\w+)\s*=\s*(.*)")


@dataclass(frozen=True)
class Options:
    launch: Launch
    debug: bool
    just_my_code: bool
    stop_on_entry: bool
    ranks: list[int] | None
    stepping: str
    sync_timeout: float
    hang_after: float
    verify: bool | None
    """None leaves it to how long the steps take."""
    warnings: list[str]


def read_options(configuration: Mapping[str, Any]) -> Options:
    """Editors add keys of their own, so an unknown one is only questioned if it resembles ours."""
    given = {name: value for name, value in configuration.items() if name in KINDS and value not in (None, "")}
    for name, value in given.items():
        expected, fits = KINDS[name]
        if not fits(value):
            raise LaunchError(f'"{name}" in the launch configuration must be {expected}, not {value!r}.')
    launch = _launch(given)
    ranks = given.get("ranks")
    counts_ranks = not launch.uses_shell and launch.launcher != "python" and not launch.launcher_args
    if ranks and counts_ranks and max(ranks) >= launch.nproc:
        raise LaunchError(f'"ranks" names rank {max(ranks)}, but only {launch.nproc} are started ("nproc").')
    warnings = [
        f'The launch option "{name}" is not known. Did you mean "{near[0]}"?'
        for name in configuration.keys() - KINDS.keys()
        if (near := difflib.get_close_matches(name, KINDS, cutoff=0.8))
    ]
    return Options(
        launch,
        debug=not given.get("noDebug", False),
        just_my_code=given.get("justMyCode", True),
        stop_on_entry=given.get("stopOnEntry", False),
        ranks=ranks,
        stepping=given.get("stepping", "all"),
        sync_timeout=given.get("syncTimeout", 2.0),
        hang_after=given.get("hangAfter", 10.0),
        verify=given.get("verify"),
        warnings=warnings,
    )


def _launch(given: dict[str, Any]) -> Launch:
    targets = [name for name in ("program", "module", "command") if name in given]
    if len(targets) != 1:
        has = " and ".join(f'"{name}"' for name in targets) or "none"
        raise LaunchError(f'A launch configuration needs one of "program", "module" and "command". This one has {has}.')
    base = _path(Path.cwd(), given.get("cwd", "."))
    program = _path(base, given["program"]) if "program" in given else None
    if program and program.suffix == ".ipynb":
        raise LaunchError(f"{program.name} is a notebook. Export it as a script, and debug that.")
    cwd = program.parent if program and "cwd" not in given else base
    environment = dict(os.environ)
    if "envFile" in given:
        environment |= _read_env_file(_path(cwd, given["envFile"]), environment)
    environment |= given.get("env", {})
    gpus = [str(gpu) for gpu in given["gpus"]] if "gpus" in given else None
    return Launch(
        program=program,
        module=given.get("module"),
        command=given.get("command"),
        args=_words(given, "args"),
        launcher=given.get("launcher", "torchrun"),
        launcher_args=_words(given, "launcherArgs"),
        nproc=given.get("nproc", len(gpus or ()) or 2),
        gpus=gpus,
        python=given.get("python"),
        default_python=sys.executable,
        cwd=cwd,
        environment={name: str(value) for name, value in environment.items() if value is not None},
        offline=given.get("offline", False),
    )


def _path(base: Path, text: str) -> Path:
    return Path(os.path.abspath(base / os.path.expanduser(text)))


def _words(given: dict[str, Any], name: str) -> list[str]:
    value = given.get(name, [])
    try:
        return shlex.split(value) if isinstance(value, str) else [str(word) for word in value]
    except ValueError as error:
        raise LaunchError(f'"{name}" cannot be split into words: {error}.') from error


def _read_env_file(path: Path, environment: Mapping[str, str]) -> dict[str, str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise LaunchError(f'Cannot read "envFile" {path}: {getattr(error, "strerror", error)}.') from error
    variables: dict[str, str] = {}
    for row, line in enumerate(map(str.strip, lines), start=1):
        if not line or line.startswith("#"):
            continue
        if not (assignment := _ASSIGNMENT.fullmatch(line)) or "\0" in line:
            raise LaunchError(f"{path}:{row} is not of the form NAME=value.")
        name, value = assignment.groups()
        quoted = re.match(r"""(['"])(.*?)\1\s*(#.*)?$""", value)
        value = quoted[2] if quoted else re.sub(r"\s+#.*", "", value)
        if not quoted or quoted[1] == '"':
            value = re.sub(r"\$\{(\w+)\}", lambda used: variables.get(used[1], environment.get(used[1], "")), value)
        variables[name] = value
    return variables
