"""Each observation on real ranks, beside jobs that look like it and are healthy."""

import json
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec

import pytest

from tests.verify.stage import ENVIRONMENT, SCENES, Stage, row_of
from tests.waiting import PATIENCE

if not find_spec("torch"):
    pytest.skip("It needs torch.", allow_module_level=True)

TORCH = tuple(map(int, version("torch").split(".")[:2]))
BOTH = (0, 1)
AGREE, DIFFER = "replicas agree", "the ranks get different batches"


@pytest.fixture(scope="module")
def play():
    stage = Stage()

    def play(scene):
        if scene.startswith("sharded") and "version=1" not in scene and TORCH < (2, 6):
            pytest.skip("This FSDP2 needs CUDA.")
        if "late_cut" in scene and TORCH < (2, 8):
            pytest.skip("This gloo has no flight recorder to show that activations are exchanged.")
        if "complex" in scene and TORCH < (2, 10):
            pytest.skip("This gloo may not broadcast complex numbers.")
        return stage.play(scene)

    yield play
    stage.close()


@pytest.mark.parametrize(
    ("scene", "said"),
    [
        ("ddp:accumulates,checkpointed,views", f"Verified in 8 steps on 2 ranks: {AGREE}, {DIFFER}, the loss"),
        ("ddp:warm_up", "the parameters change"),
        ("ddp:warm_up,steps=1", "the updates (nothing has changed yet, as in a warm-up)"),
        ("ddp:no_sync,averaged", "the replicas (they differ and are then averaged, as in local SGD)"),
        ("ddp:no_sync,averaged,rounds,steps=15", "as in local SGD"),
        ("ddp:late", f"Verified in 8 steps on 2 ranks: {AGREE}, {DIFFER}"),
        ("loader:only=3", "epochs differ in order"),
        ("scaled:steps=16", "the loss and the weights stay finite, the parameters change"),
        ("scaled:fused,steps=16", "the loss and the weights stay finite, the parameters change"),
        ("loader:workers,drop_last", "an epoch covers the dataset, epochs differ in order"),
        ("loader:no_set_epoch,in_order", "the order of epochs (no sampler was seen to shuffle)"),
        ("loader:counted", "an epoch covers the dataset, epochs differ in order"),
        ("drawn:dummy", DIFFER),
        ("loader:part", "an epoch covers the dataset"),
        ("prepared", f"{AGREE}, {DIFFER}, an epoch covers the dataset, epochs differ in order"),
        ("prepared:local_sgd", "the replicas (local SGD lets them differ)"),
        ("sharded", "the parameters change. Not judged: the replicas (each rank holds a shard)"),
        ("sharded:version=1,original", "the parameters change. Not judged: the replicas (each rank holds a shard)"),
        ("sharded:ranks=4", f"{AGREE}, {DIFFER}"),
        ("unwrapped", "differ outside DDP and FSDP, as may be meant"),
        ("unwrapped:tensor", "as under model parallelism"),
        ("unwrapped:reduced", f"{AGREE}, {DIFFER}"),
        ("pipeline:ranks=4", f"{AGREE}, {DIFFER}"),
        ("sequences:early", "as under sequence parallelism"),
        ("sequences:late_cut", "as under sequence parallelism"),
        ("sequences:in_loss,no_dropout", "as under sequence parallelism"),
        ("tensor_parallel", "the replicas (each rank holds a shard)"),
        ("several:zero", "one Adam has changed nothing, as may be meant"),
        ("joined", "under Join"),
        ("loader:peeks", "the weights and the batches after step 20 (no later step was sampled)"),
        ("masked:autocast", f"{AGREE}, {DIFFER}"),
        ("masked:sparse", "may not be the data"),
        ("masked:hidden", "may not be the data"),
        ("dropped:late", "the parameters change"),
    ],
)
def test_a_healthy_job_raises_no_alarm_and_says_what_was_judged(play, scene, said):
    played = play(scene)
    assert played.observations == []
    assert said in played.closing


@pytest.mark.parametrize(
    ("scene", "ranks", "step", "name", "mark", "said"),
    [
        ("ddp:bypassed", BOTH, 1, "embed.weight", "backward", "did not go through DistributedDataParallel"),
        ("ddp:bypassed=23,steps=25", BOTH, 23, "embed.weight", None, "did not go through DistributedDataParallel"),
        ("ddp:no_sync", BOTH, 1, "embed.weight", "backward", "`no_sync`"),
        ("ddp:own_rate", BOTH, 3, "embed.weight", "step", "between rank 0 and rank 1"),
        ("ddp:own_rate,at=23,steps=30", BOTH, 30, "embed.weight", "step", "between rank 0 and rank 1"),
        ("ddp:nudged,late", BOTH, 3, "head.bias", "step", "`head.bias` differs"),
        ("sharded:ranks=4,own_rate", (1, 3), 3, "embed.weight", "step", "between rank 1 and rank 3"),
        ("unwrapped:reduced,stops", BOTH, 6, "embed.weight", None, "in no DDP or FSDP wrapper"),
        ("prepared:forgotten", BOTH, 1, "embed.weight", None, "in no DDP or FSDP wrapper"),
        ("outside", BOTH, 1, "1.weight", "step", "in no DDP or FSDP wrapper"),
    ],
)
def test_replicas_diverged(play, scene, ranks, step, name, mark, said):
    if scene in ("prepared:forgotten", "outside") and TORCH < (2, 8):
        pytest.skip("Without gloo's flight recorder, model parallelism cannot be ruled out.")
    found = play(scene).only
    assert (found.kind, found.ranks, found.step) == ("replicas-diverged", ranks, step)
    assert found.names[0] == name
    assert said in found.message
    assert mark is None or found.place.row == row_of(mark)


def test_gradients_that_are_never_averaged_are_reported_while_the_job_runs(play):
    played = play("ddp:no_sync,steps=66")
    assert played.at_once == ["replicas-diverged"]
    assert "equal again" not in played.closing


def test_weights_that_are_averaged_too_seldom_to_tell_get_the_last_word(play):
    played = play("ddp:no_sync,averaged,period=72,steps=73")
    assert "It cannot be told yet whether you average the weights" in played.only.message
    assert "The replicas became equal again after step 72, as in local SGD." in played.closing


@pytest.mark.parametrize(("options", "is_sure"), [("no_dropout", True), ("", False), ("random_cut,no_dropout", False)])
def test_random_numbers_do_not_make_one_batch_into_shares(play, options, is_sure):
    played = play(f"sequences:{options}")
    assert played.gist == [("duplicate-data", BOTH, 1)]
    assert ("unless each uses only its own slice" not in played.only.message) == is_sure


@pytest.mark.parametrize(
    "scene",
    [
        "ddp:same_batches",
        "drawn:same_seed",
        "sharded:same_batches",
        "sharded:version=1,same_batches",
        "unwrapped:reduced,same_batches",
    ],
)
def test_duplicate_data(play, scene):
    played = play(scene)
    assert played.gist == [("duplicate-data", BOTH, 1)]
    assert played.at_once == ["duplicate-data"]


@pytest.mark.parametrize(
    ("scene", "said"),
    [
        ("prepared:twice", "at most 50% of the dataset. The data is split twice"),
        ("loader:four", "at most 58%"),
        ("loader:subset", "only 50% of the dataset. Each rank has another subset"),
        ("loader:numpy_subset", "only 50% of the dataset. Each rank has another subset"),
        ("loader:rank_zero", "only 50% of the dataset. All ranks draw the same share"),
    ],
)
def test_skipped_data(play, scene, said):
    found = play(scene).observations[-1]
    assert (found.kind, found.ranks, found.names[-1]) == ("skipped-data", BOTH, "DistributedSampler")
    assert said in found.message


@pytest.mark.parametrize(("options", "step"), [("", 8), ("workers", 8), ("only=3", 7)])
def test_repeated_order(play, options, step):
    played = play(f"loader:no_set_epoch,{options}")
    assert played.gist == [("repeated-order", BOTH, step)]
    assert (played.only.names, played.only.place.row) == (("DistributedSampler",), row_of("loader"))


def test_loaders_that_are_zipped_are_followed_each_by_itself(play):
    played = play("zipped")
    assert played.gist == [("repeated-order", BOTH, 7)]
    assert "pass 2" in played.only.message


@pytest.mark.parametrize(
    ("scene", "step", "name", "said"),
    [
        ("ddp:nan_batch", 3, "embed", "the batch holds NaN"),
        ("ddp:nan_module", 3, "root", "NaN first appears in the output of `root`"),
        ("ddp:nan_batch,accumulates,at=25,steps=25", 25, "head.weight", "the batch holds NaN"),
        ("ddp:nan_gradient,late,at=33,steps=38", 33, "embed.bias", "first appears in the gradient"),
        ("ddp:nan_module,late", 3, "root", "in the output of `root`"),
        ("ddp:inf_batch", 3, "embed", "the batch holds infinity"),
        ("ddp:nan_loss", 3, "head.bias", "the loss is NaN"),
        ("ddp:nan_weight", 3, "head.bias", "holds NaN before the forward pass"),
        ("ddp:nan_gradient,reentrant", 3, "embed.bias", "first appears in the gradient"),
        ("ddp:nan_gradient,views", 3, "embed.bias", "first appears in the gradient"),
        ("ddp:nan_gradient,at=33,steps=33", 33, "embed.bias", "first appears in the gradient"),
        ("masked:whole_row", 3, "Attention", "NaN first appears in the output of `Attention`"),
        ("masked:nan_target", 3, "out.bias", "the loss is NaN"),
        ("masked:nan_complex", 3, "phase", "after the optimiser's step"),
        ("adversarial", 3, "head.bias", "the loss is NaN"),
        ("unwrapped:reduced,nan_gradient", 1, "embed.bias", "first appears in the gradient"),
        ("sharded:nan_gradient", 3, "embed.bias", "first appears in the gradient"),
        ("sharded:version=1,nan_gradient", 3, "Net", "first appears in the gradient"),
        ("scaled:broken,steps=16", 1, "embed.bias", "so this is no overflow"),
    ],
)
def test_non_finite_names_the_rank_where_it_began(play, scene, step, name, said):
    played = play(scene)
    assert played.gist == [("non-finite", (1,), step)]
    assert played.only.names[0] == name
    assert said in played.only.message


@pytest.mark.parametrize(
    ("scene", "said"),
    [
        ("sharded:early", "the model's own have been replaced"),
        ("sharded:version=1,early", "the model's own have been replaced"),
        ("ddp:other_model", "no gradient"),
        ("ddp:rate_zero", "The learning rate is 0"),
    ],
)
def test_parameters_not_updated(play, scene, said):
    played = play(scene)
    assert played.gist == [("parameters-not-updated", BOTH, 1)]
    assert (played.only.names[0], played.only.place.row) == ("embed.weight", row_of("step"))
    assert said in played.only.message


def test_a_compiled_model_is_checked_too(play):
    played = play("ddp:compiled_outside,same_batches,nan_loss,at=7")
    assert played.gist == [("duplicate-data", BOTH, 1), ("non-finite", (1,), 7)]


def test_the_job_computes_what_it_does_unwatched(play):
    """The same weights, random state, collectives, compiled graphs, graph breaks and warnings."""
    scenes = [
        "ddp:accumulates,copied,steps=31",
        "ddp:views,reentrant",
        "scaled",
        "loader:workers",
        "prepared",
        "sharded",
    ]
    scenes = scenes[: -1 if TORCH < (2, 6) else None]
    scenes += [
        "sharded:version=1",
        "ddp:compiled_inside,steps=31",
        "ddp:compiled_outside",
        "ddp:compiled_step",
        "exported",
    ]
    command = [sys.executable, SCENES, *scenes]
    unwatched = subprocess.run(command, env=ENVIRONMENT, capture_output=True, check=True, timeout=5 * PATIENCE)
    for scene, line in zip(scenes, unwatched.stdout.splitlines(), strict=True):
        assert play(scene).ranks == json.loads(line), scene
