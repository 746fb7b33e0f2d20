import json
import os
import subprocess

import pytest

from rankwise.checker import rewriting
from tests.checker.projects import BAD, GOOD, notebook, write


def in_function(script, indent):
    return "def main():\n" + "".join(indent + line for line in script.splitlines(keepends=True)) + "main()\n"


FORMS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed line ends": lambda text: text.replace(")\n", ")\r\n").encode(),
    "tabs": lambda text: in_function(text, "\t").encode(),
    "latin-1": lambda text: f"#!/usr/bin/python é\n# -*- coding: latin-1 -*-\n{text}# é\n".encode("latin-1"),
    "shift-jis": lambda text: f"# coding: shift_jis\n{text}".replace("model =", "模型 =").encode("shift_jis"),
    "no final newline": lambda text: text.rstrip().encode(),
    "form feeds": lambda text: text.replace("model =", "\f\n# a\fb\u2028c\x85\n\fmodel =").encode(),
    "emoji": lambda text: text.replace("model =", "'😀模型'; model =").encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_keeps_the_form_in_which_it_was_saved(check, tmp_path, form):
    name = "my données/entraîne moi.py"
    assert len(check(files={name: FORMS[form](BAD)}).places) == 1
    result = check("--fix")
    assert (result.status, result.places, (tmp_path / name).read_bytes()) == (0, [], FORMS[form](GOOD))


def test_columns_count_characters(check):
    plain, wide = json.loads(check(files={"a.py": BAD, "b.py": FORMS["emoji"](BAD)}).out)
    assert wide["location"]["column"] - plain["location"]["column"] == len("'😀模型'; ")


def test_a_notebook_changes_only_in_the_fixed_cell(check, tmp_path):
    check("--fix", files={"n.ipynb": notebook("# é", "!ls", "%%time\n" + BAD, "x = 1")})
    assert (tmp_path / "n.ipynb").read_text() == notebook("# é", "!ls", "%%time\n" + GOOD, "x = 1")


def test_a_script_that_a_notebook_writes_is_checked_and_fixed(check, tmp_path):
    cells = ("%%writefile train.py\n{}", "!torchrun train.py", "print(model.config)")
    assert check(files={"n.ipynb": notebook(*(cell.format(BAD) for cell in cells))}).places == ["n.ipynb:7"]
    check("--fix")
    assert (tmp_path / "n.ipynb").read_text() == notebook(*(cell.format(GOOD) for cell in cells))


def test_fixes_go_on_until_none_is_left(check, tmp_path):
    script = BAD + "print(model.config, model.dtype)\ntorch.save(model.state, 'model.pt')  # keep\n"
    assert check("--fix", files={"a.py": script}).places == []
    fixed = (tmp_path / "a.py").read_text()
    assert "print(model.module.config, model.module.dtype)" in fixed
    assert "    torch.save(model.module.state, 'model.pt')  # keep\n" in fixed
    assert "Fixed 0 findings" in check("--fix").err


def test_unsafe_fixes_need_their_flag(check, tmp_path):
    script = GOOD.replace("torch.nn.Linear(1, 1)", "AutoModel.from_pretrained('x', device_map='auto')")
    script = f"from transformers import AutoModel\n{script}model(1).loss.backward()\n"
    assert "1 with --fix --unsafe-fixes" in check("--fix", files={"a.py": script}).err
    assert (tmp_path / "a.py").read_text() == script
    assert check("--fix", "--unsafe-fixes").places == []


def test_permissions_and_links_stay(check, tmp_path):
    target = write(tmp_path, {"real/a.py": BAD}) / "real/a.py"
    target.chmod(0o751)
    os.utime(target, (1, 1))
    (tmp_path / "link.py").symlink_to(target)
    check("--fix", "link.py")
    assert (tmp_path / "link.py").is_symlink() and target.read_text() == GOOD
    assert (target.stat().st_mode & 0o777, os.listdir(target.parent)) == (0o751, ["a.py"])
    assert target.stat().st_mtime > 1


@pytest.mark.parametrize(("module", "step"), [(rewriting, "read_saved"), (os, "fsync")])
def test_a_file_that_changed_meanwhile_is_not_overwritten(check, tmp_path, monkeypatch, module, step):
    then = getattr(module, step)

    def edit_first(argument):
        (tmp_path / "a.py").write_text("theirs = 1\n")
        return then(argument)

    monkeypatch.setattr(module, step, edit_first)
    result = check("--fix", files={"a.py": BAD})
    assert (result.status, os.listdir(tmp_path), (tmp_path / "a.py").read_text()) == (2, ["a.py"], "theirs = 1\n")
    assert "a.py: it was left as it is: it changed while it was being checked" in result.err


def test_a_full_disk_leaves_the_file_whole(check, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    result = check("--fix", files={"a.py": BAD})
    assert (result.status, os.listdir(tmp_path), (tmp_path / "a.py").read_text()) == (2, ["a.py"], BAD)
    assert "No space left" in result.err


def test_a_file_with_a_syntax_error_is_checked_but_not_fixed(check, tmp_path):
    result = check("--fix", files={"a.py": BAD + "x = (\n"})
    assert (result.status, result.places, (tmp_path / "a.py").read_text()) == (1, ["a.py:6", "a.py:7"], BAD + "x = (\n")
    assert "not fixed, as it has a syntax error" in result.err


@pytest.mark.parametrize("form", ["crlf", "no final newline", "bom"])
def test_the_diff_writes_nothing_and_applies(rankwise, tmp_path, form):
    result = rankwise("check", "--diff", files={"a b.py": FORMS[form](BAD)})
    assert (result.status, (tmp_path / "a b.py").read_bytes()) == (1, FORMS[form](BAD))
    subprocess.run(["git", "apply", "-p0", "--whitespace=nowarn"], input=result.out.encode(), check=True)
    assert (tmp_path / "a b.py").read_bytes() == FORMS[form](GOOD)


def test_a_notebooks_diff_names_the_cell(rankwise):
    out = rankwise("check", "--diff", files={"n.ipynb": notebook("x = 1", BAD)}).out
    assert out.startswith("--- n.ipynb:cell 2") and f"\n+{GOOD.splitlines()[-1]}\n" in out


@pytest.mark.parametrize(("given", "printed", "status"), [(BAD, GOOD, 0), (GOOD, GOOD, 0), ("\0", "\0", 2)])
def test_fixing_standard_input_prints_the_new_text(rankwise, tmp_path, given, printed, status):
    result = rankwise("check", "--fix", "--stdin-filename", "a.py", stdin=given.encode(), files={"a.py": "x = 1"})
    assert (result.status, result.out, (tmp_path / "a.py").read_text()) == (status, printed, "x = 1")
