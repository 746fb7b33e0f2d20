import ast
import io
import os
import random
import subprocess
import sys
import tokenize
from pathlib import Path

import pytest

from rankwise.rules import program
from rankwise.rules.catalogue import RULES
from rankwise.rules.pages import page
from rankwise.source.saved import MAX_CODE_BYTES
from tests.checker.projects import BAD, calling, notebook, write
from tests.fixes.harness import comments

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("x.py", lambda path: path.write_bytes(b"\x7fELF\0\0"), "it is a binary file"),
        ("x.py", lambda path: path.write_bytes(BAD.encode("utf-16")), "it is saved as UTF-16"),
        ("x.py", lambda path: path.write_bytes(b"\n\n# \xe9"), "line 3 is not valid UTF-8"),
        ("x.py", lambda path: path.write_bytes(b"# coding: klingon"), "its coding line is wrong"),
        ("x.py", lambda path: path.write_bytes(b"# coding: zlib"), "its coding line is wrong"),
        ("x.py", lambda path: path.write_bytes(b"#" * (MAX_CODE_BYTES + 1)), "it is larger than the limit of 4 MB"),
        ("x.py", lambda path: path.symlink_to("gone"), "it cannot be read: No such file"),
        ("x.py", lambda path: os.mkfifo(path), "it is not a regular file"),
        ("x.ipynb", lambda path: path.write_text(BAD), "it is not a notebook"),
    ],
)
def test_a_bad_file_is_named_and_the_others_are_checked(check, tmp_path, name, make, cause):
    make(tmp_path / name)
    result = check(files={"train.py": BAD + "import x\nx.run(model)\n"})
    assert (result.status, result.places) == (2, ["train.py:6"])
    assert result.err.startswith(f"error: {name}: {cause}")


def test_a_missing_path_is_named(check):
    result = check("gone", "train.py", files={"train.py": BAD})
    assert (result.status, result.places) == (2, ["train.py:6"])
    assert result.err.startswith("error: gone: it cannot be read: No such file or directory\n")


def test_an_internal_error_ends_nothing(check, monkeypatch):
    def faulty(entry, project, check_program=program.check_program):
        if entry.path.name == "a.py":
            raise KeyError("oops")
        return check_program(entry, project)

    monkeypatch.setattr(program, "check_program", faulty)
    result = check(files={"a.py": BAD, "b.py": BAD})
    assert (result.status, result.places) == (2, ["b.py:6"])
    assert result.err.startswith("error: a.py: internal error, please report it: KeyError: 'oops' (test_bad_input.py")


@pytest.mark.parametrize(
    "deep",
    ["x = 1" + " + y" * 2000, "x = y" + ".f()" * 1000, "if x == 0: pass\n" + "elif x == 1: pass\n" * 1000],
    ids=["sum", "chain", "elif"],
)
def test_deep_code_is_followed(check, deep):
    result = check(files={"a.py": f"{BAD}{deep}\n"})
    assert (result.status, result.places) == (1, ["a.py:6"])


@pytest.mark.parametrize("rankwise", [[Path(sys.executable).with_name("rankwise")], [sys.executable, "-m", "rankwise"]])
def test_checking_a_hostile_project_runs_none_of_it(tmp_path, rankwise):
    marker = tmp_path / "ran"
    payload = f"open({str(marker)!r}, 'w')\n"
    site = f"lib/python3.{sys.version_info.minor}/site-packages"
    hook = {"kit.pth": f"import __editable___kit_finder; {payload}", "__editable___kit_finder.py": payload + "'kit'"}
    names = "gi jedi libcst pathspec tomllib json torch argparse sitecustomize usercustomize conftest setup __init__"
    project = write(tmp_path / "project", {f"{name}.py": payload for name in names.split()})
    write(project / ".venv" / site, hook)
    write(
        project,
        {
            "train.py": payload + BAD + calling("import gi, kit\nclass T(kit.Base, gi.Base): pass", "kit.f(gi.f(T()))"),
            "paths.py": f"import sys\nsys.path.append(str({payload}))\nimport kit\nkit.f()\n",
            "n.ipynb": notebook(f"!touch {marker}", payload),
            "fsdp.yaml": f"distributed_type: !!python/object/apply:os.mkdir ['{marker}']",
            "rankwise.toml": "",
            ".gitignore": "*.pt",
            ".venv/pyvenv.cfg": "home = bin",
            ".venv/bin/python": f"#!/bin/sh\ntouch {marker}\n",
        },
    )
    (project / ".venv/bin/python").chmod(0o755)
    command = [*rankwise, "check", "--fix", "--unsafe-fixes"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert "Checked 16 files" in done.stdout and done.stderr == ""
    assert not marker.exists()


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_no_truncation_or_lost_line_of_a_real_script_crashes(check, example):
    text = example.read_text(encoding="utf-8")
    lines = text.splitlines(keepends=True)
    versions = [text[:length] for length in random.Random(0).sample(range(len(text)), 40)]
    versions += ["".join(lines[:index] + lines[index + 1 :]) for index, line in enumerate(lines) if line.strip()]
    result = check(files={f"v{number}.py": version for number, version in enumerate(versions)})
    assert result.status == 1, result.err


def commented(text, chance):
    """The script with comments after and between its lines, wherever Python allows them."""
    lines = text.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        row = token.start[0]
        if token.type in (tokenize.NEWLINE, tokenize.NL) and chance.random() < 0.6:
            lines[row - 1] += chance.choice(["  ", "\n", "\n    "]) + f"# é {row}"
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(2))
def test_any_fix_parses_keeps_every_comment_and_settles(check, tmp_path, seed):
    chance = random.Random(seed)
    scripts = [page(name).bad for name in RULES] + [path.read_text(encoding="utf-8") for path in EXAMPLES]
    project = {f"s{number}.py": commented(script, chance) for number, script in enumerate(scripts)}
    result = check("--fix", "--unsafe-fixes", files=project)
    assert result.status != 2 and "warning:" not in result.err, result.err
    fixed = {name: (tmp_path / name).read_text(encoding="utf-8") for name in project}
    assert fixed != project
    for name, text in fixed.items():
        assert ast.parse(text) and comments(text) == comments(project[name]), text
    assert "Fixed 0 findings" in check("--fix", "--unsafe-fixes").err
