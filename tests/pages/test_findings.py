"""What the checker says of the pages' examples, the snippets and examples/ is what their texts promise."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

from rankwise.checker.checker import Checker
from rankwise.rules.catalogue import RULES
from rankwise.rules.pages import page
from tests.pages.checking import Script
from tests.pages.snippets import SNIPPETS, script

EXAMPLES = Path(__file__).parents[2] / "examples"
WITH_A_FIX = [rule for rule in RULES if page(rule).quick_fix]

# Their pages say why: the example shards the model, or gives it a hook.
GRAVER_THAN_USUAL = {"collator-holds-model", "rank-guarded-save"}


@pytest.mark.parametrize("rule", RULES)
def test_bad_example_draws_its_rule_and_no_other(tmp_path, rule):
    severity = "error" if rule in GRAVER_THAN_USUAL else RULES[rule].severity
    findings = Script(tmp_path, page(rule).bad).findings
    assert {(finding.rule, finding.severity) for finding in findings} == {(rule, severity)}


@pytest.mark.parametrize("rule", RULES)
def test_fixed_example_draws_nothing(tmp_path, rule):
    assert Script(tmp_path, page(rule).fixed).rules == []


@pytest.mark.parametrize("rule", RULES)
def test_page_is_right_about_the_safety_of_the_fix(tmp_path, rule):
    fixes = Script(tmp_path, page(rule).bad).fixes
    assert page(rule).quick_fix == (None if not fixes else "safe" if fixes[0].safe else "unsafe")


@pytest.mark.parametrize("rule", WITH_A_FIX)
def test_each_fix_parses_removes_its_finding_and_adds_none(tmp_path, rule):
    bad = Script(tmp_path, page(rule).bad)
    assert bad.fixes
    for fix in bad.fixes:
        after = bad.after(fix)
        ast.parse(after.text)
        assert Counter(after.rules) < Counter(bad.rules), fix.title


@pytest.mark.parametrize("rule", WITH_A_FIX)
def test_fixing_gives_the_fixed_example_and_then_changes_nothing(tmp_path, rule):
    once = Script(tmp_path, page(rule).bad).after_all_fixes()
    assert ast.unparse(ast.parse(once.text)) == ast.unparse(ast.parse(page(rule).fixed))
    assert once.after_all_fixes().text == once.text


@pytest.mark.parametrize("prefix", SNIPPETS)
def test_snippet_parses_and_draws_nothing(tmp_path, prefix):
    compile(script(prefix), prefix, "exec")
    assert Script(tmp_path, script(prefix)).rules == []


def test_examples_draw_the_rules_that_their_readme_lists():
    rows = re.findall(r"^\| `(.+?)` \|.*\|(.*)\|$", (EXAMPLES / "README.md").read_text(encoding="utf-8"), re.MULTILINE)
    checker = Checker([EXAMPLES])
    programs = [*EXAMPLES.glob("*.py"), *EXAMPLES.glob("*.ipynb")]
    found = {path.name: {finding.rule for finding in checker.check(path).findings} for path in programs}
    assert found == {name: set(re.findall("`(.+?)`", rules)) for name, rules in rows}


@pytest.mark.parametrize("name", ["accelerate_loop.py", "trainer_collator.py"])
def test_fixing_an_example_leaves_nothing(tmp_path, name):
    assert Script(tmp_path, (EXAMPLES / name).read_text(encoding="utf-8")).after_all_fixes().rules == []
