import pytest

from tests.pages.snippets import script
from tests.ranks.proofs import WEIGHTS, agree, does, prints


@pytest.mark.parametrize(
    ("prefix", "launcher", "is_right"),
    [
        ("accelerate-loop", "torchrun", prints("epoch 2: loss")),
        ("ddp-setup", "torchrun", prints("epoch 2: loss")),
        ("ddp-spawn", "python", prints("rank 0 of 2", "rank 1 of 2")),
        ("accelerate-notebook", "python", prints("on 2 CPUs", "epoch 2: loss")),
        ("accelerate-save-push", "torchrun", does(("upload", "my-model"), on=[0])),
        ("accelerate-evaluate", "torchrun", prints("on 21 samples")),
    ],
)
def test_snippet_runs_on_two_ranks(run, prefix, launcher, is_right):
    assert is_right(run(script(prefix), launcher=launcher))


def test_early_stop_stops_both_ranks_at_one_step(run):
    ranks = run(script("accelerate-early-stop"), probe="step")
    assert agree(ranks)
    assert 0 < ranks[0].probe < 499


def test_resuming_gives_the_weights_of_an_unbroken_run(run, tmp_path):
    two_epochs = script("accelerate-resume")
    unbroken = run(two_epochs, probe=WEIGHTS)
    run(two_epochs.replace("epochs = 2", "epochs = 1"), folder=tmp_path)
    resumed = run(two_epochs, probe=f"epochs_done, {WEIGHTS}", folder=tmp_path)
    assert agree(resumed)
    assert resumed[0].probe == (1, unbroken[0].probe)
