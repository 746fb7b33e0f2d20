"""The cache on disk saves work, and never changes a result."""

import os
import random
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from rankwise.checker import cache
from rankwise.rules import program
from tests.checker.projects import BAD, EXPORT, GOOD, calling, notebook, write
from tests.lsp.scripts import GUARDED_CALLER, HELPER, PREPARED, TOO_DEEP, WRITES

PROJECT = {
    "rankwise.toml": "",
    "saving.py": EXPORT,
    "train.py": calling("from saving import export"),
    "tune.py": calling("from later import export"),
    "other.py": BAD,
}
SAVES_ON_MAIN = PREPARED + "if accelerator.is_main_process:\n    accelerator.save_state('last')\n"
CALLERS = [
    GOOD,
    BAD,
    BAD + "x = (\n",
    WRITES,
    SAVES_ON_MAIN,
    GUARDED_CALLER,
    *(calling(f"from {name} import export") for name in ("saving", "lib.saving", "lib", "hydra")),
    calling("import sys\nsys.path.insert(0, 'lib')\nfrom saving import export"),
]
HELPERS = [
    EXPORT,
    "\n" + EXPORT,
    EXPORT.replace("config", "config  # rankwise: ignore"),
    "def export(model): ...\n",
    "from lib.saving import export\n",
    "import torch\ndef export(model):\n    print(torch.distributed.get_rank())\n    torch.save(1, 'a')\n",
    b"\0",
]
VERSIONS = {
    **dict.fromkeys(["train.py", "tune.py", "scripts/train.py", "tests/test_train.py"], CALLERS),
    **dict.fromkeys(["saving.py", "lib/saving.py", "lib/__init__.py", "scripts/saving.py", "hydra.py"], HELPERS),
    "metrics.py": [HELPER, "def report(loss): ...\n"],
    "train.ipynb": [notebook("# Title", caller) for caller in CALLERS],
    "configs/run.yaml": [f"distributed_type: {kind}" for kind in ("FSDP", "MULTI_GPU", "DEEPSPEED", "'NO'")],
    "rankwise.toml": ["", "strategies = ['fsdp']", "ignore = ['wrappers']", "exclude = ['train.py']", "select = 1"],
    "scripts/pyproject.toml": ["", "[tool.rankwise.severity]\nALL = 'hint'"],
    ".gitignore": ["lib", "scripts", "configs"],
}


@pytest.fixture(autouse=True)
def location(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    return cache.user_cache()


@pytest.fixture
def run_anew(check, monkeypatch):
    """Checks, and gives the names of the programs that had to be run for it."""
    names = []

    def noting(entry, project, check_program=program.check_program):
        names.append(entry.path.name)
        project.version("transformers", entry)
        return check_program(entry, project)

    def run(*words, **files):
        expected = check("--no-cache", *words, **files)
        names.clear()
        assert check(*words) == expected
        return sorted(names)

    monkeypatch.setattr(program, "check_program", noting)
    return run


def test_only_what_depends_on_a_change_is_checked_again(run_anew, tmp_path):
    assert run_anew(files=PROJECT) == ["other.py", "saving.py", "train.py", "tune.py"]
    assert run_anew() == run_anew("--select", "hangs") == run_anew("saving.py") == []
    assert run_anew(files=PROJECT) == []
    assert run_anew(files={"saving.py": "\n" + EXPORT}) == ["saving.py", "train.py"]
    assert run_anew(files={"later.py": EXPORT}) == ["later.py", "tune.py"]
    (tmp_path / "saving.py").unlink()
    assert run_anew() == ["train.py"]


def test_the_summary_says_what_was_not_followed_also_from_the_cache(run_anew, check):
    assert (run_anew(files={"deep.py": TOO_DEEP}), run_anew()) == (["deep.py"], [])
    assert "Not followed: calls that are more than 48 deep, at deep.py:" in check().err
    assert "Not followed" not in check(files={"deep.py": PREPARED}).err


def test_a_change_that_keeps_size_and_time_is_seen(run_anew, tmp_path):
    run_anew(files=PROJECT)
    status = (tmp_path / "saving.py").stat()
    write(tmp_path, {"saving.py": EXPORT.replace("config", "module")})
    os.utime(tmp_path / "saving.py", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert run_anew() == ["saving.py", "train.py"]


def test_a_new_release_of_a_library_is_seen(run_anew, tmp_path_factory, monkeypatch):
    environment = tmp_path_factory.mktemp("environment")
    venv.create(environment, symlinks=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(environment))
    site = next(environment.glob("lib/*/site-packages"))
    (site / "transformers-4.57.0.dist-info").mkdir()
    assert (run_anew(files={"a.py": BAD}), run_anew()) == (["a.py"], [])
    (site / "transformers-4.57.0.dist-info").rename(site / "transformers-5.0.0.dist-info")
    assert run_anew() == ["a.py"]


@pytest.mark.parametrize("seed", range(4))
def test_after_random_changes_the_result_is_that_of_a_first_check(rankwise, tmp_path, seed):
    chance = random.Random(seed)
    write(tmp_path, {name: chance.choice(VERSIONS[name]) for name in VERSIONS if name.endswith(".py")})
    results = set()
    for _ in range(30):
        for name in chance.sample(sorted(VERSIONS), chance.randint(1, 2)):
            if chance.random() < 0.25:
                (tmp_path / name).unlink(missing_ok=True)
            else:
                write(tmp_path, {name: chance.choice(VERSIONS[name])})
        words = chance.choice([[], [], ["--output-format", "json"], ["--diff"], ["scripts"], ["lib", "tune.py"]])
        result = rankwise("check", *words)
        assert result == rankwise("check", "--no-cache", *words)
        assert "internal error" not in result.err
        results.add(result.out)
    assert len(results) > 12


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(path.read_bytes().replace(b'"error"', b'"hint"')),
        lambda path: path.write_bytes(b""),
        lambda path: (path.unlink(), path.mkdir()),
        lambda path: (path.unlink(), os.mkfifo(path)),
        lambda path: (shutil.rmtree(path.parent), path.parent.touch()),
    ],
    ids=["cut", "altered", "empty", "folder", "pipe", "unwritable"],
)
def test_a_damaged_cache_is_ignored(run_anew, location, damage):
    run_anew(files={"a.py": BAD})
    (file,) = location.iterdir()
    damage(file)
    assert run_anew() == ["a.py"]


def test_another_users_cache_is_neither_read_nor_written(run_anew, location, monkeypatch):
    run_anew(files={"a.py": BAD})
    monkeypatch.setattr(os, "getuid", lambda: location.stat().st_uid + 1)
    assert run_anew(files={"more/b.py": BAD}) == ["a.py", "b.py"]
    assert len(list(location.iterdir())) == 1


def test_other_code_of_ours_does_not_use_the_cache(tmp_path_factory, tmp_path):
    copy = tmp_path_factory.mktemp("copy")
    shutil.copytree(Path(cache.__file__).parents[1], copy / "rankwise")
    write(tmp_path, {"a.py": BAD})

    def output():
        command = [sys.executable, "-m", "rankwise", "check", "--output-format", "concise"]
        return subprocess.run(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(copy)}, capture_output=True)

    assert b"1 error" in output().stdout
    with open(copy / "rankwise/rules/program.py", "a") as file:
        file.write("\ncheck_program = lambda entry, project: Outcome()\n")
    assert b"Found nothing" in output().stdout


def test_no_cache_and_standard_input_write_nothing(check, location):
    assert check("--no-cache", files={"a.py": BAD}).places == ["a.py:6"]
    assert check("--stdin-filename", "a.py", stdin=b"\n" + BAD.encode()).places == ["a.py:7"]
    assert not location.exists()


def test_past_its_size_the_cache_drops_what_was_used_longest_ago(run_anew, location, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 10_000)
    for name in "abc":
        run_anew(name, files={f"{name}/{name}.py": BAD, f"{name}/rankwise.toml": ""})
        for file in location.iterdir():
            os.utime(file, (0, file.stat().st_mtime - 100))
        assert run_anew("a") == []
    assert len(list(location.iterdir())) == 2
    assert (run_anew("c"), run_anew("b")) == ([], ["b.py"])
