"""The checker must report a hang in exactly those generated programs whose ranks call different collectives."""

import pytest

from rankwise.checker.checker import Checker
from tests.analysis.generating import program, sequences, shrunk

BATCHES, BATCH_SIZE = 6, 100
HANGS = {"rank-guarded-collective", "collective-order-mismatch", "uneven-inputs"}


@pytest.mark.parametrize("batch", range(BATCHES))
def test_a_hang_is_reported_exactly_when_the_sequences_differ(batch, tmp_path):
    checker, path = Checker([tmp_path]), tmp_path / "train.py"

    def is_wrong(text):
        checker.open(path, text)
        report = checker.check(path)
        assert not report.errors, text
        rules = {finding.rule for finding in report.findings}
        return not rules <= HANGS or bool(rules) != (len(set(sequences(text))) > 1)

    for seed in range(batch * BATCH_SIZE, (batch + 1) * BATCH_SIZE):
        if is_wrong(program(seed)):
            pytest.fail(f"wrong verdict for seed {seed}, and still for:\n{shrunk(program(seed), is_wrong)}")


def test_both_verdicts_are_common():
    outcomes = [set(sequences(program(seed))) for seed in range(BATCH_SIZE * 3)]
    hanging = sum(len(outcome) > 1 for outcome in outcomes)
    agreeing = sum(len(outcome) == 1 and outcome != {()} for outcome in outcomes)
    assert min(hanging, agreeing) > len(outcomes) / 4
