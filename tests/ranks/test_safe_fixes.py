"""Safe fixes change nothing that a working program does: its ranks' endings, their results, and the files it leaves.

RANKWISE_TEST_PROGRAMS=1000 makes it a long run.
"""

import os

import pytest

from rankwise.checker.checker import Checker
from tests.ranks.working import PROBE, program

SEEDS = range(int(os.environ.get("RANKWISE_TEST_PROGRAMS", "24")))


def fixed(folder, text):
    """With the fixes of hints too, since settings can make any hint a warning."""
    (folder / "train.py").write_text(text)
    checker = Checker([folder])
    report = checker.check(folder / "train.py")
    assert not report.errors and not report.syntax_errors, text
    return checker.fixed(report.source, hints=True).source.text


@pytest.fixture
def outcome(run, tmp_path_factory):
    def outcome(text, **how):
        folder = tmp_path_factory.mktemp("job")
        (folder / "seed.txt").write_text("1")
        ranks = run(text, probe=PROBE, folder=folder, **how)
        files = {str(path.relative_to(folder)): sorted(path.read_text().split()) for path in folder.rglob("*.txt")}
        return [(rank.state, rank.error, rank.probe) for rank in ranks], files

    return outcome


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_program_does_the_same_after_its_safe_fixes(seed, outcome, tmp_path):
    before = program(seed)
    after = fixed(tmp_path, before.text)
    # Either rank may be the last to write a file, and the fix must not matter in either case.
    ways = [{"slow_writer": 0}, {"slow_writer": 1}, *([{"launcher": "python"}] if before.runs_alone else [])]
    for how in ways if after != before.text else ():
        expected = outcome(before.text, **how)
        assert all(state == "ok" for state, _, _ in expected[0]), f"the generator is at fault:\n{before.text}"
        assert outcome(after, **how) == expected, f"{how}\n{after}"


def test_many_generated_programs_get_a_safe_fix(tmp_path):
    texts = [program(seed).text for seed in range(24)]
    assert sum(fixed(tmp_path, text) != text for text in texts) >= 8


def test_the_runs_notice_a_guard_that_loses_a_rank_s_data(outcome):
    opening = program(0, scenes=0).text
    write = "Path('out.txt').write_text(str(rank))\n"
    assert outcome(opening + write, slow_writer=1) != outcome(f"{opening}if rank == 0: {write}", slow_writer=1)
