"""What names usually mean. This is the last resort, for values whose origin cannot be seen.

Such values come from star imports, pasted code, installed packages and callers that are out of sight. A name is split
into its words, and only whole words count: `is_master` may be a rank test, and `remastered` or `main_metric` is not.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache

from rankwise.libraries import index, types
from rankwise.libraries.vocabulary import Meaning

IMPORTS = {
    **{
        name: name for name in ("torch", "os", "sys", "time", "shutil", "wandb", "mlflow", "transformers", "accelerate")
    },
    "dist": "torch.distributed",
    "mp": "torch.multiprocessing",
    "nn": "torch.nn",
    "F": "torch.nn.functional",
    "np": "numpy",
    "optim": "torch.optim",
    "tqdm": "tqdm.tqdm",
    "Path": types.PATH,
    "DDP": types.DDP,
    "FSDP": types.FSDP,
    "partial": "functools.partial",
    "init_process_group": "torch.distributed.init_process_group",
    "destroy_process_group": "torch.distributed.destroy_process_group",
    "random_split": "torch.utils.data.random_split",
    "notebook_launcher": "accelerate.notebook_launcher",
    "get_peft_model": "peft.get_peft_model",
    "prepare_model_for_kbit_training": "peft.prepare_model_for_kbit_training",
    "set_seed": "transformers.set_seed",
}
_CLASS_PACKAGES = ("accelerate", "transformers", "torch", "trl", "peft")

MEANINGS = {
    **dict.fromkeys(("global_rank", "world_rank", "process_index"), Meaning.RANK),
    **dict.fromkeys(("local_rank", "local_process_index"), Meaning.LOCAL_RANK),
    **dict.fromkeys(("world_size", "num_processes"), Meaning.WORLD_SIZE),
    **dict.fromkeys(("is_main_process", "is_world_process_zero", "is_global_zero"), Meaning.IS_MAIN),
    **dict.fromkeys(("is_local_main_process", "is_local_process_zero"), Meaning.IS_LOCAL_MAIN),
    **dict.fromkeys(("distributed", "is_distributed", "ddp", "use_ddp", "use_distributed"), Meaning.IS_DISTRIBUTED),
}
"""Unambiguous as a parameter, an attribute or a function. Plain `rank` is not here: it is often a LoRA rank."""
TYPES = {
    "tokenizer": types.TOKENIZER,
    "accelerator": types.ACCELERATOR,
    "fabric": types.FABRIC,
    "training_args": types.TRAINING_ARGUMENTS,
}
FROM_LAUNCHER = frozenset({"local_rank", "rank", "node_rank", "global_rank", "machine_rank"})
"""The options that a launcher gives another value for each process or node."""
MODEL_ATTRIBUTES = frozenset({"generate", "save_pretrained", "push_to_hub", "config", "get_input_embeddings", "module"})
"""Only a model has these, so asking for one shows that a prepared object is a model."""
KEEP_CALLABLES = frozenset({"map_dict", "map_tuple", "compose"})
"""Functions whose result keeps the callables given to them, as classes are taken to."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")


@cache
def _words(name: str) -> str:
    """`is_rank0` and `isRank0` as `is rank 0`."""
    return " ".join(_WORD.findall(name)).lower()


def _test(pattern: str) -> Callable[[str], bool]:
    """Whether a name has words that fit a pattern."""
    compiled = re.compile(rf"\b(?:{pattern})\b")
    return cache(lambda name: not name.endswith("__") and compiled.search(_words(name)) is not None)


may_be_rank = _test(
    r"(?<!lora )(?<!low )(?<!max )(?<!min )(?<!mean )(?<!target )(?<!full )ranks?(?= 0| zero| id| idx| index| only|$)"
    r"|(is|on|only|if) (\w+ )?(main|master|primary|chief|leader|lead|root|head|coordinator|writer)"
    r"(?= (proc|node|work|only|dev)\w*|$)"
    r"|(main|master|primary|root|first|zero) (process|proc|worker|node|only)|^(master|primary|chief)$"
    r"|(process|proc) (zero|index|id)|^(ordinal|node id|gpu id|device id|gpu|pid|is zero|is first)$"
    r"|should (save|log|write)$"
)
may_be_for_main_only = _test(
    r"(writer|logger|tracker|wandb|tb|tensorboard|pbar|run|experiment)$|^(save|log|write|verbose)$"
)
"""Of a parameter: whether callers often pass it on rank 0 alone."""
may_communicate = _test(
    r"barrier|(all)?gather|(all)?reduce|broadcast|bcast|sync|synchroni[sz]e|wait for|rendezvous|scatter"
    r"|zero first|average"
)
is_surely_collective = _test(r"barrier|all ?gather|all ?reduce|wait for everyone")
may_start_group = _test(r"init|initiali[sz]e|setup|set up|launch")
may_set_up = _test(r"^(setup|set up)")
may_wrap = _test(r"^(init|initiali[sz]e|prepare|wrap|distribute|paralleli[sz]e) ?\w*")
may_seed = _test(r"seeds?|deterministic|determinism|reproducib\w+")
may_unwrap = _test(r"unwrap\w*|de ?parallel|extract model")
may_tell_strategy = _test(r"fsdp|deep ?speed|zero (\d|stage)|distributed type|megatron|tpu|xla")
may_tell_parallelism = _test(
    r"dist|distributed|ddp|dp|parallel|parallelism|n?gpus?|world|multi ?gpu|device count|devices|launcher"
)
may_be_world_size = _test(r"n?gpus?|world|n?procs?|processes|devices?|n?nodes?|replicas|(total|global) batch")
is_sharded_script = _test(r"fsdp|deep ?speed|zero 3")
is_held_out = _test(r"e?val|valid|validation|evaluation|test|dev")
is_training_set = _test(r"train\w*")
is_trainer = _test(r"trainer")
is_loader_class = _test(r"data loader$")
"""Such as that of PyG, MONAI or torchdata, which all extend torch's."""
is_loss = _test(r"loss|losses|entropy")
is_metric = _test(
    r"loss|losses|acc|accuracy|correct|top|scores?|metrics?|stats|results?|f 1|auc|auroc|bleu|rouge|wer|cer|ppl"
    r"|perplexity|bpb|err|error|mae|mse|rmse|psnr|ssim|m?iou|dice|map|precision|recall"
)
is_meter = _test(r"(meters?|top \d|losses)$")
is_factor = _test(r"weights?|scale|factor|coeff?|lambda|alpha|beta|size|steps")
is_mask = _test(r"mask\w*|valid|keep|pos|positive|idx|inds|indices")
is_optional_modality = _test(r"images?|imgs?|pixels?|audios?|videos?|speech")
shows = _test(r"^(print|log|info|add scalars?|report)")
is_question = _test(r"^(is|has)")

_PREPARED = (
    (_test(r"sched\w*|\w+scheduler|lr$"), types.SCHEDULER),
    (_test(r"optim\w*|opt|adamw?|sgd"), types.OPTIMIZER),
    (_test(r"\w*loaders?|dls?"), types.LOADER),
    (is_trainer, types.TRAINER),
    (
        _test(r"(\w*(model|net|network|encoder|decoder|transformer)|policy|vae|generator|discriminator)( \w{1,3})?$"),
        types.MODULE,
    ),
)


def type_by_name(name: str) -> str:
    """What an argument of `prepare` is, when only its name tells."""
    return next((type_name for fits, type_name in _PREPARED if fits(name)), "")


@cache
def usual_import(name: str) -> str | None:
    """The qualified name that a name stands for if nothing binds it."""
    if name[:1].isupper() and not name.isupper() and name not in IMPORTS:
        found = (f"{package}.{name}" for package in _CLASS_PACKAGES)
        return next((index.canonical(each) for each in found if index.function(each)), None)
    return IMPORTS.get(name)
