import random
from pathlib import Path

import pytest

from rankwise.source.edits import EditError, applied, difference, fitted
from rankwise.source.saved import Saved, SourceError
from rankwise.source.source import Edit, Source, Span

PATH = Path("train.py")


def test_each_line_keeps_its_own_end():
    saved = Saved(PATH, b"a\r\nb\nc\rd")
    edits = [Edit(Span(1, 0, 3, 0), "A\nB\n"), Edit(Span(4, 1, 4, 1), "\ne")]
    assert saved.edited(edits) == b"A\r\nB\nc\rd\re"


def test_text_that_the_encoding_lacks_is_refused():
    with pytest.raises(SourceError, match="cannot be written as iso-8859-1"):
        Saved(PATH, b"# coding: latin-1\n").edited([Edit(Span(2, 0, 2, 0), "'模'")])


def test_overlapping_edits_are_refused():
    with pytest.raises(EditError, match="overlap"):
        fitted(Source(PATH, "abcd"), [Edit(Span(1, 0, 1, 2), ""), Edit(Span(1, 1, 1, 3), "")])


def test_the_difference_of_two_versions_turns_one_into_the_other():
    chance = random.Random(0)

    def text():
        return "".join(chance.choices(["a", "b", "\n", "\n", "\f", "😀"], k=chance.randrange(12)))

    for _ in range(1000):
        old, new = (Source.of(PATH, [text(), None, text()]) for _ in range(2))
        result = applied(old, difference(old, new))
        assert (result.text, result.cells) == (new.text, new.cells)
