"""The checker must report a fault in exactly those generated programs that have one for some value of their options."""

import pytest

from rankwise.checker.checker import Checker
from tests.analysis.generating import can_hang, can_raise, program, shrunk

BATCH_SIZE = 100
HANGS = {"rank-guarded-collective", "collective-order-mismatch", "uneven-inputs"}
KINDS = {"ranks": (HANGS, can_hang), "options": (HANGS, can_hang), "wrappers": ({"wrapped-attribute"}, can_raise)}


@pytest.mark.parametrize("batch", range(4))
@pytest.mark.parametrize("kind", KINDS)
def test_a_fault_is_reported_exactly_when_a_run_can_show_one(kind, batch, tmp_path):
    checker, path = Checker([tmp_path]), tmp_path / "train.py"
    expected, is_faulty = KINDS[kind]

    def is_wrong(text):
        checker.open(path, text)
        report = checker.check(path)
        assert not report.errors, text
        rules = {finding.rule for finding in report.findings}
        return not rules <= expected or bool(rules) != is_faulty(text)

    texts = [program(seed, kind) for seed in range(batch * BATCH_SIZE, (batch + 1) * BATCH_SIZE)]
    for text in filter(is_wrong, texts):
        pytest.fail(f"wrong verdict, and still for:\n{shrunk(text, is_wrong)}")


@pytest.mark.parametrize("kind", KINDS)
def test_both_verdicts_are_common(kind):
    faulty = sum(KINDS[kind][1](program(seed, kind)) for seed in range(BATCH_SIZE * 2))
    assert 0.15 < faulty / (BATCH_SIZE * 2) < 0.75
