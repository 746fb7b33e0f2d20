"""Checks a fix against an example written as a diff.

Lines that start with `-` are only in the program before the fix, and those with `+` only after it. «...» marks the
nodes that the fix is given. An example with no such lines must be offered no fix. `# %%` separates a notebook's cells.
"""

import ast
import io
import re
import tokenize
from collections import Counter
from pathlib import Path
from textwrap import dedent

import pytest

from rankwise.source.edits import applied, fitted
from rankwise.source.source import Source, Span


def check(example, make):
    lines = dedent(example).strip("\n").split("\n")
    is_diff = any(line.startswith(("- ", "+ ")) for line in lines)
    before, after = (
        "".join((line[2:] if is_diff else line) + "\n" for line in lines if not line.startswith(other))
        for other in "+-"
    )
    source, nodes = marked(before)
    fix = make(source, *nodes)
    if not is_diff:
        assert fix is None, fixed(fix).text
        return None
    assert fix is not None
    result = fixed(fix, removes=True)
    assert cells_of(result) == cells_of(read(re.sub("[«»]", "", after))), result.text
    return fix


def fixed(fix, removes=False):
    """The program after the fix, which must parse as well as before, and have all its comments unless it `removes`."""
    result = applied(fix.source, fitted(fix.source, fix.build()))
    assert result.text != fix.source.text
    assert len(result.damaged) == len(fix.source.damaged), result.text
    assert len(result.problems) == len(fix.source.problems), result.text
    if not fix.source.problems and not fix.source.is_notebook:
        before, after = comments(fix.source.text), comments(result.text)
        assert after <= before if removes else after == before
    return result


def comments(text):
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    return Counter(token.string for token in tokens if token.type == tokenize.COMMENT)


def read(text):
    if "# %%\n" in text:
        return Source.of(Path("train.ipynb"), [cell.removesuffix("\n") for cell in text.split("# %%\n")[1:]])
    return Source(Path("train.py"), text)


def cells_of(source):
    return ["\n".join(source.lines[part.first - 1 : part.last]) for part in source.parts]


def marked(text):
    """The source, and the innermost node for each mark, in the order in which the marks open."""
    spans, opened = [], []
    for number, line in enumerate(read(text).lines, 1):
        for count, mark in enumerate(re.finditer("[«»]", line)):
            place = [number, mark.start() - count]
            if mark[0] == "«":
                spans.append(place)
                opened.append(place)
            else:
                opened.pop().extend(place)
    source = read(re.sub("[«»]", "", text))
    kinds = ast.expr | ast.stmt | ast.excepthandler
    nodes = {source.span(node): node for node in ast.walk(source.tree) if isinstance(node, kinds)}
    return source, [nodes[Span(*span)] for span in spans]


def examples(text):
    """Splits a text into examples, each under a line `== its name`."""
    parts = re.split(r"^== (.*)\n", text, flags=re.MULTILINE)[1:]
    return pytest.mark.parametrize("example", parts[1::2], ids=parts[::2])


def mentions(*words):
    return lambda node: any(word in ast.unparse(node) for word in words)
