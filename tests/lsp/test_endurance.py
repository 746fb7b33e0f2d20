import random
import sys

import psutil
import pytest
from lsprotocol import types
from pygls.workspace import PositionCodec

from rankwise.lsp.documents import Buffer
from tests.lsp.client import editor_on, position, range_of
from tests.lsp.scripts import PREPARED, WRAPPED

PIECES = ["a", "é", "步", "😀", " ", "\t", "\n", "\r\n", "\r", "\f", "\v", "\x1c", "\x85", "\u2028", "\u2029"]
ENCODINGS = ["utf-8", "utf-16", "utf-32"]


def random_splice(dice, text, first, last):
    """No editor puts its cursor inside a CRLF."""
    places = [place for place in range(first, last + 1) if text[place - 1 : place + 1] != "\r\n"]
    index = dice.randrange(len(places))
    end = dice.choice(places[index : index + 5])
    return places[index], end, "".join(dice.choices(PIECES, k=dice.randrange(6)))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_random_edits_keep_the_two_texts_equal(encoding):
    dice, codec = random.Random(encoding), PositionCodec(encoding)
    for _ in range(50):
        text, buffer = "", Buffer("untitled:1", "", 0)
        for version in range(60):
            start, end, new = random_splice(dice, text, 0, len(text))
            replaced = types.Range(position(text, start, encoding), position(text, end, encoding))
            buffer.apply(version, [types.TextDocumentContentChangePartial(replaced, new)], codec)
            text = text[:start] + new + text[end:]
            assert buffer.text == text


def test_a_position_past_the_end_means_the_end():
    buffer = Buffer("untitled:1", "ab\r\ncd", 0)
    for line, new in [(0, "X"), (7, "Y")]:
        end = types.Range(types.Position(line, 99), types.Position(line, 99))
        buffer.apply(1, [types.TextDocumentContentChangePartial(end, new)], PositionCodec())
    assert buffer.text == "abX\r\ncdY"


@pytest.mark.parametrize("encoding", ENCODINGS)
async def test_after_random_edits_the_server_underlines_the_right_place(project, encoding):
    dice, head, tail = random.Random(encoding), f'{PREPARED}note = """', '"""; model.config\n'
    async with editor_on(project, encoding=encoding) as editor:
        uri = editor.open("train.py", head + tail)
        for _ in range(4):
            for _ in range(100):
                text = editor.texts[uri]
                editor.splice(uri, *random_splice(dice, text, len(head), len(text) - len(tail)))
            (diagnostic,) = await editor.diagnostics(uri)
            assert diagnostic.range == range_of(editor.texts[uri], "model.config", encoding)


async def test_memory_is_flat_after_5000_edits(editor):
    uri = editor.open("train.py", WRAPPED + "step = 0\n" + f"# {'padding ' * 12}\n" * 40)

    async def type_on(steps):
        for step in steps:
            editor.replace(uri, f"step = {step}\n", f"step = {step + 1}\n")
            # A hover does not wait for a pause in the typing, so it has this very text checked.
            if step % 10 == 0:
                assert await editor.hover(uri, "config")
        await editor.diagnostics(uri)
        return psutil.Process(editor.pid).memory_info().rss

    await editor.actions(uri, "config")
    # Garbage with cycles piles up until the first full collection, after about 2,000 edits.
    warm = await type_on(range(3000))
    assert await type_on(range(3000, 8000)) - warm < 1_500_000


FAULTY_SERVER = """
from rankwise.checker.checker import Checker
from rankwise.cli.main import main

check = Checker.check

def faulty(self, path, *rest):
    print("a stray line")
    return 1 / 0 if path.name == "cursed.py" else check(self, path, *rest)

Checker.check = faulty
main(["server"])
"""


async def test_an_internal_error_is_reported_and_ends_nothing(project):
    async with editor_on(project, command=[sys.executable, "-c", FAULTY_SERVER]) as editor:
        uri = editor.open("cursed.py", WRAPPED)
        await editor.until(lambda: editor.published)
        (diagnostic,) = editor.published[0].diagnostics
        assert "internal error" in diagnostic.message and "ZeroDivisionError" not in diagnostic.message
        editor.close(uri)
        assert await editor.rules(editor.open("train.py", WRAPPED)) == ["wrapped-attribute"]
        assert editor.client.messages == []
        assert "cursed.py: internal error, please report it: ZeroDivisionError" in editor.client.log_messages[0].message
