"""Which files are checked, and that a file's findings do not depend on which were named."""

import json
import os

import pytest

from rankwise.checker import batch, files
from tests.checker.projects import BAD, EXPORT, GOOD, calling, write

WRITER = """\
import torch
def save(model):
    print(torch.distributed.get_rank())
    torch.save(model, "model.pt")
"""


def test_ignored_files_and_environments_are_skipped(check):
    skipped = "out/a.py src/gen_a.py src/deep/gen_b.py env/lib/a.py conda/lib/a.py .ipynb_checkpoints/a.py"
    others = {".gitignore": "/out/\r\ngen_*.py\n[\n", "src/.gitignore": "!gen_kept.py", "env/pyvenv.cfg": ""}
    others |= {"conda/conda-meta/history": "", "src/gen_kept.py": BAD, "src/out/a.py": BAD}
    assert check(files=dict.fromkeys(skipped.split(), BAD) | others).places == ["src/gen_kept.py:6", "src/out/a.py:6"]
    assert check("src").places == ["src/gen_kept.py:6", "src/out/a.py:6"]
    assert check("out", "src/gen_a.py").places == ["out/a.py:6", "src/gen_a.py:6"]


def test_links_are_checked_once_and_loops_end(check, tmp_path):
    write(tmp_path, {"src/a.py": BAD})
    for name, target in {"src/loop": "..", "link.py": "src/a.py", "src/self.py": "self.py"}.items():
        (tmp_path / name).symlink_to(target)
    result = check(".", "src", "src/a.py")
    assert result.places == ["src/a.py:6"]
    assert "error: src/self.py: it cannot be read" in result.err
    assert check("link.py").places == ["link.py:6"]


@pytest.mark.parametrize("paths", [".", "lib", "lib/saving.py", "lib/saving.py scripts/train.py"])
def test_a_helper_has_the_same_findings_however_it_is_named(check, paths):
    project = {"lib/saving.py": EXPORT, "lib/__init__.py": "from .saving import export"}
    project |= dict.fromkeys(["scripts/train.py", "scripts/tune.py"], calling("from lib import export"))
    assert check(*paths.split(), files=project).places == ["lib/saving.py:2"]
    assert check("scripts").places == []


def test_a_callers_guard_clears_a_helper(check):
    assert check("saving.py", files={"saving.py": WRITER}).places == ["saving.py:4"]
    caller = calling("from saving import save", "if torch.distributed.get_rank() == 0:\n    save(model.module)")
    assert check("saving.py", files={"train.py": caller}).places == []


def test_import_cycles_and_recursion_end(check):
    project = {"a.py": calling("import b\ndef f(m):\n    b.g(m)", "f(model)")}
    project["b.py"] = "import a\ndef g(m):\n    a.f(m)\n    return m.config\n"
    assert "internal error" not in check(files=project).err


def test_standard_input_stands_for_its_file(check):
    project = {"saving.py": "", "train.py": calling("from saving import export")}
    assert check("--stdin-filename", "saving.py", files=project, stdin=EXPORT.encode()).places == ["saving.py:2"]
    assert check("-", stdin=BAD.encode()).places == ["stdin.py:6"]


def test_an_empty_folder_is_pointed_out(check):
    result = check()
    assert (result.status, result.places) == (0, [])
    assert result.err.startswith("warning: no Python file was found\n")


def test_many_processes_and_little_memory_change_no_finding(check, monkeypatch):
    project = {"saving.py": EXPORT, "train.py": calling("from saving import export")}
    project |= {f"script{number}.py": BAD if number % 3 else GOOD for number in range(40)}
    alone = check(files=project)
    assert len(json.loads(alone.out)) == 27
    monkeypatch.setattr(files, "_KEPT_CHARACTERS", 5000)
    assert check() == alone
    monkeypatch.setattr(batch, "_PROGRAMS_PER_PROCESS", 5)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    assert check() == alone
