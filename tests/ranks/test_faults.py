"""Each page's example really fails as the page says, and really works once it is mended."""

import pytest

from rankwise.rules.catalogue import RULES
from rankwise.rules.pages import page
from tests.ranks.proofs import FAULT_NEEDS_A_GPU, FIX_NEEDS_A_GPU, NEEDS_NCCL, PROOFS, ends_well

MENDED_ON_CPU = [rule for rule in PROOFS if rule not in FIX_NEEDS_A_GPU]


@pytest.fixture
def attempt(run):
    def attempt(rule, script):
        proof = PROOFS[rule]
        return run(proof.staged(script), launcher=proof.launcher, probe=proof.probe)

    return attempt


def test_every_rule_has_a_proof_or_a_reason():
    assert sorted([*PROOFS, *FAULT_NEEDS_A_GPU, *NEEDS_NCCL]) == sorted(RULES)


@pytest.mark.parametrize("rule", PROOFS)
def test_bad_example_shows_its_fault(attempt, rule):
    assert PROOFS[rule].fault(attempt(rule, page(rule).bad))


@pytest.mark.parametrize("rule", MENDED_ON_CPU)
def test_fixed_example_is_right(attempt, rule):
    assert PROOFS[rule].mended(attempt(rule, page(rule).fixed))


@pytest.mark.parametrize("rule", FAULT_NEEDS_A_GPU)
@pytest.mark.parametrize("version", ["bad", "fixed"])
def test_example_of_a_gpu_fault_runs_on_cpu(run, rule, version):
    assert ends_well(run(getattr(page(rule), version)))
