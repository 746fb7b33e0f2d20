"""For each rule, what its page's example does on two ranks, before and after it is mended."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from tests.ranks.job import Rank

FAULT_NEEDS_A_GPU = {
    "hard-coded-device": "it takes two GPUs for the ranks to pick the wrong one",
    "global-rank-as-device": "it takes a second node with GPUs for a global rank to be no device index",
    "load-without-map-location": "only a tensor that was saved from a GPU is loaded onto one",
}
NEEDS_NCCL = {
    "missing-set-device": "only CUDA has a current device",
    "cpu-tensor-in-nccl": "gloo takes tensors on the CPU",
}
FIX_NEEDS_A_GPU = {
    "device-ids-not-list": "DistributedDataParallel takes no device index for a model on the CPU",
    "device-map-auto": "the mended device map names a GPU",
}

WEIGHTS = "torch.nn.utils.parameters_to_vector(model.parameters()).tolist()"
ROWS_READ = "[row.item() for batch in loader for row in batch]"
ONE_BIG_STEP = """
def distance_from_one_big_step(max_norm):
    torch.manual_seed(0)
    alone = torch.nn.Linear(4, 1)
    alone(loader.dataset).square().mean().backward()
    torch.nn.utils.clip_grad_norm_(alone.parameters(), max_norm)
    torch.optim.SGD(alone.parameters(), lr=0.1).step()
    return max((ours - its).abs().max().item() for ours, its in zip(model.parameters(), alone.parameters()))
"""
SAVE_A_BASE_MODEL = """
from accelerate import Accelerator
from transformers import GPT2Config, GPT2LMHeadModel

state = Accelerator()
GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=8, n_embd=32, n_layer=4, n_head=2)).save_pretrained("base-model")
state.wait_for_everyone()
"""


def ends_well(ranks):
    return all(rank.state == "ok" for rank in ranks)


def raises(pattern, on=all):
    return lambda ranks: on(re.search(pattern, rank.error, re.DOTALL) for rank in ranks)


def hangs(*waits):
    """Takes, in any order of the ranks, the collective that each waits in and a piece of its line."""
    return lambda ranks: all(
        any(rank.state == "hung" and rank.waits_in == collective and code in rank.line for rank in ranks)
        for collective, code in waits
    )


def prints(*texts):
    return lambda ranks: ends_well(ranks) and all(any(text in rank.output for rank in ranks) for text in texts)


def probes(holds):
    return lambda ranks: ends_well(ranks) and holds(*(rank.probe for rank in ranks))


def does(effect, *, on):
    return lambda ranks: ends_well(ranks) and [at for at, rank in enumerate(ranks) if effect in rank.effects] == on


def epochs_per_rank(count):
    return lambda ranks: ends_well(ranks) and all(len(set(re.findall(r"\[[\d, ]+]", r.output))) == count for r in ranks)


def split_over_cpu_and_disk(script):
    """A small memory limit makes `auto` split the model, as a second GPU would."""
    limit = 'device_map="auto", max_memory={"cpu": "120KB"}, offload_folder=f"offload-{state.process_index}"'
    return SAVE_A_BASE_MODEL + script.replace('device_map="auto"', limit)


differ = probes(lambda first, second: first != second)
agree = probes(lambda first, second: first == second)
off_course = probes(lambda *distances: min(distances) > 1e-4)
on_course = probes(lambda *distances: max(distances) < 1e-6)


@dataclass(frozen=True)
class Proof:
    fault: Callable[[list[Rank]], bool]
    mended: Callable[[list[Rank]], bool] = ends_well
    probe: str = "None"
    launcher: str = "torchrun"
    staged: Callable[[str], str] = str
    """Adds what the script or the probe needs around it."""


PROOFS = {
    "wrapped-attribute": Proof(
        raises("AttributeError: 'DistributedDataParallel' .* 'save_pretrained'"),
        does(("write", "tiny-gpt2/config.json"), on=[0]),
    ),
    "wrapped-state-dict": Proof(raises('Unexpected key.*"module.weight"')),
    "module-on-unwrapped": Proof(
        raises("AttributeError: 'Linear' .* 'module'"), prints("inputs: 4"), launcher="python"
    ),
    "unwrapped-training": Proof(differ, agree, WEIGHTS),
    "wrapped-model-in-trainer": Proof(raises("ValueError: The batch received was empty"), agree, WEIGHTS),
    "device-ids-not-list": Proof(raises("TypeError: object of type 'int' has no len")),
    "load-into-wrapper": Proof(
        probes(lambda *loaded: not any(loaded)),
        probes(lambda *loaded: all(loaded)),
        "torch.equal(model.module.weight, torch.load('pretrained.pt')['weight'])",
    ),
    "sharded-state-dict": Proof(
        probes(lambda *shapes: shapes == ([2, 4], [2, 4])),
        probes(lambda *shapes: shapes == ([4, 4], [4, 4])),
        "list(getattr(weight := weights['weight'], '_local_tensor', weight).shape)",
    ),
    "optimizer-before-sharding": Proof(
        probes(lambda *falls: not any(falls)), probes(lambda *falls: all(falls)), "losses[1] < losses[0]"
    ),
    "unused-parameters": Proof(raises("Expected to have finished reduction"), agree, WEIGHTS),
    "uneven-gradients": Proof(hangs(("all_reduce", "backward"), ("barrier", "dist.barrier")), agree, WEIGHTS),
    "reentrant-checkpointing": Proof(raises("marked as ready twice")),
    "gather-drops-gradient": Proof(
        raises("does not require grad"), probes(lambda *sizes: min(sizes) > 0), "model.module.weight.grad.norm().item()"
    ),
    "rank-local-path": Proof(differ, agree, "folder"),
    "sharded-twice": Proof(
        probes(lambda first, second: len(first + second) == 4),
        probes(lambda first, second: sorted(first + second) == list(range(8))),
        ROWS_READ,
    ),
    "unreduced-metric": Proof(differ, agree, "error"),
    "same-seed-on-every-rank": Proof(agree, differ, "noise.tolist()"),
    "write-on-every-rank": Proof(raises("FileExistsError", on=any), does(("write", "run/settings.json"), on=[0])),
    "upload-on-every-rank": Proof(
        does(("upload", "byte-tokenizer"), on=[0, 1]), does(("upload", "byte-tokenizer"), on=[0])
    ),
    "tracker-on-every-rank": Proof(does(("run", "demo"), on=[0, 1]), does(("log", "demo"), on=[0])),
    "collator-holds-model": Proof(raises("local object.*make_inputs_require_grads"), agree, WEIGHTS),
    "unpicklable-worker-callable": Proof(
        raises("local object.*<lambda>"), prints("[0.0, 0.5, 1.0, 1.5]", "[2.0, 2.5, 3.0, 3.5]")
    ),
    "dataloader-as-dataset": Proof(raises("TypeError: 'DataLoader' object is not subscriptable"), agree, WEIGHTS),
    "missing-set-epoch": Proof(epochs_per_rank(1), epochs_per_rank(2)),
    "missing-distributed-sampler": Proof(
        agree, probes(lambda first, second: sorted(first + second) == list(range(8))), ROWS_READ
    ),
    "sampler-with-shuffle": Proof(raises("ValueError: .* mutually exclusive with shuffle"), epochs_per_rank(2)),
    "sampler-dataset-mismatch": Proof(raises("IndexError"), prints("[32, 34, 36, 38]", "[33, 35, 37, 39]")),
    "unseeded-split": Proof(differ, agree, "sorted(test_set.indices)"),
    "gather-duplicates-samples": Proof(prints("24 predictions"), prints("21 predictions")),
    "rank-guarded-collective": Proof(
        hangs(("all_gather", "accelerator.gather"), ("barrier", "wait_for_everyone")), prints("losses:")
    ),
    "rank-guarded-save": Proof(
        hangs(("all_gather", "get_model_state_dict"), ("barrier", "dist.barrier")),
        probes(lambda *shapes: shapes == ([4, 4], [4, 4])),
        "list(torch.load('weights.pt')['weight'].shape)",
    ),
    "rank-guarded-forward": Proof(hangs(("broadcast", "model("), ("barrier", "dist.barrier")), prints("mean score:")),
    "collective-in-main-first": Proof(
        hangs(("all_reduce", "accelerator.reduce"), ("barrier", "main_process_first")), prints("tokens: 200")
    ),
    "collective-order-mismatch": Proof(
        hangs(("broadcast", "dist.broadcast"), ("all_reduce", "dist.all_reduce")), prints("0.5 200")
    ),
    "collective-shape-mismatch": Proof(
        lambda ranks: ranks[0].error == "SIGABRT" and "doesn't match expected size" in ranks[0].output,
        prints("torch.Size([8, 8])"),
    ),
    "collective-outside-group": Proof(raises("ValueError: Default process group has not been"), prints("samples: 200")),
    "rank-local-branch": Proof(hangs(("all_reduce", "backward"), ("barrier", "wait_for_everyone")), agree, WEIGHTS),
    "uneven-inputs": Proof(hangs(("all_reduce", "backward"), ("barrier", "dist.barrier")), agree, WEIGHTS),
    # Mended, the job still fails: but at its cause, where the launcher ends the other rank.
    "swallowed-exception": Proof(
        hangs(("all_reduce", "backward"), ("barrier", "wait_for_everyone")), raises("cannot be multiplied", on=any)
    ),
    "missing-barrier": Proof(raises("FileNotFoundError", on=any), agree, "vocabulary"),
    "rank-only-state": Proof(raises("NameError: name 'run_name'", on=any), agree, "run_name"),
    "prepare-result-dropped": Proof(differ, agree, WEIGHTS),
    "prepare-order-mismatch": Proof(raises("TypeError: 'AcceleratedOptimizer' object is not iterable"), agree, WEIGHTS),
    "trainer-in-prepare": Proof(
        probes(lambda *prepared_nothing: all(prepared_nothing)),
        probe="type(trainer) is Trainer and not accelerator._models and not accelerator._dataloaders",
    ),
    "plain-backward": Proof(off_course, on_course, "distance_from_one_big_step(1e9)", staged=ONE_BIG_STEP.__add__),
    "scheduler-length-mismatch": Proof(
        probes(lambda *rates: all(math.isclose(rate, 0.05) for rate in rates)),
        probes(lambda *rates: rates == (0, 0)),
        "scheduler.get_last_lr()[0]",
    ),
    "clip-during-accumulation": Proof(
        off_course, on_course, "distance_from_one_big_step(0.1)", staged=ONE_BIG_STEP.__add__
    ),
    "device-map-auto": Proof(raises("ValueError: You can't train .* distributed mode"), staged=split_over_cpu_and_disk),
    "spawn-args-not-tuple": Proof(
        raises(r"TypeError: .* after \* must be an iterable"),
        prints("rank 0 of 2", "rank 1 of 2"),
        launcher="python",
    ),
    "spawn-signature-mismatch": Proof(
        raises("TypeError: train.. takes 1 positional argument but 2"), prints("for 3 epochs"), launcher="python"
    ),
    "spawn-without-main-guard": Proof(
        lambda ranks: "ProcessExitedException" in ranks[0].error and "bootstrapping phase" in ranks[0].output,
        prints("rank 0 of 2", "rank 1 of 2"),
        launcher="python",
    ),
    "init-before-notebook-launcher": Proof(
        raises("ValueError: .* only be initialized inside your training function"),
        prints("rank 0 of 2", "rank 1 of 2"),
        launcher="python",
    ),
}
