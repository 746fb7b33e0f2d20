"""Logs that end soon after an error, which the job may or may not have survived."""

import json

import pytest

from tests.explain.made_up import LOST, cancelled, steps, torchrun, traceback
from tests.explain.test_logs import OOM, caught, deepspeed, labelled

CAUGHT, AT_THE_TOP = caught(OOM, "evaluate"), traceback(OOM)
LOGGED = "ERROR:train:Evaluation failed\n"
FINISHED = "Training finished\n"
IN_TURNS = "".join(line * 2 for line in CAUGHT.splitlines(keepends=True))
"""Two ranks print it at once."""

SURVIVED = {
    "the end of training": LOGGED + CAUGHT + FINISHED,
    "one more step": CAUGHT + steps(1),
    "a metric": CAUGHT + "val_loss=0.31\n",
    "a farewell": CAUGHT + "Training finished. Exiting.\n",
    "a saved model": CAUGHT + "Saved model to out/\n",
    "retries": (CAUGHT + "Retrying with a smaller batch\n") * 2,
    "errors in a row": caught("OSError: busy", "upload") + CAUGHT + FINISHED,
    "a warning": "WARNING:train:Could not evaluate\n" + CAUGHT,
    "a record that names the cause": "ERROR:train:CUDA out of memory\n" + CAUGHT + "Saved model to out/\n",
    "a record at the top level": LOGGED + AT_THE_TOP + FINISHED,
    "a bare line": f"{OOM}\n{FINISHED}",
    "an exit code of 0": AT_THE_TOP + "exit code: 0\n",
    "torchrun's word": labelled("[default1]:", CAUGHT) + "I0301 api.py:9] worker group successfully finished.\n",
    "the prefix of --tee": labelled("[rank0]:", CAUGHT + "Saved model to out/\n"),
    "another rank's steps": labelled("1: ", CAUGHT) + labelled("0: ", steps(3)),
    "two ranks at once": IN_TURNS + FINISHED,
}
UNSETTLED = {
    "nothing after it": LOGGED + CAUGHT,
    "a known rank": labelled("1: ", CAUGHT),
    "a bare line": f"{OOM}\n",
    "a batch script's last words": CAUGHT + "Job finished at 03:14\n",
    "a batch script's own exit code": AT_THE_TOP + "State: COMPLETED (exit code 0)\n",
    "a farewell": CAUGHT + "Exiting.\n" + FINISHED,
    "cleaning up": CAUGHT + "Cleanup done\n",
    "a last checkpoint": CAUGHT + "Saving an emergency checkpoint\nSaved to out/\n",
    "a record that gives up": "CRITICAL:train:Training failed\n" + CAUGHT + FINISHED,
    "the last retry": CAUGHT + "Retrying\n" + CAUGHT + "Giving up\n",
    "a progress bar's last line": CAUGHT + "Epoch 1:  41%|####  | 41/100 [00:41<00:59,  1.00it/s]\n",
    "words that a shell script may echo": AT_THE_TOP + FINISHED,
}
FAILED = {
    "torchrun's summary": CAUGHT + FINISHED + torchrun({0: 1}),
    "DeepSpeed's exit code": CAUGHT + FINISHED + deepspeed(1),
    "a script's exit code": CAUGHT + FINISHED + "exit code: 1\nexit code: 0\n",
    "Hydra": CAUGHT + "\nSet the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\n",
    "torch's prefix": labelled("[rank1]: ", CAUGHT) + FINISHED,
    "a lost connection": CAUGHT + FINISHED + traceback(LOST, 1),
}


@pytest.mark.parametrize("name", SURVIVED)
def test_a_job_that_went_on_has_not_failed(explain, name):
    said = explain(steps(5) + SURVIVED[name])
    assert "No failure or hang is found" in said
    assert "seems to have gone on: torch.OutOfMemoryError" in said
    assert ("If that error did end the job" in said) == (name not in ("an exit code of 0", "torchrun's word"))


@pytest.mark.parametrize("name", UNSETTLED)
def test_a_log_that_cannot_settle_it_says_so_and_gives_the_cause(explain, name):
    report = explain(steps(5) + UNSETTLED[name])
    assert (report["cause"], report["confirmed"]) == ("out-of-memory", False)
    assert report["text"].startswith("Possible failure: ")
    assert "cannot settle whether this ended the job" in report["text"]


@pytest.mark.parametrize("name", FAILED)
def test_words_do_not_outweigh_a_sign_of_failure(explain, name):
    report = explain(steps(5) + FAILED[name])
    assert (report["cause"], "confirmed" in report) == ("out-of-memory", False)
    assert report["text"].startswith("Failure: ")


def test_python_s_last_words_are_a_failure_that_nothing_confirms(explain):
    report = explain("Retrying after an error\n" + AT_THE_TOP)
    assert (report["text"][:9], report["cause"], report["confirmed"]) == ("Failure: ", "out-of-memory", False)


def test_a_traceback_that_is_cut_off_keeps_its_cause(explain):
    assert explain(f"{OOM}\n{FINISHED}")["cause"] == "out-of-memory"
    assert explain(CAUGHT.partition("\n")[2] + FINISHED)["cause"] == "out-of-memory"


def test_what_ends_the_job_later_is_the_cause(explain):
    assert explain(LOGGED + AT_THE_TOP + steps(1) + cancelled())["cause"] == "time-limit"
    assert explain(LOGGED + AT_THE_TOP + steps(1) + traceback("KeyError: 'LOCAL_RANK'"))["cause"] == "no-launcher"


def test_another_file_settles_it(explain, tmp_path):
    assert explain(CAUGHT + FINISHED, traceback(LOST, 1))["cause"] == "out-of-memory"
    report = tmp_path / "report.json"
    report.write_text(json.dumps({"verdict": "ok", "cause": None, "ranks": [], "findings": [], "text": ""}))
    assert explain(CAUGHT, report)["verdict"] == "ok"
