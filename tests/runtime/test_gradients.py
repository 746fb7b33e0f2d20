"""DDP's errors about parameters with no gradient, or with two, on real ranks."""

import importlib.util
import json
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from rankwise.runtime.diagnosis.failure import explain_failure
from rankwise.runtime.diagnosis.findings import with_fitting_findings
from rankwise.runtime.diagnosis.hang import explain_hang
from rankwise.runtime.protocol.collectives import Group
from rankwise.runtime.protocol.frames import Frame
from rankwise.runtime.protocol.gradients import Unused, Wrapping
from rankwise.runtime.protocol.snapshot import Raised
from tests.runtime.backends import chosen
from tests.runtime.processes import row_of
from tests.runtime.snapshots import ended, evidence, op, queued, works
from tests.runtime.watched import Watched
from tests.waiting import until

SCENES = Path(__file__).parent / "scripts/gradients.py"
HEAD, TOWER = ["value_head.weight", "value_head.bias"], ["tower.0.weight", "tower.0.bias"]
UNUSED = {
    "never_used": (
        {0: HEAD, 1: HEAD},
        f"requires_grad_(False) before the model is wrapped (gradients.py:{row_of(SCENES, 'wrap')})",
    ),
    "on_one_rank": ({1: HEAD}, "That is on some ranks only: rank 0 had the gradients"),
    "on_each_its_own": ({0: TOWER, 1: HEAD}, "The rank or its batch decides"),
    "many_later": ({0: ["tower.*"], 1: ["tower.*"]}, "In the last backward, 140 parameters (tower.*) got no"),
    "frozen_late": ({0: TOWER, 1: TOWER}, "They were frozen after DDP had taken note"),
    "static_graph": ({0: HEAD, 1: HEAD}, "static_graph=True needs the same parameters in every step"),
    "second_model": ({0: TOWER, 1: TOWER}, "They have never had one"),
    "with_accelerate": ({0: HEAD, 1: HEAD}, "DistributedDataParallelKwargs(find_unused_parameters=True)"),
    "trainer_unused": ({0: HEAD, 1: HEAD}, "ddp_find_unused_parameters=True in TrainingArguments"),
}
TWICE = {
    "checkpoint_hides": ("tower.0.", "in tower (Sequential), which runs under a reentrant checkpoint. find_unused"),
    "checkpointed_twice": ("tower.0.", "2 times before one backward"),
    "checkpointed_and_not": ("tower.0.", "reentrant checkpoint, and also outside it"),
    "second_forward": ("value_head.", "ran forward 2 times before one backward"),
    "outside_forward": ("value_head.weight", "Use it inside forward"),
    "second_backward": ("tied.bias", "from a second backward"),
    "trainer_twice": ("base_model.model.model.layers.1.self_attn.q_proj.lora_", "layers.1 (LlamaDecoderLayer), which"),
}


def lacking(report):
    return {rank: each["names"] for each in report["parameters"] for rank in each["ranks"]}


def test_the_parameters_are_named_with_the_remedy_that_fits(job):
    pytest.importorskip("torch")
    scenes = [each for each in (*UNUSED, *TWICE) if "trainer" not in each or importlib.util.find_spec("peft")]
    job.start("python", SCENES, *scenes)
    for scene in scenes:
        until_written(job, scene)
        report = json.loads((job.folder / f"{scene}.json").read_text())
        names, said = (UNUSED | TWICE)[scene]
        assert report["cause"] == ("unused-parameters" if scene in UNUSED else "marked-ready-twice"), scene
        if scene in TWICE:
            assert lacking(report)[report["first_rank"]][0].startswith(names)
        elif "is not known" in report["text"]:  # Under load, a rank may be too far behind.
            assert lacking(report).items() < names.items() or lacking(report) == names
            continue
        else:
            assert lacking(report) == names, scene
            assert ("on any rank" in report["text"]) == (names.get(0) == names[1])
        assert said in report["text"], report["text"]
    job.wait()
    assert "Could not look into" not in job.errors


def until_written(job, scene):
    until(lambda: (job.folder / f"{scene}.json").exists() or job.process.poll() is not None, scene)


@pytest.mark.parametrize(
    "backend", [each for each in chosen() if each.name in ("gloo", "2.13", "cuda")], ids=lambda each: each.name
)
def test_ranks_that_hang_before_ddp_can_raise(tmp_path, backend):
    pytest.importorskip("torch")
    job = Watched(tmp_path, backend)
    try:
        scene = "before_logging" if backend.is_nccl else "before_a_barrier"
        assert job.run("python", SCENES, scene, options=("--hang-after", "1", "--on-hang", "exit")) == 3
    finally:
        job.close()
    report = job.report
    assert (report["verdict"], report["cause"], report["suspects"]) == ("deadlock", "unused-parameters", [1])
    assert lacking(report) == {1: HEAD}


def test_verify_gives_the_same_cause_for_the_replicas_that_part_before_the_error(job):
    pytest.importorskip("torch")
    job.run("python", SCENES, "steps_all_the_same", options=("--verify",))
    assert "replicas-diverged at step 1" in job.errors
    assert "DDP still waited for those of parameters that the loss does not depend on" in job.errors


HEAD_UNUSED = Unused(tuple(HEAD), 2, Wrapping(group="0"))
UNFINISHED = Raised("RuntimeError", "Expected to have finished reduction in the prior iteration", unused=HEAD_UNUSED)


def having_started(snapshot, count, members=()):
    return replace(snapshot, look=replace(snapshot.look, groups={"0": Group(members, {"host": count})}))


def failed(rank, members=()):
    return having_started(replace(ended(rank, raised=UNFINISHED), unused=HEAD_UNUSED), 7, members)


def test_a_rank_that_is_behind_is_called_unknown():
    text = explain_failure(evidence(failed(0), having_started(works(1), 7))).text
    assert "got no gradient on rank 0," in text
    assert "Whether it is so on rank 1 too is not known." in text
    assert "some ranks only" not in text


def test_a_rank_that_has_died_of_a_follow_on_error_had_the_gradients():
    lost = Raised("RuntimeError", "gloo: Connection closed by peer", stack=(Frame("train.py", 1, "main"),))
    report = explain_failure(evidence(having_started(ended(0, raised=lost), 8), failed(1)))
    assert "on some ranks only: rank 0 had the gradients" in report.text
    assert report.suspects == [1]


def test_ranks_that_train_another_model_are_left_out():
    text = explain_failure(evidence(failed(0, (0, 1)), failed(1, (0, 1)), having_started(works(2), 99))).text
    assert "got no gradient on any rank" in text


def test_gloo_aborts_a_rank_whose_next_collective_meets_its_peers_gradients():
    aborted = having_started(replace(ended(1, exit_code=-signal.SIGABRT), unused=HEAD_UNUSED), 7)
    report = explain_failure(evidence(having_started(works(0, activity="backward"), 7), aborted))
    assert (report.cause, report.suspects) == ("unused-parameters", [1])
    assert explain_failure(evidence(having_started(works(0), 7), aborted)).cause == "size-mismatch"


def test_on_a_gpu_the_peer_waits_after_its_backward():
    logging = op("all_reduce", shape=(1,), dtype="float32", stack=(Frame("train.py", 9, "main"),))
    bucket = op("all_reduce", shape=(20,), dtype="float32")
    short = replace(queued(1, logging), unused=HEAD_UNUSED)
    assert explain_hang(evidence(queued(0, bucket), short), 60).cause == "unused-parameters"
    assert explain_hang(evidence(queued(0, replace(bucket, stack=logging.stack)), short), 60).cause == "size-mismatch"


@pytest.mark.parametrize(
    ("peer", "first"), [(failed(1), "unused-parameters"), (having_started(works(1), 8), "uneven-gradients")]
)
def test_the_finding_that_fits_is_cited_first(peer, first):
    place = {"filename": "train.py", "location": {"row": 1}, "severity": "warning", "message": "..."}
    findings = [
        {"rule": rule, **place} for rule in ("reentrant-checkpointing", "uneven-gradients", "unused-parameters")
    ]
    report = with_fitting_findings(explain_failure(evidence(failed(0), peer)), findings, lambda *_: "")
    assert f"Likely cause: train.py:1 {first}" in report.text
    assert "reentrant" not in report.text
