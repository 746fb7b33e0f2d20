import pytest

from tests.checker.projects import BAD, RULE, notebook


@pytest.mark.parametrize(
    ("settings", "flags", "expected"),
    [
        ("", "", ["a.py:6", "old/b.py:6"]),
        (f"ignore = ['{RULE}']", "", []),
        ("select = ['hangs']", "", []),
        ("select = ['wrappers']", "", ["a.py:6", "old/b.py:6"]),
        ("exclude = ['old']", "", ["a.py:6"]),
        ("exclude = ['./old/']", "a.py old/b.py", ["a.py:6"]),
        ("exclude = ['*.py', '!b.py']", "", ["old/b.py:6"]),
        (f"per-file-ignores.'old/*' = ['{RULE}']", "", ["a.py:6"]),
        ("per-file-ignores.'b.py' = ['ALL']", "", ["a.py:6"]),
        (f"ignore = ['{RULE}']", f"--select {RULE},hangs a.py", ["a.py:6"]),
        ("", f"--ignore hangs --ignore {RULE}", []),
    ],
)
@pytest.mark.parametrize(("name", "header"), [("rankwise.toml", "\ufeff"), ("pyproject.toml", "[tool.rankwise]\r\n")])
def test_settings_choose_rules_and_files(check, name, header, settings, flags, expected):
    assert check(*flags.split(), files={name: header + settings, "a.py": BAD, "old/b.py": BAD}).places == expected


def test_the_nearest_settings_win(check):
    files = {"rankwise.toml": "ignore = ['ALL']", "a/rankwise.toml": "", "b/pyproject.toml": "[tool.other"}
    assert check(files=files | {"a/x.py": BAD, "b/x.py": BAD}).places == ["a/x.py:6"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("selct = []", "unknown setting `selct`; did you mean `select`?"),
        ("per_file_ignores = {}", "did you mean `per-file-ignores`?"),
        ("select = ['wraped-attribute']", "in `select`: unknown rule `wraped-attribute`; did you mean `wrapped-attr"),
        ("ignore = 'hangs'", "in `ignore`: expected a list of strings, found 'hangs'"),
        ("severity.hangs = 'warn'", "in `severity.hangs`: unknown severity `warn`; did you mean `warning`?"),
        ("severity = 3", "in `severity`: expected a table"),
        ("strategies = ['zero']", "unknown strategy `zero`; expected one of ddp, fsdp, deepspeed"),
        ("exclude = ['a\\']", "is not a valid pattern"),
        ("[tool.rankwise]", "with no [tool.rankwise]"),
        ("\nselect = = 1", "line 2"),
    ],
)
def test_a_bad_setting_is_named_and_files_are_checked_but_not_changed(check, tmp_path, settings, message):
    result = check("--fix", files={"rankwise.toml": settings, "a.py": BAD})
    assert (result.status, result.places, (tmp_path / "a.py").read_text()) == (2, ["a.py:6"], BAD)
    assert result.err.startswith("error: rankwise.toml: ") and message in result.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--select missing-barier", "did you mean `missing-barrier`?"),
        ("--fix --add-ignore", "cannot be used with"),
        ("--stdin-filename a.py b.py", "standard input"),
    ],
)
def test_wrong_usage_is_named(check, flags, message):
    result = check(*flags.split())
    assert (result.status, result.out) == (2, "")
    assert message in result.err


SET_UP = BAD.rpartition("model = ")[0]
IGNORE = f"# rankwise: ignore[{RULE}]"


@pytest.mark.parametrize(
    ("statement", "is_suppressed"),
    [
        (f"DDP(m, device_ids=local_rank)  {IGNORE}", True),
        (f"DDP(m, device_ids=local_rank)  # noqa #rankwise:ignore[missing-barrier, {RULE}] for now", True),
        ("DDP(m, device_ids=local_rank)  # rankwise: ignore", True),
        (f"DDP(  {IGNORE}\n  m,\n  device_ids=local_rank,\n)", True),
        (f"DDP(\n  m,\n  device_ids=local_rank,  {IGNORE}\n)", True),
        (f"DDP(\n  m,\n  device_ids=local_rank,\n)  {IGNORE}", True),
        (f"DDP(m, device_ids=local_rank)\n# rankwise: ignore-file[{RULE}]", True),
        ("DDP(m, device_ids=local_rank)  # rankwise: ignore[missing-barrier]", False),
        (f"DDP(m, device_ids=local_rank)  # rankwise: ignore[{RULE}", False),
        (f"DDP(m, device_ids=local_rank), '{IGNORE}'", False),
        (f"DDP(m, device_ids=local_rank)\n'''\n# rankwise: ignore-file[{RULE}]\n'''", False),
        (f"x = 1  {IGNORE}\nDDP(m, device_ids=local_rank)", False),
    ],
)
def test_comments_suppress(check, statement, is_suppressed):
    assert check(files={"a.py": SET_UP + statement}).status == (not is_suppressed)


def test_a_typo_in_a_comment_is_pointed_out(check):
    result = check(files={"a.py": "x = 1  # rankwise: ignore[missing-barier]\n"})
    assert result.status == 0
    assert result.err.startswith("warning: a.py:1: unknown rule `missing-barier`; did you mean `missing-barrier`?\n")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("DDP(m, device_ids=local_rank) ", f"DDP(m, device_ids=local_rank)  {IGNORE}"),
        ("DDP(m, device_ids=local_rank)  # why", f"DDP(m, device_ids=local_rank)  # why  {IGNORE}"),
        (
            "DDP(m, device_ids=local_rank)  # rankwise: ignore[hangs] why",
            f"DDP(m, device_ids=local_rank)  # rankwise: ignore[hangs, {RULE}] why",
        ),
        ("DDP(m, device_ids=local_rank) \\\n  .eval()", f"DDP(m, device_ids=local_rank) \\\n  .eval()  {IGNORE}"),
        ("DDP(m, device_ids=local_rank), '''\n'''", f"DDP(m, device_ids=local_rank), '''\n'''  {IGNORE}"),
    ],
)
@pytest.mark.parametrize(("name", "saved"), [("a.py", "".join), ("a.ipynb", lambda cells: notebook(*cells))])
def test_add_ignore_suppresses_todays_findings(check, tmp_path, name, saved, before, after):
    result = check("--add-ignore", files={name: saved([SET_UP, before])})
    assert (result.status, result.places, (tmp_path / name).read_text()) == (0, [], saved([SET_UP, after]))
    assert "Suppressed 1 finding in 1 file." in result.err
