"""Gets the agent into a job's Python processes, and says why when that has not worked.

Python imports the `sitecustomize` that is first on PYTHONPATH, and launch scripts often replace that variable. So:

- bash reads BASH_ENV as it starts, which sets a trap that puts our folder back before each command.
- `PYTHONPATH=src torchrun ...` acts after the trap. For that one command, stand-ins for the usual programs go first on
  PATH, each of which mends PYTHONPATH and then becomes the real program.
- A command that reads the variable, as `python $PYTHONPATH/train.py` does, finds it without our folder, and has the
  stand-ins too. One that hands it on, as in `PYTHONPATH=src:$PYTHONPATH /bin/python`, keeps the folder.
- `sh` has no such hook, so a job with a script for it that replaces PYTHONPATH has the stand-ins all along.
- A launcher that is written in Python has the agent, which mends the environment of its children.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rankwise.runtime.protocol.settings import STARTUP_FOLDER

_PROGRAMS = (
    *("python", "python3", *(f"python3.{minor}" for minor in range(10, 15))),
    *("torchrun", "accelerate", "deepspeed", "srun", "mpirun", "mpiexec", "uv", "poetry", "pixi", "pdm"),
)
_LARGEST_SCRIPT, _MOST_SCRIPTS = 1 << 18, 20

# `set -T` carries the trap into functions and subshells. It would carry a script's own RETURN trap there too.
_BASH_HOOK = """\
__rankwise() {{
    case ${{PYTHONPATH-}} in
        {startup} | {startup}:*) ;;
        *) export PYTHONPATH={startup}${{PYTHONPATH:+:$PYTHONPATH}} || : ;;
    esac
    case ${{PATH-}} in {stand_ins}:*) PATH=${{PATH#*:}} ;; esac
    local hides= rest=${{PYTHONPATH-}}
    rest=${{rest#{startup}}}
    case $BASH_COMMAND in *'$PYTHONPATH'* | *'${{PYTHONPATH'*) hides=1 ;; esac
    case $BASH_COMMAND in export\\ *) ;; *PYTHONPATH=*\\ *) hides= ;; esac
    [ -z "$hides" ] || export PYTHONPATH="${{rest#:}}" || :
    case $BASH_COMMAND in
        trap\\ *RETURN*) set +T ;;
        export\\ * | echo\\ * | PATH=* | *\\ PATH=*) ;;
        *PYTHONPATH=*\\ *) PATH={stand_ins}:${{PATH-}} ;;
        *) [ -z "$hides" ] || PATH={stand_ins}:${{PATH-}} ;;
    esac
    return 0
}}
{theirs}
set -T
trap '{{ __rankwise "$_"; }} 2>/dev/null' DEBUG
"""
_STAND_IN = """\
#!{shell}
case :$PYTHONPATH: in *:{startup}:*) ;; *) export PYTHONPATH={startup}${{PYTHONPATH:+:$PYTHONPATH}} ;; esac
rest=:$PATH:
for folder in {folders}; do
    while case $rest in *:"$folder":*) true ;; *) false ;; esac; do
        rest=${{rest%%:"$folder":*}}:${{rest#*:"$folder":}}
    done
done
rest=${{rest#:}}
PATH=${{rest%:}}
exec "${{0##*/}}" "$@"
"""

_REPLACES = re.compile(r"\bPYTHONPATH=(?!\S*\$\{?PYTHONPATH\b)|\bunset\s+PYTHONPATH\b")
_STARTS = r".*\b(python[\d.]*|torchrun|accelerate|deepspeed|\S+\.(py|sh))\b"
_CAUSES = [
    (
        r"\b(docker|podman|singularity|apptainer|enroot)\s+(run|exec|start)\b|--container-image",
        "starts the job in a container",
        "Start Rankwise inside the container.",
    ),
    (
        r"\b(sbatch|qsub|bsub)\s",
        "hands the job to a scheduler",
        "Start Rankwise in the batch script, or in an allocation.",
    ),
    (rf"\b(ssh|pdsh)\s{_STARTS}", "starts the job over ssh", "Start Rankwise on that machine."),
    (
        r"\bpython[\d.]*(\s+-[XW]\s*\S+|\s+-[A-Za-z]+)*?\s+-[bBdOqsuv]*[IES][A-Za-z]*\s",
        "runs Python with -I, -E or -S, which ignore the way that Rankwise gets in",
        "Leave that flag out.",
    ),
    (
        rf"\b(sudo\s|env\s+(-i|-|--ignore-environment)\s){_STARTS}",
        "clears the environment",
        "Pass PYTHONPATH and RANKWISE_JOB on.",
    ),
    (
        r"\bPYTHONPATH=(?!\S*\$\{?PYTHONPATH\b)\S*\s+(\w+=\S*\s+)*[\"']?(\$|\S*/)\S*\s",
        "replaces PYTHONPATH for a program that it names by its path",
        "Keep what was there, as in PYTHONPATH=src:$PYTHONPATH.",
    ),
    (
        r"^(?!.*PYTHONPATH=).*(/(python[\d.]*|torchrun|accelerate)|\$\{?PYTHON\}?)[\"']?\s.*\$\{?PYTHONPATH\b",
        "reads PYTHONPATH for a program that it names by its path",
        "Keep that folder in a variable of another name.",
    ),
]
NOT_A_RANK = (
    "No rank attached. A rank is a Python 3.10+ process that is started with RANK set (as by torchrun), or by "
    "mp.spawn, or that calls init_process_group."
)


@dataclass(frozen=True)
class _Line:
    where: str
    text: str
    is_bash: bool


def variables(environment: Mapping[str, str], command: Sequence[str], cwd: Path, folder: str) -> dict[str, str]:
    """To add to the job's environment. `folder` is the job's own."""
    added = {"PYTHONPATH": os.pathsep.join(filter(None, [STARTUP_FOLDER, environment.get("PYTHONPATH")]))}
    if os.name != "posix":
        return added
    for_bash, for_sh, hook = (os.path.join(folder, name) for name in ("programs", "programs-on-path", "bash-env"))
    startup, path = shlex.quote(STARTUP_FOLDER), environment.get("PATH", os.defpath)
    stand_in = Path(folder, "stand-in")
    # dash would drop the functions that bash exports. With that flag, bash does not read BASH_ENV.
    shell = "/bin/bash --posix" if os.path.exists("/bin/bash") else "/bin/sh"
    stand_in.write_bytes(
        os.fsencode(_STAND_IN.format(shell=shell, startup=startup, folders=shlex.join([for_bash, for_sh])))
    )
    stand_in.chmod(0o700)
    _link(stand_in, for_bash, _PROGRAMS)
    if any(_REPLACES.search(line.text) and not line.is_bash for line in _lines(command, cwd)):
        # Only those that exist, or a script that looks for one would find it.
        _link(stand_in, for_sh, [name for name in _PROGRAMS if shutil.which(name, path=path)])
        added["PATH"] = for_sh + os.pathsep + path
    theirs = environment.get("BASH_ENV")
    source = f'[ ! -r "{theirs}" ] || . "{theirs}"' if theirs else ""
    Path(hook).write_bytes(
        os.fsencode(_BASH_HOOK.format(startup=startup, stand_ins=shlex.quote(for_bash), theirs=source))
    )
    # bash expands the variable. On another node our file is missing, and the user's has to be read all the same.
    either = f'$([ -r {shlex.quote(hook)} ] && echo {shlex.quote(hook)} || echo "{theirs}")'
    return added | {"BASH_ENV": either if theirs else hook}


def _link(stand_in: Path, folder: str, names: Sequence[str]) -> None:
    os.mkdir(folder)
    for name in names:
        os.symlink(stand_in, os.path.join(folder, name))


def obstacle(command: Sequence[str], cwd: Path) -> str | None:
    """For a job with no rank: the one cause that the command or its scripts show, with its remedy."""
    lines = list(_lines(command, cwd))
    for pattern, cause, remedy in _CAUSES:
        if found := next((line for line in lines if re.search(pattern, line.text + " ")), None):
            return f"No rank attached: {found.where} {cause}. {remedy}"
    if any(re.search(r"accelerate[ .-]\S*launch(?!.*--(multi.gpu|use.|config.file))", line.text) for line in lines):
        return "No rank attached: accelerate launch has started one plain process. Give it --multi_gpu, on the CPU too."
    return None


def _lines(command: Sequence[str], cwd: Path) -> Iterator[_Line]:
    """Of the command, and of the shell scripts that it names, directly or through others."""
    is_bash = bool(command) and os.path.basename(command[0]) == "bash"
    lines, seen = [_Line("the command", " ".join(command), is_bash)], set[str]()
    for line in lines:  # It grows meanwhile.
        yield line
        words = re.findall(r"[^\s;&|()'\"]+", line.text)
        for before, word in zip(["", *words], words, strict=False):
            is_script = word.endswith((".sh", ".bash", ".slurm", ".sbatch")) or word.startswith("./")
            if (
                (is_script or before in ("sh", "bash", ".", "source"))
                and word not in seen
                and len(seen) < _MOST_SCRIPTS
            ):
                seen.add(word)
                lines += _read_script(cwd / word, os.path.basename(before), line.is_bash)


def _read_script(path: Path, run_by: str, caller_is_bash: bool) -> list[_Line]:
    try:
        if not path.is_file() or path.suffix == ".py" or path.stat().st_size > _LARGEST_SCRIPT:
            return []
        text = path.read_text(errors="replace")
    except (OSError, ValueError):
        return []
    first = text.partition("\n")[0]
    is_bash = {"sh": False, "dash": False, "bash": True, ".": caller_is_bash, "source": caller_is_bash}
    lines, joined = [], ""
    for row, line in enumerate(text.splitlines(), start=1):
        joined += "" if line.lstrip().startswith("#") else line.removesuffix("\\")
        if not line.endswith("\\"):
            lines.append(_Line(f"{path.name}:{row}", joined, is_bash.get(run_by, "bash" in first)))
            joined = ""
    return lines
