"""accelerate."""

from rankwise.libraries import types
from rankwise.libraries.vocabulary import Call, Constant, Library, Meaning, Role, Strategies, Trait

_A = types.ACCELERATOR
_S = types.STATE
_SHARED_STATE = "accelerate.state.AcceleratorState"
_TYPE = "accelerate.DistributedType"
_CHECKPOINTS = Strategies.FSDP | Strategies.DEEPSPEED
_DETACHES = Trait.DROPS_GRADIENT
_LOGGER = "accelerate.logging.MultiProcessAdapter"

LIBRARY = Library(
    packages=("accelerate",),
    calls={
        _A: Call("device_placement split_batches mixed_precision gradient_accumulation_steps", Role.ACCELERATOR, _A),
        _S: Call(role=Role.ACCELERATOR, makes=_S),
        _SHARED_STATE: Call(role=Role.ACCELERATOR, makes=_SHARED_STATE),
        # An Accelerator has these too.
        f"{_S}.wait_for_everyone": Call(collective="barrier"),
        f"{_S}.main_process_first": Call(role=Role.REGION, traits=Trait.MAIN_FIRST, collective="barrier"),
        f"{_S}.local_main_process_first": Call(role=Role.REGION, traits=Trait.MAIN_FIRST, collective="barrier"),
        f"{_S}.on_main_process": Call("function", Role.ONLY_ON, gives=Meaning.IS_MAIN),
        f"{_S}.on_local_main_process": Call("function", Role.ONLY_ON, gives=Meaning.IS_LOCAL_MAIN),
        f"{_S}.on_last_process": Call("function", Role.ONLY_ON, gives=Meaning.IS_LAST),
        f"{_S}.on_process": Call("function process_index", Role.ONLY_ON, gives=Meaning.IS_MAIN),
        f"{_S}.on_local_process": Call("function local_process_index", Role.ONLY_ON, gives=Meaning.IS_LOCAL_MAIN),
        f"{_S}.split_between_processes": Call("inputs apply_padding", Role.PARTITION),
        f"{_S}.destroy_process_group": Call("group", Role.STOP),
        f"{_S}.print": Call(),
        f"{_A}.end_training": Call(role=Role.STOP),
        f"{_A}.prepare": Call(role=Role.PREPARE),
        f"{_A}.prepare_model": Call("model device_placement evaluation_mode", Role.PREPARE, types.MODULE),
        f"{_A}.prepare_data_loader": Call("data_loader", Role.PREPARE, types.LOADER),
        f"{_A}.prepare_optimizer": Call("optimizer", Role.PREPARE, types.OPTIMIZER),
        f"{_A}.prepare_scheduler": Call("scheduler", Role.PREPARE, types.SCHEDULER),
        f"{_A}.skip_first_batches": Call("dataloader", Role.FIRST_ARGUMENT),
        "accelerate.skip_first_batches": Call("dataloader", Role.FIRST_ARGUMENT),
        f"{_A}.unwrap_model": Call("model", Role.UNWRAP),
        "accelerate.utils.extract_model_from_parallel": Call("model", Role.UNWRAP),
        f"{_A}.backward": Call("loss", Role.BACKWARD),
        f"{_A}.accumulate": Call(role=Role.REGION, traits=Trait.ACCUMULATE),
        f"{_A}.no_sync": Call(role=Role.REGION, traits=Trait.NO_SYNC),
        f"{_A}.join_uneven_inputs": Call(role=Role.REGION, traits=Trait.JOIN),
        f"{_A}.clip_grad_norm_": Call("parameters", Role.CLIP, syncs="return"),
        f"{_A}.clip_grad_value_": Call("parameters", Role.CLIP),
        f"{_A}.gather": Call(
            "tensor", Role.GATHER, traits=Trait.PER_SAMPLE | _DETACHES, collective="all_gather", syncs="return"
        ),
        f"{_A}.gather_for_metrics": Call(
            "input_data use_gather_object", Role.GATHER, traits=_DETACHES, collective="all_gather", syncs="return"
        ),
        f"{_A}.reduce": Call("tensor", collective="all_reduce", syncs="return"),
        f"{_A}.pad_across_processes": Call("tensor", Role.PAD, collective="all_gather"),
        f"{_A}.check_trigger": Call(collective="all_reduce", syncs="return"),
        f"{_A}.set_trigger": Call(),
        f"{_A}.profile": Call(collective="barrier"),
        f"{_A}.init_trackers": Call(role=Role.LIBRARY_TRACKER),
        f"{_A}.get_tracker": Call("name", Role.GET_TRACKER, types.TRACKER),
        f"{_A}.register_save_state_pre_hook": Call("hook", Role.REGISTER_HOOK),
        f"{_A}.register_load_state_pre_hook": Call("hook", Role.REGISTER_HOOK),
        f"{_A}.log": Call(),
        f"{_A}.save": Call("obj f", writes="f", main_only=True),
        f"{_A}.save_model": Call(
            "model save_directory", writes="save_directory", main_only=True, collective="state_dict", if_sharded=True
        ),
        f"{_A}.save_state": Call(
            "output_dir", Role.RUN_HOOKS, collective="save_state", if_sharded=True, strategies=_CHECKPOINTS
        ),
        f"{_A}.load_state": Call(
            "input_dir", Role.RUN_HOOKS, collective="load_state", if_sharded=True, strategies=_CHECKPOINTS
        ),
        f"{_A}.get_state_dict": Call("model", Role.STATE_DICT, collective="state_dict", if_sharded=True),
        "accelerate.utils.gather": Call(
            "tensor", Role.GATHER, traits=_DETACHES, collective="all_gather", syncs="return"
        ),
        "accelerate.utils.gather_object": Call("object", collective="all_gather_object", syncs="return"),
        "accelerate.utils.reduce": Call("tensor", collective="all_reduce", syncs="return"),
        "accelerate.utils.broadcast": Call("tensor", collective="broadcast", syncs="tensor return"),
        "accelerate.utils.broadcast_object_list": Call(
            "object_list", collective="broadcast_object_list", syncs="object_list return"
        ),
        "accelerate.utils.pad_across_processes": Call("tensor", Role.PAD, collective="all_gather"),
        "accelerate.utils.wait_for_everyone": Call(collective="barrier"),
        "accelerate.utils.set_seed": Call("seed device_specific", Role.SEED, generators="torch numpy random"),
        "accelerate.utils.ProjectConfiguration": Call(makes="accelerate.utils.ProjectConfiguration"),
        "accelerate.utils.DistributedDataParallelKwargs": Call(makes="accelerate.utils.DistributedDataParallelKwargs"),
        "accelerate.utils.DataLoaderConfiguration": Call(
            "split_batches", makes="accelerate.utils.DataLoaderConfiguration"
        ),
        types.PLUGIN: Call(makes=types.PLUGIN, strategies=Strategies.DEEPSPEED),
        "accelerate.FullyShardedDataParallelPlugin": Call(
            makes="accelerate.FullyShardedDataParallelPlugin", strategies=Strategies.FSDP
        ),
        "accelerate.logging.get_logger": Call(makes=_LOGGER),
        **{f"{_LOGGER}.{level}": Call(collective="barrier") for level in ("debug", "info", "warning", "error", "log")},
        "accelerate.local_sgd.LocalSGD": Call(
            makes="accelerate.local_sgd.LocalSGD", role=Role.REGION, traits=Trait.NO_SYNC
        ),
        "accelerate.local_sgd.LocalSGD.step": Call(collective="all_reduce"),
        "accelerate.notebook_launcher": Call("function args num_processes", Role.NOTEBOOK_LAUNCH),
        "accelerate.debug_launcher": Call("function args num_processes", Role.NOTEBOOK_LAUNCH),
    },
    # Only older releases have it. The first stage of its pipeline, and so its input, belongs on GPU 0.
    patterns={r"accelerate\.prepare_pippy": Call(role=Role.PICKS_DEVICES)},
    attributes={
        f"{_S}.process_index": Meaning.RANK,
        f"{_S}.local_process_index": Meaning.LOCAL_RANK,
        f"{_S}.num_processes": Meaning.WORLD_SIZE,
        f"{_S}.is_main_process": Meaning.IS_MAIN,
        f"{_S}.is_local_main_process": Meaning.IS_LOCAL_MAIN,
        f"{_S}.is_last_process": Meaning.IS_LAST,
        f"{_S}.use_distributed": Meaning.IS_DISTRIBUTED,
        f"{_S}.distributed_type": Meaning.STRATEGY,
        f"{_S}.device": Meaning.OWN_DEVICE,
        f"{_A}.sync_gradients": Meaning.SYNCS_GRADIENTS,
        f"{_A}.state": _SHARED_STATE,
        f"{_A}.deepspeed_plugin": Strategies.DEEPSPEED,
        f"{_A}.is_fsdp2": Strategies.FSDP,
        f"{_SHARED_STATE}.deepspeed_plugin": Strategies.DEEPSPEED,
        f"{_SHARED_STATE}.fsdp_plugin": Strategies.FSDP,
        f"{types.PLUGIN}.zero_stage": Meaning.ZERO_STAGE,
        **{f"{_TYPE}.{name}": Constant(name) for name in ("NO", "MEGATRON_LM", "XLA")},
        **{f"{_TYPE}.MULTI_{name}": Constant("MULTI_GPU") for name in ("GPU", "CPU", "NPU", "XPU", "MLU")},
        f"{_TYPE}.DEEPSPEED": Constant("DEEPSPEED", Strategies.DEEPSPEED),
        f"{_TYPE}.FSDP": Constant("FSDP", Strategies.FSDP),
    },
    bases={_A: _S, _SHARED_STATE: _S},
)

# A call is a collective only if this argument is true (`True`), or only if it is not (`False`).
SWITCHES = {
    **{f"{_LOGGER}.{level}": ("in_order", True) for level in ("debug", "info", "warning", "error", "log")},
    "torch.distributed.checkpoint.save": ("no_dist", False),
    "torch.distributed.checkpoint.async_save": ("no_dist", False),
    "torch.distributed.checkpoint.load": ("no_dist", False),
}
# All that the tracker has which `get_tracker` gives the other ranks.
BLANK_TRACKER = frozenset({"start", "store_init_configuration", "log", "finish", "main_process_only"})
