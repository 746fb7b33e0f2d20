"""Every rule's name, family and usual severity. Rule `a-b` of family `f` is `f/a_b.py`, and its page `f/a_b.md`."""

from dataclasses import dataclass

from rankwise.rules.finding import Severity


@dataclass(frozen=True)
class Rule:
    name: str
    family: str
    severity: Severity


_FAMILIES: dict[str, dict[str, Severity]] = {
    "wrappers": {
        "wrapped-attribute": "error",
        "wrapped-state-dict": "warning",
        "module-on-unwrapped": "warning",
        "unwrapped-training": "error",
        "wrapped-model-in-trainer": "error",
        "device-ids-not-list": "error",
        "load-into-wrapper": "warning",
        "sharded-state-dict": "warning",
        "optimizer-before-sharding": "error",
    },
    "gradients": {
        "unused-parameters": "warning",
        "uneven-gradients": "warning",
        "reentrant-checkpointing": "warning",
        "gather-drops-gradient": "warning",
    },
    "side_effects": {
        "write-on-every-rank": "warning",
        "upload-on-every-rank": "warning",
        "tracker-on-every-rank": "warning",
        "rank-local-path": "warning",
    },
    "data": {
        "collator-holds-model": "warning",
        "unpicklable-worker-callable": "warning",
        "dataloader-as-dataset": "error",
        "missing-set-epoch": "warning",
        "missing-distributed-sampler": "warning",
        "sampler-with-shuffle": "error",
        "sampler-dataset-mismatch": "error",
        "unseeded-split": "warning",
        "gather-duplicates-samples": "warning",
        "sharded-twice": "error",
        "unreduced-metric": "warning",
        "same-seed-on-every-rank": "hint",
    },
    "hangs": {
        "rank-guarded-collective": "error",
        "rank-guarded-save": "warning",
        "rank-guarded-forward": "warning",
        "collective-in-main-first": "error",
        "collective-order-mismatch": "error",
        "collective-shape-mismatch": "warning",
        "collective-outside-group": "error",
        "rank-local-branch": "warning",
        "uneven-inputs": "warning",
        "swallowed-exception": "warning",
        "missing-barrier": "warning",
        "rank-only-state": "warning",
    },
    "accelerate": {
        "prepare-result-dropped": "error",
        "prepare-order-mismatch": "error",
        "trainer-in-prepare": "hint",
        "plain-backward": "warning",
        "scheduler-length-mismatch": "warning",
        "clip-during-accumulation": "warning",
    },
    "devices": {
        "hard-coded-device": "warning",
        "global-rank-as-device": "warning",
        "load-without-map-location": "warning",
        "device-map-auto": "warning",
        "missing-set-device": "warning",
        "cpu-tensor-in-nccl": "error",
    },
    "launch": {
        "spawn-args-not-tuple": "error",
        "spawn-signature-mismatch": "error",
        "spawn-without-main-guard": "error",
        "init-before-notebook-launcher": "error",
    },
}

RULES = {name: Rule(name, family, severity) for family, rules in _FAMILIES.items() for name, severity in rules.items()}
