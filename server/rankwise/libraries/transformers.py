"""transformers, and TRL, whose trainers and their settings extend its own."""

from rankwise.libraries import types
from rankwise.libraries.vocabulary import OWN_BATCH, WRAPPED_MODEL, Call, Library, Meaning, Role, Strategies, Trait

_T = types.TRAINER
_ARGUMENTS = types.TRAINING_ARGUMENTS
_LOAD = "pretrained_model_name_or_path"
_MAKE = r"(\.from_pretrained|\.from_config)?"
_PADS_BOTH = Trait.PADS_INPUTS | Trait.PADS_LABELS
_TRAINER = Call("model args data_collator train_dataset eval_dataset", Role.TRAINER, _T)
_GUARDED = ("transformers", (5,))
_TRL = "trl.BaseTrainer"
_PARSER = "transformers.HfArgumentParser"
_SCHEDULE = "optimizer num_warmup_steps num_training_steps"
_TOKENWISE = "ForCausalLM|LMHeadModel|ForMaskedLM|ForTokenClassification|ForSeq2SeqLM|ForConditionalGeneration"

TRANSFORMERS = Library(
    packages=("transformers",),
    calls={
        _T: _TRAINER,
        "transformers.Seq2SeqTrainer": _TRAINER,
        f"{_T}.train": Call(collective="train", syncs="return"),
        f"{_T}.evaluate": Call("eval_dataset", Role.EVALUATE, collective="evaluate", syncs="return"),
        f"{_T}.predict": Call("test_dataset", Role.EVALUATE, collective="predict", syncs="return"),
        f"{_T}.save_model": Call(
            "output_dir", writes="output_dir", main_only=True, collective="state_dict", if_sharded=True
        ),
        f"{_T}.push_to_hub": Call(collective="state_dict", if_sharded=True),
        f"{_T}.save_state": Call(),
        f"{_T}.is_world_process_zero": Call(gives=Meaning.IS_MAIN),
        f"{_T}.is_local_process_zero": Call(gives=Meaning.IS_LOCAL_MAIN),
        _ARGUMENTS: Call("output_dir", makes=_ARGUMENTS),
        "transformers.Seq2SeqTrainingArguments": Call("output_dir", makes=_ARGUMENTS),
        f"{_ARGUMENTS}.main_process_first": Call(role=Role.REGION, traits=Trait.MAIN_FIRST, collective="barrier"),
        f"{types.PRETRAINED}.save_pretrained": Call(
            "save_directory",
            writes="save_directory",
            main_only_since=_GUARDED,
            collective="state_dict",
            if_sharded=True,
        ),
        f"{types.PRETRAINED}.push_to_hub": Call(
            "repo_id", writes="repo_id", action="upload", collective="state_dict", if_sharded=True
        ),
        f"{types.TOKENIZER}.save_pretrained": Call("save_directory", writes="save_directory"),
        f"{types.TOKENIZER}.pad": Call("encoded_inputs padding", traits=Trait.PADS_INPUTS),
        f"{types.TOKENIZER}.__call__": Call(traits=Trait.PADS_INPUTS),
        f"{types.CONFIG}.save_pretrained": Call("save_directory", writes="save_directory"),
        # Of an unknown object, which may be a model, and so may guard itself.
        "*.save_pretrained": Call(
            "save_directory",
            writes="save_directory",
            main_only_since=_GUARDED,
            collective="state_dict",
            if_sharded=True,
        ),
        "*.push_to_hub": Call("repo_id", writes="repo_id", action="upload"),
        "*.generate": Call(role=Role.GENERATE),
        **{
            f"*.{name}_checkpointing_enable": Call(f"{name}_checkpointing_kwargs", Role.CHECKPOINT, traits=Trait.HOOKS)
            for name in ("gradient", "activation")
        },
        "*.enable_input_require_grads": Call(role=Role.TRAIT, traits=Trait.HOOKS),
        "*.resize_token_embeddings": Call(role=Role.RESHAPE),
        "*.add_adapter": Call(role=Role.RESHAPE),
        "transformers.DataCollatorForSeq2Seq": Call(
            "tokenizer model padding", Role.COLLATOR, types.COLLATOR, _PADS_BOTH
        ),
        "transformers.DataCollatorForTokenClassification": Call(
            "tokenizer padding", Role.COLLATOR, types.COLLATOR, _PADS_BOTH
        ),
        "transformers.DataCollatorWithPadding": Call(
            "tokenizer padding", Role.COLLATOR, types.COLLATOR, Trait.PADS_INPUTS
        ),
        "transformers.DataCollatorForLanguageModeling": Call("tokenizer", Role.COLLATOR, types.COLLATOR),
        _PARSER: Call("dataclass_types", makes=_PARSER),
        **{
            f"{_PARSER}.parse_{name}": Call(role=Role.PARSE_DATACLASSES)
            for name in ("args_into_dataclasses", "json_file", "yaml_file", "dict")
        },
        "transformers.integrations.is_deepspeed_zero3_enabled": Call(gives=Strategies.ZERO_3),
        "transformers.get_scheduler": Call(f"name {_SCHEDULE}", Role.SCHEDULER, types.SCHEDULER),
        "transformers.set_seed": Call("seed", Role.SEED, generators="torch numpy random"),
        "transformers.enable_full_determinism": Call("seed", Role.SEED, generators="torch numpy random"),
        "transformers.pipeline": Call("task model", needs_bare="model"),
        "transformers.modeling_utils.unwrap_model": Call("model", Role.UNWRAP),
        "transformers.trainer_pt_utils.torch_distributed_zero_first": Call(
            role=Role.REGION, traits=Trait.MAIN_FIRST, collective="barrier"
        ),
        "transformers.trainer_pt_utils.distributed_concat": Call("tensor", collective="all_gather", syncs="return"),
    },
    patterns={
        r"transformers\.get_\w+_schedule_with_warmup": Call(_SCHEDULE, Role.SCHEDULER, types.SCHEDULER),
        rf"transformers\.\w*(Tokenizer(Fast)?|Processor|FeatureExtractor){_MAKE}": Call(
            _LOAD, makes=types.TOKENIZER, reads=_LOAD
        ),
        rf"transformers\.\w*Config{_MAKE}": Call(makes=types.CONFIG),
        rf"transformers\.\w*({_TOKENWISE}){_MAKE}": Call(
            _LOAD, Role.MODEL, types.PRETRAINED, Trait.PER_TOKEN, reads=_LOAD, devices="device_map"
        ),
        rf"transformers\.(?!DataCollator)[A-Z]\w*(Model|For[A-Z]\w+|ModelWith\w+){_MAKE}": Call(
            _LOAD, Role.MODEL, types.PRETRAINED, reads=_LOAD, devices="device_map"
        ),
        r"transformers\.\w+Pipeline": Call("model", needs_bare="model"),
        r"transformers\.(AdamW|Adafactor)": Call(makes=types.OPTIMIZER),
        r"transformers\.\w+Callback": Call(makes=types.CALLBACK),
    },
    attributes={
        f"{_T}.accelerator": types.ACCELERATOR,
        f"{_T}.args": _ARGUMENTS,
        f"{_T}.state": types.TRAINER_STATE,
        f"{_T}.is_deepspeed_enabled": Strategies.DEEPSPEED,
        f"{_T}.is_fsdp_enabled": Strategies.FSDP,
        f"{types.TRAINER_STATE}.is_world_process_zero": Meaning.IS_MAIN,
        f"{types.TRAINER_STATE}.is_local_process_zero": Meaning.IS_LOCAL_MAIN,
        f"{_ARGUMENTS}.deepspeed": Strategies.DEEPSPEED,
        f"{_ARGUMENTS}.fsdp": Strategies.FSDP,
        f"{_T}.processing_class": types.TOKENIZER,
        f"{_ARGUMENTS}.process_index": Meaning.RANK,
        f"{_ARGUMENTS}.local_process_index": Meaning.LOCAL_RANK,
        f"{_ARGUMENTS}.world_size": Meaning.WORLD_SIZE,
        f"{_ARGUMENTS}.should_save": Meaning.IS_MAIN,
        f"{_ARGUMENTS}.should_log": Meaning.IS_LOCAL_MAIN,
        f"{_ARGUMENTS}.device": Meaning.OWN_DEVICE,
        f"{_ARGUMENTS}.distributed_state": types.STATE,
        f"{types.PRETRAINED}.config": types.CONFIG,
    },
    bases={types.PRETRAINED: types.MODULE},
    overrides={
        **{f"{_T}.{name}": (WRAPPED_MODEL, OWN_BATCH) for name in ("compute_loss", "training_step")},
        f"{_T}.prediction_step": ("", OWN_BATCH),
        **{f"{_T}.{name}": () for name in ("train", "evaluate", "predict", "evaluation_loop", "log", "save_model")},
        **{f"{_T}.{name}": () for name in ("_save_checkpoint", "_maybe_log_save_evaluate")},
        **{
            f"{types.CALLBACK}.on_{event}": (_ARGUMENTS, types.TRAINER_STATE)
            for event in (
                *("init_end", "train_begin", "train_end", "epoch_begin", "epoch_end", "step_begin", "step_end"),
                *("substep_end", "optimizer_step", "evaluate", "predict", "save", "log", "prediction_step"),
            )
        },
    },
)

TRL = Library(
    packages=("trl",),
    calls={
        "trl.unwrap_model_for_generation": Call(
            "model", Role.UNWRAP, collective="GatheredParameters", if_sharded=True, strategies=Strategies.ZERO_3
        ),
    },
    patterns={
        r"trl\.(SFT|Reward)Trainer": _TRAINER._replace(makes=_TRL),
        # The other trainers agree on their first parameter only.
        r"trl\.(?!PPO)\w+Trainer": Call("model", Role.TRAINER, _TRL),
        r"trl\.(?!Model)\w+Config": Call("output_dir", makes=_ARGUMENTS),
        rf"trl\.AutoModel\w+{_MAKE}": Call(_LOAD, Role.MODEL, types.MODULE, devices="device_map"),
    },
    bases={_TRL: _T},
    overrides={
        f"{_TRL}.{name}": (WRAPPED_MODEL, OWN_BATCH)
        for name in ("get_batch_loss_metrics", "concatenated_forward", "_compute_loss")
    },
)

CHECKPOINTING_KEYWORDS_SINCE = (4, 35)
NOT_REENTRANT_SINCE = (5,)
"""The release from which on checkpointing is not reentrant unless it is asked to be."""
PREPARES_LOADERS_SINCE = (4, 31)
"""The release from which on `Trainer` has accelerate split its loaders."""
SPREADING_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")
"""The values of `device_map` that spread one model over all GPUs."""
