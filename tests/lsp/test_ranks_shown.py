import pytest
from lsprotocol import types
from markdown_it import MarkdownIt

from rankwise.lsp.showing import as_markdown
from rankwise.rules.pages import page
from tests.lsp.client import editor_on, range_of
from tests.lsp.scripts import GUARDED_CALLER, HELPER, WRAPPED

CORRECT_CALLER = GUARDED_CALLER.replace("    report(", '    print("done")\nreport(')


async def test_a_finding_s_hover_is_its_rule_s_page(editor):
    uri = editor.open("train.py", WRAPPED)
    assert page("wrapped-attribute").brief in await editor.hover(uri, "config")
    assert await editor.hover(uri, "torch") is None


async def test_a_branch_says_who_runs_it_and_a_call_that_it_is_a_collective(editor):
    editor.write("metrics.py", HELPER)
    uri = editor.open("train.py", CORRECT_CALLER)
    (hint,) = await editor.hints(uri)
    assert (hint.label, hint.position) == ("rank 0 only", range_of(CORRECT_CALLER, "== 0:").end)
    hover = await editor.hover(uri, "report(")
    assert "collective" in hover.lower()
    assert "all_reduce" in hover


async def test_they_can_be_turned_off_and_on(project):
    (project / "metrics.py").write_text(HELPER)
    async with editor_on(project, options={"showRanks": False}) as editor:
        uri = editor.open("train.py", CORRECT_CALLER)
        assert (await editor.hints(uri), await editor.hover(uri, "report(")) == ([], None)
        settings = types.DidChangeConfigurationParams({"rankwise": {"showRanks": True}})
        editor.client.workspace_did_change_configuration(settings)
        await editor.until(lambda: editor.hint_refreshes)
        assert len(await editor.hints(uri)) == 1


@pytest.mark.parametrize(
    "source",
    [
        "[click](command:x) ![i](https://example.com/i.png)",
        "<img src=x> <b>bold</b> &amp;",
        "` [a](b) `` **c** `\n\n# d\n\n- e",
        "\\`[a](b)` _f_ <https://example.com>",
    ],
)
def test_source_text_stays_text_in_a_hover(source):
    for note in (source, f"Through `{source}`.", f"`{source}``{source}`"):
        _, inline, _ = MarkdownIt().parse(as_markdown(note))
        assert {token.type for token in inline.children} <= {"text", "code_inline"}


def test_a_note_keeps_its_words_and_its_code():
    rendered = MarkdownIt().renderInline(as_markdown("A collective (via `log_all` -> `__call__`), on 2*2 ranks."))
    assert rendered == "A collective (via <code>log_all</code> -&gt; <code>__call__</code>), on 2*2 ranks."
