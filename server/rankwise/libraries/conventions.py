"""What names usually mean, for values whose origin cannot be seen: star imports, pasted code, unknown callers."""

import re

from rankwise.libraries import types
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
# An unbound class name is looked up in these packages.
CLASS_PACKAGES = ("accelerate", "transformers", "torch", "trl", "peft")

# Unambiguous as a parameter, an attribute or a function. Plain `rank` is not here: it is often a LoRA rank.
MEANINGS = {
    **dict.fromkeys(("global_rank", "world_rank", "process_index"), Meaning.RANK),
    **dict.fromkeys(("local_rank", "local_process_index"), Meaning.LOCAL_RANK),
    **dict.fromkeys(("world_size", "num_processes"), Meaning.WORLD_SIZE),
    **dict.fromkeys(("is_main_process", "is_world_process_zero", "is_global_zero"), Meaning.IS_MAIN),
    **dict.fromkeys(("is_local_main_process", "is_local_process_zero"), Meaning.IS_LOCAL_MAIN),
    **dict.fromkeys(("distributed", "is_distributed", "ddp", "use_ddp", "use_distributed"), Meaning.IS_DISTRIBUTED),
}
TYPES = {
    "tokenizer": types.TOKENIZER,
    "accelerator": types.ACCELERATOR,
    "fabric": types.FABRIC,
    "training_args": types.TRAINING_ARGUMENTS,
}

# What an argument of `prepare` is, when only its name tells. The first that matches counts.
PREPARED = (
    (re.compile(r"sched|(^|_)lr$", re.I), types.SCHEDULER),
    (re.compile(r"optim|(^|_)opt(_|\d|$)|adam|sgd", re.I), types.OPTIMIZER),
    (re.compile(r"loader|(^|_)dls?(_|$)", re.I), types.LOADER),
    (re.compile(r"trainer", re.I), types.TRAINER),
    (
        re.compile(
            r"(model|net|network|encoder|decoder|transformer|policy|vae|generator|discriminator)(_?\w{0,3})$", re.I
        ),
        types.MODULE,
    ),
)
# Only a model has these, so asking for one shows that a prepared object is a model.
MODEL_ATTRIBUTES = frozenset({"generate", "save_pretrained", "push_to_hub", "config", "get_input_embeddings", "module"})

# A value with such a name may differ between ranks in a way that cannot be followed.
RANK_LIKE = re.compile(
    r"rank|master|(^|_)main(_|$)|primary|chief|leader|is_root|is_head|is_first|is_lead|process_(zero|index|id)|proc_?id"
    r"|ordinal|node_id|gpu_id|device_id|^gpu$|^pid$|should_(save|log|write)|coordinator|is_writer|is_logg|is_zero",
    re.I,
)
# A function with such a name that cannot be followed may be a collective, start the group, or seed.
COLLECTIVE_LIKE = re.compile(
    r"barrier|gather|reduce|broadcast|bcast|sync|wait_for|rendezvous|scatter|zero_first|average", re.I
)
START_LIKE = re.compile(r"init|setup|launch", re.I)
SEED_LIKE = re.compile(r"seed|determin|reproduc", re.I)
UNWRAP_LIKE = re.compile(r"unwrap|de_?parallel|extract_model", re.I)
# A test with such a name may be how the program tells its strategies apart, or one process from several.
STRATEGY_LIKE = re.compile(
    r"fsdp|deepspeed|zero_?(\d|stage)|distributed_type|megatron|shard|(^|_)(ds|tpu|xla)(_|$)", re.I
)
PARALLEL_LIKE = re.compile(r"dist|ddp|parallel|gpu|world|multi|device_count|devices|(^|_)dp(_|$)|launcher", re.I)

# Code with none of these words in its names has nothing to do with ranks, unless it calls code that has.
RELEVANT = re.compile(
    r"(?<!lora_)(?<!low_)rank(?!ing|er)|RANK"
    r"|[aA]ccelerator|^dist$|^D[DS]P$|FSDP$|DataParallel|[a-z]Loader|Trainer$|TrainerCallback|^spawn$|_launcher"
    r"|barrier|all_gather|all_reduce|broadcast|is_main|main_process|master|primary|process_zero|global_zero|PartialState"
    r"|[fF]abric$|^deepspeed$|process_group|fully_shard|process_index|wait_for|synchronize$"
)
# In a distributed program, code with one of these may do on every rank what should be done on one.
EFFECTS = re.compile(
    r"save|^open$|write|^load$|mkdir|makedirs|remove|rmtree|unlink|rename|^copy|push_to_hub|upload|wandb|mlflow|Writer"
    r"|to_csv|split$|cuda|seed|gather|reduce|backward|set_epoch|Sampler"
)
# In a function with one of these, a parameter called `rank` is the process's rank.
USES_GROUP = re.compile(r"\bdist\.|torch\.distributed|init_process_group|world_size|\bDDP\b|DistributedDataParallel")
WORLD_LIKE = re.compile(r"gpu|world|proc|device|node|replica|total_batch|global_batch", re.I)
# Functions whose result keeps the callables given to them, as classes are taken to.
KEEP_CALLABLES = frozenset({"map_dict", "map_tuple", "compose"})
# Methods of a dataset that give a dataset with the same rows, and those that give one with other rows.
SAME_ROWS = frozenset({"map", "with_format", "shuffle", "remove_columns", "rename_column", "cast_column"})
DATASET_METHODS = SAME_ROWS | {"filter", "select"}
# A dataset class with one of these words may give each rank its own samples.
OWN_SAMPLING = re.compile(r"rank|random|randint|__iter__|shard", re.I)
# Cutting to a length, as in `predictions[: len(dataset)]`.
TRIMS = re.compile(r"\[\s*:\s*[^\],\s:-]|concat\w*\(.*len\(")
# A script that has one of these is also run sharded; and one whose file is named so, only sharded.
SHARDING_CODE = re.compile(
    r"(fsdp|deepspeed)_?plugin|ParallelPlugin|import deepspeed|\.DEEPSPEED|args\.(fsdp|deepspeed)", re.I
)
SHARDING = re.compile(r"fsdp|deepspeed|zero_?3", re.I)
SPREADING_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")
HELD_OUT = re.compile(r"(^|_)(e?val|test|dev(_|$))", re.I)
# A training loop with one of these computes the loss itself, and may not give the model its labels.
OWN_LOSS = re.compile(r"""decoder_input_ids|pop\(["']labels|del \w+\[["']labels|cross_entropy|CrossEntropyLoss""")
