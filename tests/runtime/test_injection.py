"""The agent gets into a job whatever its scripts do to PYTHONPATH, and the scripts work as they did."""

import os
import subprocess
import sys

import pytest

from rankwise.runtime.node import injection
from rankwise.runtime.protocol.settings import STARTUP_FOLDER

SHOW = """python -S -c 'import os; print(os.environ["PYTHONPATH"], "programs" in os.environ["PATH"])'"""


def run(folder, script, shell="bash", injected=True, **variables):
    (folder / "train.sh").write_text(script)
    (folder / "job").mkdir(exist_ok=True)
    environment = {"PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}", **variables}
    command = [shell, "train.sh"]
    if injected:
        environment |= injection.variables(environment, command, folder, str(folder / "job"))
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    return result.returncode, result.stdout, result.stderr


@pytest.mark.parametrize(
    ("shell", "script"),
    [
        ("bash", f"export PYTHONPATH=src\n{SHOW}"),
        ("bash", f"main() {{ export PYTHONPATH=src; ({SHOW}) | cat; }}\nmain"),
        ("bash", f"unset PYTHONPATH; export PYTHONPATH=src; exec {SHOW}"),
        ("bash", f"PYTHONPATH=src {SHOW}"),
        ("bash", f"env A=1 PYTHONPATH=src nohup {SHOW} | cat"),
        ("bash", f"echo 'export PYTHONPATH=src' >env; . ./env; {SHOW}"),
        ("bash", f"export PYTHONPATH=src\n{SHOW} $PYTHONPATH/train.py"),
        ("bash", f"export PYTHONPATH=${{PYTHONPATH:-src}}\n{SHOW}"),
        ("sh", f"export PYTHONPATH=src\n{SHOW}"),
        ("sh", f"PYTHONPATH=src {SHOW}"),
    ],
)
def test_our_folder_comes_back_ahead_of_the_scripts_own(shell, script, tmp_path):
    assert run(tmp_path, script, shell) == (0, f"{STARTUP_FOLDER}:src False\n", "")


def test_a_script_reads_the_pythonpath_that_it_has_set(tmp_path):
    script = """
        [ -z "$PYTHONPATH" ] && echo empty
        export PYTHONPATH=$PYTHONPATH:lib; echo "$PYTHONPATH"
        export PYTHONPATH=$PWD
        ls $PYTHONPATH/train.sh
        cd "${PYTHONPATH}" && data=$PYTHONPATH/data && echo $data
        python -S -c 'import sys; print(sys.argv[1])' $PYTHONPATH/config.yaml
        echo "$PATH"
    """
    assert run(tmp_path, script) == run(tmp_path, script, injected=False)


def test_a_program_named_by_its_path_gets_our_folder_if_the_variable_is_handed_on(tmp_path):
    script = f"PYTHONPATH=src:$PYTHONPATH {os.path.dirname(sys.executable)}/{SHOW}"
    assert run(tmp_path, script)[1].startswith(f"src:{STARTUP_FOLDER} ")


def test_a_script_sees_nothing_of_the_trap(tmp_path):
    (tmp_path / "modules").write_text("module() { echo loaded; }\n")
    script = """
        set -eux
        module
        false || echo $?
        true last; echo $_
        false | true; echo "${PIPESTATUS[@]}"
        [[ ab =~ a(b) ]]; echo "${BASH_REMATCH[1]}"
        PYTHONPATH=src true; command -v python; echo "$PATH"
        inner() { :; }
        outer() { trap 'echo returned' RETURN; inner; echo after; }
        outer
        exit 7
    """
    variables = {"BASH_ENV": str(tmp_path / "modules")}
    plain, watched = (run(tmp_path, script, injected=each, **variables) for each in (False, True))
    assert (watched[:2], sorted(watched[2].splitlines())) == (plain[:2], sorted(plain[2].splitlines()))
    assert plain[0] == 7


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("python -u -I train.py", "train.sh:2 runs Python with -I, -E or -S"),
        ("docker run image \\\n  torchrun train.py", "train.sh:3 starts the job in a container"),
        ("ssh node2 torchrun train.py", "starts the job over ssh"),
        ("sbatch job.slurm", "hands the job to a scheduler"),
        ("env -i python train.py", "clears the environment"),
        ("PYTHONPATH=. $PYTHON train.py", "replaces PYTHONPATH for a program"),
        ("/bin/python $PYTHONPATH/train.py", "reads PYTHONPATH for a program"),
        ("accelerate launch train.py", "Give it --multi_gpu"),
        ("PYTHONPATH=.:$PYTHONPATH /bin/python train.py -S 1\n# python -I old.py\nssh node2 date", None),
    ],
)
def test_the_one_cause_is_named(line, cause, tmp_path):
    (tmp_path / "train.sh").write_text(f"cd .\n{line}\n")
    found = injection.obstacle(["bash", "train.sh"], tmp_path)
    assert cause in found if cause else found is None


@pytest.mark.parametrize(
    "command",
    [
        ["bash", "-c", "export PYTHONPATH=$PWD; RANK=0 python -c pass"],
        ["python", "-c", "import os, subprocess as s; s.run(['python', '-c', ''], env=os.environ | REPLACED)"],
    ],
    ids=["shell", "python"],
)
def test_rankwise_run_watches_such_a_job(job, command):
    assert job.run(*(word.replace("REPLACED", "{'PYTHONPATH': '.', 'RANK': '0'}") for word in command)) == 0
    assert [rank["rank"] for rank in job.report["ranks"]] == [0]
