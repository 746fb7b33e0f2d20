"""The checker as an editor uses it: buffers, changes, and one file at a time."""

import gc
from pathlib import Path

import pytest

from rankwise.checker.checker import Checker
from rankwise.checker.verifying import FixError
from rankwise.fixes.fix import Fix
from rankwise.source.edits import applied
from rankwise.source.source import Edit, Source, Span
from tests.checker.projects import BAD, EXPORT, GOOD, RULE, calling, write


def found(checker, path):
    report = checker.check(path)
    assert report.errors == []
    return [(finding.rule, finding.span.line) for finding in report.findings]


def test_a_buffer_hides_the_file_until_it_is_closed(tmp_path):
    path = write(tmp_path, {"train.py": GOOD}) / "train.py"
    checker = Checker([tmp_path])
    assert found(checker, path) == []
    checker.open(path, BAD.replace("\n", "\r\n"))
    assert found(checker, path) == [(RULE, 6)]
    checker.close(path)
    assert found(checker, path) == []


def test_a_helper_shows_what_its_callers_cause_as_they_come_and_go(tmp_path):
    write(tmp_path, {"saving.py": EXPORT, "other.py": GOOD})
    helper, caller, other = (tmp_path / name for name in ("saving.py", "train.py", "other.py"))
    checker = Checker([tmp_path])
    checker.open(helper, EXPORT)
    checker.open(other, GOOD)
    assert found(checker, helper) == []

    write(tmp_path, {"train.py": calling("from saving import export")})
    checker.changed(caller)
    assert (found(checker, helper), found(checker, other)) == ([("wrapped-attribute", 2)], [])

    checker.open(caller, GOOD)
    assert found(checker, helper) == []

    checker.close(caller)
    assert found(checker, helper) == [("wrapped-attribute", 2)]
    caller.unlink()
    checker.changed(caller)
    assert found(checker, helper) == []


def test_files_that_exist_only_as_buffers_import_each_other(tmp_path):
    checker = Checker([tmp_path])
    checker.open(tmp_path / "train.ipynb", [None, calling("import saving", "saving.export(model)")])
    assert found(checker, tmp_path / "train.ipynb") == []
    checker.open(tmp_path / "saving.py", EXPORT)
    assert found(checker, tmp_path / "saving.py") == [("wrapped-attribute", 2)]


def test_new_settings_apply(tmp_path):
    checker = Checker([write(tmp_path, {"train.py": BAD})])
    assert found(checker, tmp_path / "train.py") == [(RULE, 6)]
    write(tmp_path, {"rankwise.toml": f"ignore = ['{RULE}']"})
    checker.changed(tmp_path / "rankwise.toml")
    assert found(checker, tmp_path / "train.py") == []


def test_what_training_and_git_write_runs_nothing_again(tmp_path):
    checker = Checker([write(tmp_path, {"train.py": BAD, ".git/HEAD": "", ".gitignore": "wandb", "wandb/log": ""})])
    checker.check(tmp_path / "train.py")
    written = ["log.json", "out/step-1/model.pt", "wandb/run/train.py", "unrelated.txt"]
    write(tmp_path, dict.fromkeys(written, "{}"))
    for name in (*written, "out", "out/step-1", "deleted.pt", ".git/index.lock"):
        checker.changed(tmp_path / name)
    checker.store.interrupt = lambda: pytest.fail("the program was run again")
    assert found(checker, tmp_path / "train.py") == [(RULE, 6)]


def test_a_folder_of_callers_can_be_moved_away_and_back(tmp_path):
    write(tmp_path, {"app/saving.py": EXPORT, "app/scripts/train.py": calling("from saving import export")})
    helper, inside, outside = tmp_path / "app/saving.py", tmp_path / "app/scripts", tmp_path / "scripts"
    checker = Checker([tmp_path / "app"])
    assert found(checker, helper) == [("wrapped-attribute", 2)]
    for old, new, expected in [(inside, outside, []), (outside, inside, [("wrapped-attribute", 2)])]:
        old.rename(new)
        checker.changed(inside)
        assert found(checker, helper) == expected


def test_findings_stay_while_a_line_is_half_typed(tmp_path):
    path = tmp_path / "train.py"
    checker = Checker([tmp_path])
    addition = ", process_group=groups['a'], bucket_cap_mb=max(1, 2)"
    for length in range(len(addition) + 1):
        checker.open(path, f"{GOOD[:-2]}{addition[:length]})\nprint(model.config)\n")
        assert found(checker, path) == [("wrapped-attribute", 7)], addition[:length]


def test_fix_all_gives_edits_and_leaves_the_buffer_alone(tmp_path):
    path = tmp_path / "train.py"
    checker = Checker([tmp_path])
    checker.open(path, BAD + BAD)
    source = checker.check(path).source
    assert applied(source, checker.fix_all(path)).text == GOOD + GOOD
    assert found(checker, path) == [(RULE, 6), (RULE, 12)]


def test_a_check_can_be_cancelled(tmp_path):
    def interrupt():
        raise TimeoutError

    checker = Checker([write(tmp_path, {"train.py": BAD})])
    checker.store.interrupt = interrupt
    with pytest.raises(TimeoutError):
        checker.check(tmp_path / "train.py")
    checker.store.interrupt = lambda: None
    assert found(checker, tmp_path / "train.py") == [(RULE, 6)]


def test_old_versions_are_not_kept(tmp_path):
    checker = Checker([tmp_path])
    for number in range(50):
        checker.open(tmp_path / "train.py", f"{BAD}x = {number}{'(' * (number % 2)}\n")
        checker.check(tmp_path / "train.py")
    gc.collect()
    # The fixes remember the last few.
    assert sum(type(one) is Source and one.path.parent == tmp_path for one in gc.get_objects()) <= 10


@pytest.mark.parametrize(
    ("text", "build", "reason"),
    [
        ("a()\n", lambda: [Edit(Span(1, 0, 1, 0), "(")], "would not parse"),
        ("a(\nb()\n", lambda: [Edit(Span(1, 0, 1, 1), "c")], "statement with a syntax error"),
        ("a()\n", lambda: [], "does not fit"),
        ("a()\n", lambda: 1 / 0, "internal error: ZeroDivisionError"),
    ],
)
def test_a_harmful_fix_is_refused(text, build, reason):
    with pytest.raises(FixError, match=reason):
        Checker().edits(Fix("Mend", True, Source(Path("train.py"), text), build))
