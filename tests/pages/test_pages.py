import ast
import runpy

import pytest
from pyflakes.checker import Checker

from rankwise.rules.catalogue import RULES
from rankwise.rules.pages import SECTIONS, Page, page, page_path

SAMPLE = """\
# a-rule

One sentence
on two lines.

## What happens

It hangs.

## Example

```diff
 if ready:
-    old()
+    new()

 done()
```

## Fix

Call `new`.
"""


def test_both_scripts_come_from_the_diff():
    assert Page(SAMPLE).bad == "if ready:\n    old()\n\ndone()\n"
    assert Page(SAMPLE).fixed == "if ready:\n    new()\n\ndone()\n"


def test_brief_has_no_title_and_no_example():
    assert Page(SAMPLE).brief == "One sentence on two lines.\n\nIt hangs.\n\n**Fix:** Call `new`."


@pytest.mark.parametrize("rule", RULES)
def test_page_has_the_usual_shape(rule):
    assert page(rule).markdown.startswith(f"# {rule}\n\n")
    assert tuple(page(rule).sections) == SECTIONS
    assert page(rule).summary.endswith(".")
    assert ". " not in page(rule).summary
    assert page(rule).quick_fix != "unsafe" or "Check that " in page(rule).sections["Fix safety"]
    assert "There is no quick fix" in page(rule).sections["Fix safety"]
    assert page(rule).quick_fix or page(rule).sections["Fix safety"].startswith("There is no quick fix")


@pytest.mark.parametrize("rule", RULES)
def test_example_is_a_whole_script(rule):
    assert page(rule).bad != page(rule).fixed
    for script in (page(rule).bad, page(rule).fixed):
        assert [str(message) for message in Checker(ast.parse(script)).messages] == []


def test_no_page_lacks_a_rule():
    paths = {page_path(rule) for rule in RULES}
    assert set(next(iter(paths)).parent.parent.rglob("*.md")) == paths


def test_index_is_current(pytestconfig):
    tool = runpy.run_path(str(pytestconfig.rootpath / "tools" / "rule_index.py"))
    assert tool["INDEX"].read_text(encoding="utf-8") == tool["render"](), "run: python tools/rule_index.py"
