"""DeepSpeed, Lightning with Fabric, Ray, and the libraries for metrics."""

from rankwise.libraries import types
from rankwise.libraries.vocabulary import OWN_BATCH, Call, Library, Meaning, Role, Strategies, Trait

_E = types.ENGINE
_F = types.FABRIC
_TRAINER = types.LIGHTNING_TRAINER
_MODULE = types.LIGHTNING_MODULE
_CALLBACK = "lightning.Callback"
_DATA = "lightning.LightningDataModule"
_METRIC = "torchmetrics.Metric"
_EVALUATION = "evaluate.EvaluationModule"
_STRATEGY = "lightning.pytorch.strategies.Strategy"

_EVENTS = [
    f"{stage}_{moment}"
    for stage in ("train", "validation", "test", "predict")
    for moment in ("start", "end", "epoch_start", "epoch_end", "batch_start", "batch_end")
] + ["fit_start", "fit_end", "save_checkpoint", "load_checkpoint", "before_optimizer_step", "after_backward"]


def _batch_of(event: str) -> tuple[str, ...]:
    """A hook for the end of a batch gets the step's outputs first."""
    return (OWN_BATCH,) if event.endswith("batch_start") else ("", OWN_BATCH) if event.endswith("batch_end") else ()


DEEPSPEED = Library(
    packages=("deepspeed",),
    calls={
        "deepspeed.init_distributed": Call(role=Role.START),
        "deepspeed.initialize": Call("args model", Role.WRAP, _E, Trait.FORWARDS_ATTRIBUTES, collective="initialize"),
        f"{_E}.backward": Call("loss", Role.BACKWARD, collective="backward"),
        f"{_E}.step": Call(collective="step"),
        f"{_E}.save_checkpoint": Call(collective="save_checkpoint", if_sharded=True, traits=Trait.SHARDED),
        f"{_E}.load_checkpoint": Call(collective="load_checkpoint", if_sharded=True, traits=Trait.SHARDED),
        f"{_E}.save_16bit_model": Call(collective="state_dict", if_sharded=True),
        **{
            f"deepspeed.utils.safe_get_full_{name}": Call(
                collective="all_gather", if_sharded=True, strategies=Strategies.ZERO_3
            )
            for name in ("fp32_param", "grad", "optimizer_state")
        },
        "deepspeed.zero.GatheredParameters": Call(
            collective="GatheredParameters", if_sharded=True, traits=Trait.SHARDED
        ),
    },
    attributes={
        f"{_E}.global_rank": Meaning.RANK,
        f"{_E}.local_rank": Meaning.LOCAL_RANK,
        f"{_E}.world_size": Meaning.WORLD_SIZE,
    },
    bases={_E: types.MODULE},
    aliases={
        "deepspeed.comm.init_distributed": "deepspeed.init_distributed",
        "deepspeed.comm.get_local_rank": "torch.distributed.get_node_local_rank",
        "deepspeed.comm": "torch.distributed",
    },
)

LIGHTNING = Library(
    packages=("lightning", "pytorch_lightning", "lightning_fabric", "lightning_utilities"),
    calls={
        _F: Call(role=Role.ACCELERATOR, makes=_F),
        f"{_F}.setup": Call("module", Role.PREPARE, traits=Trait.FORWARDS_ATTRIBUTES),
        f"{_F}.setup_module": Call("module", Role.PREPARE, types.MODULE, Trait.FORWARDS_ATTRIBUTES),
        f"{_F}.setup_dataloaders": Call(role=Role.PREPARE, traits=Trait.FORWARDS_ATTRIBUTES),
        f"{_F}.backward": Call("tensor", Role.BACKWARD, collective="backward"),
        f"{_F}.no_backward_sync": Call(role=Role.REGION, traits=Trait.NO_SYNC),
        f"{_F}.rank_zero_first": Call(role=Role.REGION, traits=Trait.MAIN_FIRST, collective="barrier"),
        f"{_F}.launch": Call("function", Role.INVOKE),
        f"{_F}.save": Call(collective="barrier"),
        f"{_F}.load": Call(collective="barrier"),
        f"{_F}.all_reduce": Call("data group", collective="all_reduce", syncs="return"),
        f"{_F}.seed_everything": Call("seed", Role.SEED, generators="torch numpy random"),
        **{f"{owner}.barrier": Call(collective="barrier") for owner in (_F, _STRATEGY)},
        **{f"{owner}.broadcast": Call("obj", collective="broadcast", syncs="return") for owner in (_F, _STRATEGY)},
        **{
            f"{owner}.all_gather": Call("data group", collective="all_gather", syncs="return")
            for owner in (_F, _MODULE)
        },
        f"{_STRATEGY}.all_gather": Call("tensor group", collective="all_gather", syncs="return"),
        f"{_STRATEGY}.reduce": Call("tensor group", collective="all_reduce", syncs="return"),
        f"{_STRATEGY}.reduce_boolean_decision": Call("decision", collective="all_reduce", syncs="return"),
        _TRAINER: Call(role=Role.FITTER, makes=_TRAINER),
        f"{_TRAINER}.fit": Call("model train_dataloaders", Role.FIT, collective="fit", syncs="return"),
        **{f"{_TRAINER}.{name}": Call(collective=name, syncs="return") for name in ("validate", "test", "predict")},
        f"{_TRAINER}.save_checkpoint": Call(collective="barrier"),
        f"{_MODULE}.log": Call(collective="all_reduce"),
        f"{_MODULE}.log_dict": Call(collective="all_reduce"),
        "lightning.seed_everything": Call("seed", Role.SEED, generators="torch numpy random"),
        "lightning.pytorch.utilities.rank_zero_only": Call("fn", Role.ONLY_ON, gives=Meaning.IS_MAIN),
    },
    attributes={
        **{f"{owner}.is_global_zero": Meaning.IS_MAIN for owner in (_F, _TRAINER, _STRATEGY)},
        **{f"{owner}.global_rank": Meaning.RANK for owner in (_F, _TRAINER, _MODULE)},
        **{f"{owner}.local_rank": Meaning.LOCAL_RANK for owner in (_F, _TRAINER, _MODULE)},
        **{f"{owner}.world_size": Meaning.WORLD_SIZE for owner in (_F, _TRAINER)},
        "lightning.pytorch.utilities.rank_zero_only.rank": Meaning.RANK,
        f"{_F}.device": Meaning.OWN_DEVICE,
        **{f"{owner}.trainer": _TRAINER for owner in (_MODULE, _DATA)},
        f"{_TRAINER}.strategy": _STRATEGY,
    },
    bases={_MODULE: types.MODULE},
    aliases={"pytorch_lightning": "lightning", "lightning_fabric": "lightning", "lightning_utilities": "lightning"},
    overrides={
        **{f"{_MODULE}.{stage}_step": (OWN_BATCH,) for stage in ("training", "validation", "test", "predict")},
        **{f"{_MODULE}.on_{event}": _batch_of(event) for event in _EVENTS},
        **{f"{_CALLBACK}.on_{event}": (_TRAINER, _MODULE, *_batch_of(event)) for event in _EVENTS},
        **{f"{owner}.{name}": () for owner in (_MODULE, _DATA) for name in ("setup", "train_dataloader")},
    },
)

OTHERS = Library(
    packages=("ray", "torchmetrics"),
    calls={
        # Each actor and task sees only the GPUs that Ray has given it.
        "ray.remote": Call(role=Role.PICKS_DEVICES),
        f"{_METRIC}.compute": Call(collective="all_gather", syncs="return"),
        "evaluate.load": Call(makes=_EVALUATION),
        f"{_EVALUATION}.compute": Call(collective="compute"),
    },
    patterns={r"torchmetrics\.(\w+\.)*[A-Z]\w+": Call(makes=_METRIC)},
)

# With this argument, a call that would be a collective concerns one rank only.
ON_ONE_RANK = {f"{_MODULE}.log": "rank_zero_only", f"{_MODULE}.log_dict": "rank_zero_only"}
# A method is a collective only if its object was made with this argument (`True`), or without it (`False`).
MADE_WITH = {f"{_METRIC}.compute": ("sync_on_compute", False), f"{_EVALUATION}.compute": ("num_process", True)}
SWITCHES = {f"{_MODULE}.log": ("sync_dist", True), f"{_MODULE}.log_dict": ("sync_dist", True)}
# What DeepSpeed's engine or a sharded model has. Code that uses one under some test is written for those.
OF_OTHER_WRAPPERS = frozenset(
    {"backward", "step", "save_checkpoint", "load_checkpoint", "save_16bit_model", "optimizer", "get_global_grad_norm"}
    | {"clip_grad_norm_", "set_requires_gradient_sync", "set_is_last_backward", "set_reshard_after_backward", "unshard"}
)
