"""A change that keeps a script's meaning keeps its verdicts."""

import os
from collections import Counter
from functools import cache
from pathlib import Path
from random import Random

import pytest

from rankwise.checker.checker import Checker
from tests.analysis import rewriting
from tests.analysis.rewriting import SCRIPT

CASES = Path(__file__).parents[1] / "rules" / "cases"
SCRIPTS = sorted([*CASES.glob("*/bad.py"), *CASES.glob("*/good.py")])
SEEDS = range(int(os.environ.get("RANKWISE_TEST_SEEDS", "1")))
CHANGES = ["rename_options", "rename_locals", "add_comments", "pad_functions", "add_harmless_calls", "move_helper"]


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    @cache
    def of(files):
        folder = tmp_path_factory.mktemp("project")
        for name, text in files:
            (folder / name).write_text(text, encoding="utf-8")
        reports = list(Checker([folder]).check_all([folder / name for name, _ in files]))
        assert not any(report.errors or report.syntax_errors for report in reports)
        return Counter((finding.rule, finding.severity) for report in reports for finding in report.findings)

    return lambda files: of(tuple(files.items()))


@pytest.mark.parametrize("change", CHANGES)
def test_no_verdict_changes(verdicts, change):
    faults, changed = [], 0
    for script in SCRIPTS:
        others = (path for path in script.parent.glob("*.py") if path.stem not in ("bad", "good"))
        own = (path for path in others if not path.stem.startswith({"bad": "good", "good": "bad"}[script.stem]))
        files = {SCRIPT: script.read_text(encoding="utf-8"), **{p.name: p.read_text(encoding="utf-8") for p in own}}
        for seed in SEEDS:
            rewritten = getattr(rewriting, change)(files, Random(f"{seed} {script.parent.name}"))
            changed += rewritten != files
            before, after = verdicts(files), verdicts(rewritten)
            if before != after:
                case = f"{script.parent.name}/{script.name}, seed {seed}"
                faults.append(f"{case}: loses {list(before - after)}, gains {list(after - before)}")
    assert not faults, "\n".join(faults)
    assert changed >= 5
