"""Generated programs are run for all values of their options, and the checker's verdicts are held against that."""

import pytest

from rankwise.checker.checker import Checker
from tests.analysis.generating import can_hang, can_raise, program, shrunk

BATCH_SIZE = 100
HANGS = {"rank-guarded-collective", "collective-order-mismatch", "uneven-inputs"}
KINDS = {"ranks": (HANGS, can_hang), "options": (HANGS, can_hang), "wrappers": ({"wrapped-attribute"}, can_raise)}


@pytest.mark.parametrize(("kind", "most_missed"), [("ranks", 0), ("options", 22), ("wrappers", 1)])
def test_no_fault_is_reported_that_no_run_shows_and_few_are_missed(kind, most_missed, tmp_path):
    """With options, a hang is missed where they and the rank decide together, as the architecture page says."""
    checker, path = Checker([tmp_path]), tmp_path / "train.py"
    expected, is_faulty = KINDS[kind]

    def is_wrong(text):
        checker.open(path, text)
        report = checker.check(path)
        assert not report.errors, text
        rules = {finding.rule for finding in report.findings}
        return not rules <= expected or bool(rules) != is_faulty(text)

    wrong = [text for seed in range(BATCH_SIZE * 5) if is_wrong(text := program(seed, kind))]
    for text in wrong:
        assert is_faulty(text), f"a false alarm, and still for:\n{shrunk(text, is_wrong)}"
    assert len(wrong) <= most_missed, f"missed, and still for:\n{shrunk(wrong[0], is_wrong)}"


@pytest.mark.parametrize("kind", KINDS)
def test_both_verdicts_are_common(kind):
    faulty = sum(KINDS[kind][1](program(seed, kind)) for seed in range(BATCH_SIZE * 2))
    assert 0.15 < faulty / (BATCH_SIZE * 2) < 0.75
