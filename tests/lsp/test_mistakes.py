"""Mistyped names in comments and settings are marked where they stand."""

import pytest

from tests.lsp.client import range_of
from tests.lsp.scripts import WRAPPED

PYPROJECT = """\
[project]
name = "rankwise-demo"
dependencies = [
    "rankwise",
]
[tool.ruff]
ignore = ["E501"]  # é wraped-attribute
[tool.rankwise]
# ignore = ["wraped-attribute"]
"""


async def test_a_mistyped_rule_in_a_comment_is_marked_and_corrected(editor):
    uri = editor.open("train.py", WRAPPED.rstrip() + "  # é rankwise # rankwise: ignore[hangs, wraped-attribute]\n")
    _, mistake = await editor.diagnostics(uri, ["wrapped-attribute", "invalid-setting"])
    assert mistake.range == range_of(editor.texts[uri], "wraped-attribute")
    assert mistake.message == "Unknown rule `wraped-attribute`; did you mean `wrapped-attribute`?"
    (correction,) = await editor.actions(uri, "wraped")
    editor.apply(correction)
    assert await editor.rules(uri) == []


@pytest.mark.parametrize(
    ("name", "text", "wrong", "right"),
    [
        ("pyproject.toml", PYPROJECT + 'ignore = [\n  "wraped-attribute",\n]', "wraped-attribute", "wrapped-attribute"),
        ("pyproject.toml", PYPROJECT + "[tool.rankwise.severity]\nhangz = 'hint'", "hangz", "hangs"),
        ("rankwise.toml", "\ufeff# é\r\nper-file-ignores = {'😀/*' = ['devises']}\r\n", "devises", "devices"),
        ("rankwise.toml", "severity.hangs = 'eror'", "eror", "error"),
        ("rankwise.toml", "ignor = []", "ignor", "ignore"),
    ],
    ids=["rule", "key", "saved on Windows", "severity", "setting"],
)
async def test_a_mistyped_setting_is_marked_in_its_file_and_corrected(editor, name, text, wrong, right):
    editor.write("train.py", WRAPPED)
    editor.write(name, text)
    (closed,) = await editor.diagnostics(editor.uri(name), ["invalid-setting"])
    uri = editor.open(name, text.removeprefix("\ufeff"))
    before, _, after = editor.texts[uri].rpartition(wrong)
    assert closed.range == range_of(before + "\0" * len(wrong), "\0" * len(wrong))
    (correction,) = await editor.actions(uri, wrong + after)
    editor.apply(correction)
    assert editor.texts[uri] == before + right + after
    await editor.diagnostics(uri, [])
    editor.close(uri)
    await editor.diagnostics(uri, ["invalid-setting"])
    assert editor.client.messages == []


async def test_broken_toml_is_marked_on_its_line(editor):
    (mistake,) = await editor.diagnostics(editor.open("rankwise.toml", "ignore = []\nselect = nothing\n\n# end\n"))
    assert mistake.range.start.line == 1
