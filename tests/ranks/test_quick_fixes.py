"""Scripts that fail on two ranks work after Rankwise's own fixes.

The preferred fix of each page's example needs no run here: tests/pages shows that it gives the page's fixed script,
and test_faults.py runs that.
"""

import subprocess
import sys

import pytest

from rankwise.rules.pages import page
from tests.pages.checking import Script
from tests.ranks.proofs import PROOFS, WEIGHTS, does, raises
from tests.ranks.test_examples import example


@pytest.fixture
def fixed(tmp_path):
    def fixed(text, *flags):
        path = tmp_path / "train.py"
        path.write_text(text, encoding="utf-8")
        command = [sys.executable, "-m", "rankwise", "check", "--fix", *flags, str(path)]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return path.read_text(encoding="utf-8")

    return fixed


def test_unwrap_and_guard_make_one_save_and_one_upload(run, fixed):
    bad = example("accelerate_loop.py").replace("parse_args()", 'parse_args(["--push", "counter"])')
    assert raises("AttributeError")(run(bad))
    ranks = run(fixed(bad))
    assert does(("write", "runs/counter/arguments.json"), on=[0])(ranks)
    assert does(("write", "runs/counter/config.json"), on=[0])(ranks)
    assert does(("upload", "counter"), on=[0])(ranks)


def test_collator_without_the_model_reaches_the_workers(run, fixed):
    assert does(("write", "runs/reverser/config.json"), on=[0])(run(fixed(example("trainer_collator.py"))))


def with_padding_collator(folder, text):
    bad = Script(folder, text)
    (fix,) = (fix for fix in bad.fixes if "DataCollatorWithPadding" in fix.title)
    assert not fix.safe
    return bad.after(fix).text


def test_padding_collator_reaches_the_workers(run, tmp_path):
    ranks = run(with_padding_collator(tmp_path, page("collator-holds-model").bad), probe=WEIGHTS)
    assert PROOFS["collator-holds-model"].mended(ranks)


def test_padding_collator_is_unsafe_because_it_does_not_pad_labels(run, tmp_path):
    swapped = with_padding_collator(tmp_path, example("trainer_collator.py"))
    ranks = run(swapped.replace("dataloader_num_workers=1", "dataloader_num_workers=0"))
    assert raises("ValueError: Unable to create tensor", on=any)(ranks)
