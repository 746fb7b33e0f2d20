import ast
import json
from pathlib import Path

import pytest

from rankwise.source.edits import EditError, applied, fitted
from rankwise.source.saved import Saved, SourceError
from rankwise.source.source import Edit, Source, Span

PATH = Path("train.ipynb")


@pytest.mark.parametrize(
    ("cell", "python"),
    [
        ("!pip install it's\na()", "pass\na()"),
        ("!torchrun \\\n  --nproc 2 x.py\na()", "pass\na()"),
        ("if x:\n    !ls (\n    %cd ..\n", "if x:\n    pass\n    pass"),
        ("files = !ls\nhome = %env HOME", "files = __unreadable__\nhome = __unreadable__"),
        ("%%time\n%%capture\ntrain()", "train()"),
        ("%time model = wrap(model)", "pass\nmodel = wrap(model)"),
        ("%%bash\nrm -rf (", ""),
        ("%%writefile other.py\ntrain()", ""),
        ("model.save?\n??model\npip install torch", "pass\npass\npass"),
        ("x = (a\n  % b\n  != c)", "x = a % b != c"),
        ("x = '''\n!not a magic\n'''", "x = '\\n!not a magic\\n'"),
        ("run = 1\nls (run)", "run = 1\nls(run)"),
        ("await train()", "await train()"),
        ("  a()\n  b()", "a()\nb()"),
    ],
)
def test_ipython_syntax_is_no_error(cell, python):
    source = Source.of(PATH, [cell])
    assert (ast.unparse(source.tree), source.problems, source.text) == (python, [], cell)


def test_cells_are_one_program_and_keep_their_places():
    source = Source.of(PATH, [None, "a()\n", "", None, "%%time\n%time b()"])
    call = source.tree.body[-1]
    assert (source.segment(call), source.place(call.lineno)) == ("b()", (5, 2))
    assert source.line_of(5, 2) == call.lineno


def test_a_broken_cell_does_not_reach_into_the_next():
    source = Source.of(PATH, ["a()\nb()", "x = '''", "c()", "y = '''"])
    assert "c()" in ast.unparse(source.tree)
    assert [source.place(problem.span.line) for problem in source.problems] == [(2, 1), (4, 1)]
    assert "at line 1" in source.problems[0].message


def test_an_edit_stays_in_its_cell():
    source = Source.of(PATH, ["a()", "b()"])
    with pytest.raises(EditError, match="across cells"):
        fitted(source, [Edit(Span(1, 0, 2, 1), "")])
    result = applied(source, fitted(source, [Edit(Span(1, 0, 2, 0), "if x:\n    a()\n")]))
    assert (result.text, result.place(3)) == ("if x:\n    a()\nb()", (2, 1))


@pytest.mark.parametrize("as_list", [True, False])
@pytest.mark.parametrize("style", [{"indent": 1, "ensure_ascii": False}, {"indent": "\t"}, {"separators": (",", ":")}])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_rewritten_notebook_differs_only_in_the_edited_cell(as_list, style, line_end):
    def notebook(text):
        cells = [
            {"cell_type": "markdown", "source": ["é"]},
            {
                "cell_type": "code",
                "outputs": [{"source": "save('é')", "data": "A" * 100_000}],
                "source": text.splitlines(keepends=True) if as_list else text,
            },
            {"cell_type": "code", "source": []},
        ]
        document = json.dumps({"metadata": {"cells": 1}, "cells": cells}, **style)
        return document.replace("\n", line_end).replace('"cells": 1', '"cells": 1.50e0').encode()

    saved = Saved(PATH, notebook("save('é')"))
    assert saved.edited([Edit(Span(1, 0, 1, 0), "if main:\n    ")]) == notebook("if main:\n    save('é')")


def test_other_languages_are_not_code():
    document = {"metadata": {"kernelspec": {"language": "R"}}, "cells": [{"cell_type": "code", "source": "x <- c(1"}]}
    assert Saved(PATH, json.dumps(document).encode()).source.problems == []


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "broken at line 1, column 1"),
        (b"[]", "no list of cells"),
        (b'{"worksheets": []}', "format 3"),
        (b'{"cells": [1]}', "cell 1 is not an object"),
        (b'{"cells": [{"cell_type": "code", "source": [1]}]}', "source of cell 1 is not text"),
        (b"[" * 500_000, "JSON is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_notebook_is_refused_with_the_cause(data, cause):
    with pytest.raises(SourceError, match=cause):
        Saved(PATH, data)
