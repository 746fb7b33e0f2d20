import sys

import pytest
from lsprotocol import types

from rankwise.rules.pages import page
from tests.lsp.client import editor_on, offset_of
from tests.lsp.scripts import PREPARED, WRAPPED, WRITES

UNWRAPPED = WRAPPED.replace("model.config", "accelerator.unwrap_model(model).config")


async def test_the_quick_fix_removes_its_finding(editor):
    uri = editor.open("train.py", WRAPPED)
    fix, ignore = await editor.actions(uri, "config")
    assert (fix.kind, fix.is_preferred, ignore.is_preferred) == ("quickfix", True, False)
    assert fix.diagnostics[0].code == "wrapped-attribute"
    editor.apply(fix)
    assert editor.texts[uri] == UNWRAPPED
    assert await editor.rules(uri) == []


async def test_one_edit_that_mends_two_findings_is_offered_once(editor):
    uri = editor.open("train.py", PREPARED + 'model.push_to_hub("me/model")\n')
    fix, *ignores = await editor.actions(uri, "model.push_to_hub")
    assert {diagnostic.code for diagnostic in fix.diagnostics} == {"wrapped-attribute", "upload-on-every-rank"}
    assert [action.title.split()[0] for action in ignores] == ["Ignore", "Ignore"]


async def test_an_unsafe_fix_says_what_to_check_and_a_missing_one_why(editor):
    uri = editor.open("train.py", page("device-map-auto").bad)
    fix, _ = await editor.actions(uri, '"auto"')
    assert "(unsafe: check " in fix.title and not fix.is_preferred
    assert "no quick fix" not in await editor.hover(uri, '"auto"')
    uri = editor.open("order.py", page("collective-order-mismatch").bad)
    (diagnostic,) = await editor.diagnostics(uri)
    there = editor.texts[uri][offset_of(editor.texts[uri], diagnostic.range.start) :]
    assert "There is no quick fix\\: either order may be the one you meant" in await editor.hover(uri, there)


async def test_a_hint_is_fixed_from_the_light_bulb_but_not_on_save(editor):
    editor.write("rankwise.toml", "severity.ALL = 'hint'")
    uri = editor.open("train.py", WRAPPED)
    assert await editor.actions(uri, "config", only=["source.fixAll"]) == []
    editor.apply((await editor.actions(uri, "config"))[0])
    assert editor.texts[uri] == UNWRAPPED


async def test_nothing_is_offered_away_from_a_finding_or_for_another_kind(editor):
    uri = editor.open("train.py", WRAPPED)
    assert await editor.actions(uri, "import torch") == []
    assert await editor.actions(uri, "config", only=["refactor", "source.fixAll.ruff"]) == []


async def test_ignore_on_this_line(editor):
    uri = editor.open("train.py", WRAPPED)
    *_, ignore = await editor.actions(uri, "config")
    assert ignore.title == "Ignore wrapped-attribute on this line"
    editor.apply(ignore)
    assert editor.texts[uri].endswith("hidden_size  # rankwise: ignore[wrapped-attribute]\n")
    assert await editor.rules(uri) == []


@pytest.mark.parametrize("kind", ["source.fixAll", "source.fixAll.rankwise"])
async def test_fix_all_mends_the_whole_file(editor, kind):
    uri = editor.open("train.py", WRAPPED + "depth = model.config.n_layer\n")
    (action,) = await editor.actions(uri, "import torch", only=[kind])
    assert action.kind == "source.fixAll.rankwise"
    editor.apply(action)
    assert editor.texts[uri] == UNWRAPPED + "depth = accelerator.unwrap_model(model).config.n_layer\n"
    assert await editor.actions(uri, "import torch", only=[kind]) == []


async def test_a_fix_keeps_line_ends_and_lands_after_wide_characters_in_a_plain_client(project):
    text = WRITES.replace('{"step": 1}', '{"😀 步": 1}').replace("\n", "\r\n")
    async with editor_on(project, capabilities=types.ClientCapabilities()) as editor:
        uri = editor.open("train.py", text)
        editor.apply((await editor.actions(uri, "torch.save"))[0])
    guarded = 'if accelerator.is_main_process:\n    torch.save({"😀 步": 1}, "state.pt")\n'
    assert editor.texts[uri] == (PREPARED + guarded).replace("\n", "\r\n")


async def test_diagnostics_work_where_libcst_cannot_load(project):
    without_libcst = "import sys; sys.modules['libcst'] = None; from rankwise.cli.main import main; main(['server'])"
    async with editor_on(project, command=[sys.executable, "-c", without_libcst]) as editor:
        uri = editor.open("train.py", WRITES)
        assert await editor.rules(uri) == ["write-on-every-rank"]
        assert (await editor.actions(uri, "torch.save"))[-1].title == "Ignore write-on-every-rank on this line"
