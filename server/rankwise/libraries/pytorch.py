"""torch: torch.distributed, the wrappers, data loading, devices and checkpoints."""

import re

from rankwise.libraries import types
from rankwise.libraries.vocabulary import Call, Library, Meaning, Role, Trait

CURRENT_DEVICE = "torch.cuda.current_device"
_DIST = "torch.distributed"
_STATE = "torch.distributed.checkpoint.state_dict"
_ZERO = "torch.distributed.optim.ZeroRedundancyOptimizer"
_MESH = "torch.distributed.DeviceMesh"
_SCRIPTED = "torch.jit.ScriptModule"
_GROUPED = Trait.NEEDS_GROUP

# Name: parameters, and those that end up the same on all ranks.
_COLLECTIVES = {
    "all_reduce": ("tensor op group", "tensor"),
    "all_gather": ("tensor_list tensor group", "tensor_list"),
    "all_gather_object": ("object_list obj group", "object_list"),
    "all_gather_into_tensor": ("output_tensor input_tensor group", "output_tensor"),
    "all_gather_single": ("output_tensor input_tensor group", "output_tensor"),
    "all_gather_coalesced": ("output_tensor_lists input_tensor_list group", "output_tensor_lists"),
    "all_reduce_coalesced": ("tensors op group", "tensors"),
    "reduce_scatter_single": ("output input op group", ""),
    "broadcast": ("tensor src group", "tensor"),
    "broadcast_object_list": ("object_list src group", "object_list"),
    "reduce": ("tensor dst op group", ""),
    "gather": ("tensor gather_list dst group", ""),
    "gather_object": ("obj object_gather_list dst group", ""),
    "scatter": ("tensor scatter_list src group", "tensor"),
    "scatter_object_list": (
        "scatter_object_output_list scatter_object_input_list src group",
        "scatter_object_output_list",
    ),
    "reduce_scatter": ("output input_list op group", ""),
    "reduce_scatter_tensor": ("output input op group", ""),
    "all_to_all": ("output_tensor_list input_tensor_list group", ""),
    "all_to_all_single": ("output input output_split_sizes input_split_sizes group", ""),
    "barrier": ("group", ""),
    "monitored_barrier": ("group", ""),
}
_PLAIN_GATHERS = ("all_gather", "all_gather_into_tensor", "all_gather_single")
# Name: parameters, the operation, and whether the result is the same on all ranks. The tensor's own name is `self`.
_FUNCTIONAL = {
    "broadcast": ("tensor src group", "broadcast", "return"),
    "all_reduce": ("tensor reduceOp group", "all_reduce", "return"),
    "all_gather_tensor": ("tensor gather_dim group", "all_gather_into_tensor", "return"),
    "all_gather_single": ("tensor gather_dim group", "all_gather_single", "return"),
    "reduce_scatter_tensor": ("tensor reduceOp scatter_dim group", "reduce_scatter_tensor", ""),
    "reduce_scatter_single": ("tensor reduceOp scatter_dim group", "reduce_scatter_single", ""),
    "all_to_all_single": ("tensor output_split_sizes input_split_sizes group", "all_to_all_single", ""),
}

LIBRARY = Library(
    packages=("torch",),
    calls={
        **{
            f"{_DIST}.{name}": Call(
                parameters,
                Role.GATHER if name in ("all_gather", "gather") else None,
                collective=name,
                syncs=syncs,
                traits=_GROUPED | (Trait.DROPS_GRADIENT if name in _PLAIN_GATHERS else Trait.NONE),
            )
            for name, (parameters, syncs) in _COLLECTIVES.items()
        },
        f"{_DIST}._all_gather_base": Call(
            "output_tensor input_tensor group", collective="all_gather_into_tensor", syncs="output_tensor"
        ),
        f"{_DIST}._reduce_scatter_base": Call("output input op group", collective="reduce_scatter_tensor"),
        **{
            f"{_DIST}._functional_collectives.{name}": Call(parameters, collective=operation, syncs=syncs)
            for name, (parameters, operation, syncs) in _FUNCTIONAL.items()
        },
        f"{_DIST}.tensor.distribute_tensor": Call("tensor", collective="distribute_tensor"),
        f"{_MESH}.get_rank": Call(gives=Meaning.RANK),
        f"{_DIST}.recv": Call("tensor", syncs="tensor"),
        f"{_DIST}.recv_object_list": Call("object_list", syncs="object_list"),
        f"{_DIST}.init_process_group": Call("backend init_method timeout world_size rank", Role.START),
        f"{_DIST}.init_device_mesh": Call(role=Role.START, makes=_MESH),
        f"{_DIST}.destroy_process_group": Call("group", Role.STOP),
        f"{_DIST}.new_group": Call("ranks", Role.NEW_GROUP, types.GROUP),
        f"{_DIST}.get_rank": Call("group", gives=Meaning.RANK, traits=_GROUPED),
        f"{_DIST}.get_node_local_rank": Call(gives=Meaning.LOCAL_RANK),
        f"{_DIST}.get_world_size": Call("group", gives=Meaning.WORLD_SIZE, traits=_GROUPED),
        f"{_DIST}.is_initialized": Call(gives=Meaning.IS_STARTED),
        f"{_DIST}.is_available": Call(gives=Meaning.TRUE),
        f"{_DIST}.is_torchelastic_launched": Call(gives=Meaning.IS_DISTRIBUTED),
        f"{_DIST}.nn.all_gather": Call("tensor group", collective="all_gather", syncs="return"),
        f"{_DIST}.nn.all_reduce": Call("tensor op group", collective="all_reduce", syncs="return"),
        f"{_DIST}.algorithms.Join": Call(role=Role.REGION, traits=Trait.JOIN),
        f"{_DIST}.checkpoint.save": Call(
            "state_dict", collective="checkpoint.save", if_sharded=True, traits=Trait.SHARDED
        ),
        f"{_DIST}.checkpoint.async_save": Call(
            "state_dict", collective="checkpoint.save", if_sharded=True, traits=Trait.SHARDED
        ),
        f"{_DIST}.checkpoint.save_state_dict": Call(
            "state_dict", collective="checkpoint.save", if_sharded=True, traits=Trait.SHARDED
        ),
        f"{_DIST}.checkpoint.load_state_dict": Call(
            "state_dict", collective="checkpoint.load", if_sharded=True, traits=Trait.SHARDED
        ),
        f"{_STATE}.set_model_state_dict": Call("model", collective="broadcast", if_sharded=True),
        f"{_DIST}.checkpoint.load": Call(
            "state_dict", collective="checkpoint.load", if_sharded=True, traits=Trait.SHARDED
        ),
        f"{_STATE}.get_model_state_dict": Call("model", collective="state_dict", if_sharded=True),
        f"{_STATE}.get_optimizer_state_dict": Call("model", collective="optimizer state", if_sharded=True),
        f"{_STATE}.get_state_dict": Call("model", collective="state_dict", if_sharded=True),
        f"{_STATE}.StateDictOptions": Call("full_state_dict", makes=f"{_STATE}.StateDictOptions"),
        _ZERO: Call(makes=_ZERO),
        f"{_ZERO}.step": Call(role=Role.STEP, collective="step"),
        f"{_ZERO}.consolidate_state_dict": Call(
            collective="consolidate_state_dict", if_sharded=True, traits=Trait.SHARDED
        ),
        "*.full_tensor": Call(collective="full_tensor", syncs="return"),
        # Wrappers
        types.DDP: Call("module device_ids", Role.WRAP, types.DDP, _GROUPED, collective="DDP", devices="device_ids"),
        f"{types.DDP}.no_sync": Call(role=Role.REGION, traits=Trait.NO_SYNC),
        f"{types.DDP}.join": Call(role=Role.REGION, traits=Trait.JOIN),
        types.DATA_PARALLEL: Call("module device_ids", Role.WRAP, types.DATA_PARALLEL),
        types.FSDP: Call(
            "module", Role.WRAP, types.FSDP, Trait.SHARDED | Trait.FORWARDS_ATTRIBUTES | _GROUPED, devices="device_id"
        ),
        f"{types.FSDP}.no_sync": Call(role=Role.REGION, traits=Trait.NO_SYNC),
        f"{types.FSDP}.clip_grad_norm_": Call(role=Role.CLIP, collective="clip_grad_norm_", syncs="return"),
        f"{types.FSDP}.summon_full_params": Call(
            collective="summon_full_params", if_sharded=True, traits=Trait.SHARDED
        ),
        f"{types.FSDP}.optim_state_dict": Call(collective="optimizer state", if_sharded=True, traits=Trait.SHARDED),
        f"{types.FSDP}.full_optim_state_dict": Call(
            collective="optimizer state", if_sharded=True, traits=Trait.SHARDED
        ),
        f"{_DIST}.fsdp.fully_shard": Call("module", Role.SHARD),
        "torch.compile": Call("model", Role.FIRST_ARGUMENT),
        # Models
        "torch.nn.SyncBatchNorm.convert_sync_batchnorm": Call("module", Role.TRAIT, traits=Trait.BUFFERS),
        "torch.nn.Sequential": Call(role=Role.MODEL, makes=types.MODULE),
        "torch.nn.ModuleList": Call(role=Role.MODEL, makes=types.MODULE),
        "torch.nn.ModuleDict": Call(role=Role.MODEL, makes=types.MODULE),
        f"{types.MODULE}.register_buffer": Call(role=Role.TRAIT, traits=Trait.BUFFERS),
        "*.to": Call("device", Role.MOVE, devices="device"),
        "*.cuda": Call("device", Role.MOVE, traits=Trait.TOUCHES_CUDA, devices="device"),
        **{f"*.{name}": Call(role=Role.MOVE) for name in ("cpu", "half", "float", "bfloat16", "double")},
        f"{types.MODULE}.train": Call("mode", Role.SET_MODE),
        "*.eval": Call(role=Role.SET_MODE),
        "*.requires_grad_": Call("requires_grad", Role.FREEZE),
        "*.parameters": Call(role=Role.PARAMETERS),
        "*.named_parameters": Call(role=Role.PARAMETERS),
        "*.named_modules": Call(role=Role.NAMED_PARTS),
        "*.state_dict": Call(role=Role.STATE_DICT),
        "*.load_state_dict": Call("state_dict", Role.LOAD_STATE),
        # Training
        "*.backward": Call(role=Role.BACKWARD),
        f"{types.OPTIMIZER}.step": Call(role=Role.STEP),
        "torch.amp.GradScaler": Call(makes="torch.amp.GradScaler"),
        "torch.amp.GradScaler.step": Call("optimizer", Role.STEP),
        "torch.nn.utils.clip_grad_norm_": Call("parameters", Role.CLIP, syncs="return"),
        "torch.nn.utils.clip_grad_value_": Call("parameters", Role.CLIP),
        "torch.no_grad": Call(role=Role.REGION, traits=Trait.NO_GRAD),
        "torch.inference_mode": Call(role=Role.REGION, traits=Trait.NO_GRAD),
        "torch.optim.lr_scheduler.OneCycleLR": Call("optimizer max_lr total_steps", Role.SCHEDULER, types.SCHEDULER),
        "torch.optim.lr_scheduler.CosineAnnealingLR": Call("optimizer T_max", Role.SCHEDULER, types.SCHEDULER),
        # Data
        types.LOADER: Call(
            "dataset batch_size shuffle sampler batch_sampler num_workers collate_fn", Role.LOADER, types.LOADER
        ),
        types.DISTRIBUTED_SAMPLER: Call("dataset num_replicas rank shuffle", Role.SAMPLER, types.DISTRIBUTED_SAMPLER),
        "*.set_epoch": Call(role=Role.SET_EPOCH),
        "torch.utils.data.TensorDataset": Call(makes=types.DATASET),
        "torch.utils.data.random_split": Call("dataset lengths generator", Role.SPLIT, generators="torch"),
        "torch.nn.utils.rnn.pad_sequence": Call(traits=Trait.RAGGED),
        "*.chunk": Call("chunks", Role.PARTITION),
        "*.tensor_split": Call("sections", Role.PARTITION),
        "torch.manual_seed": Call("seed", Role.SEED, generators="torch"),
        "torch.Generator": Call(makes="torch.Generator"),
        "torch.Generator.manual_seed": Call("seed", Role.SEED),
        **{
            f"torch.{name}": Call(role=Role.RANDOM, generators="torch", devices="device")
            for name in ("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "bernoulli", "multinomial")
        },
        # Checkpoints and devices
        "torch.save": Call("obj f", writes="f"),
        "torch.load": Call("f map_location", Role.LOAD, reads="f", devices="map_location"),
        **{f"torch.jit.{name}": Call(makes=_SCRIPTED) for name in ("script", "trace")},
        f"{_SCRIPTED}.save": Call("f", writes="f"),
        "torch.jit.save": Call("m f", writes="f"),
        "torch.onnx.export": Call("model args f", writes="f"),
        types.DEVICE: Call("type index", Role.DEVICE, types.DEVICE),
        "torch.cuda.set_device": Call("device", devices="device", traits=Trait.TOUCHES_CUDA),
        CURRENT_DEVICE: Call(makes=types.INTEGER, traits=Trait.TOUCHES_CUDA),
        "torch.cuda.device_count": Call(makes=types.INTEGER),
        "torch.accelerator.set_device_index": Call("device", devices="device"),
        **{
            f"torch.cuda.{name}": Call(traits=Trait.TOUCHES_CUDA)
            for name in ("init", "get_device_name", "get_device_properties", "mem_get_info")
        },
        "torch.utils.tensorboard.SummaryWriter": Call("log_dir", Role.TRACKER),
        # Launching
        "torch.multiprocessing.spawn": Call("fn args nprocs join daemon start_method", Role.SPAWN),
        "torch.multiprocessing.start_processes": Call("fn args nprocs join daemon start_method", Role.SPAWN),
        "torch.multiprocessing.Process": Call("group target name args", Role.PROCESS),
        "torch.multiprocessing.set_start_method": Call("method", Role.START_METHOD),
        "torch.multiprocessing.current_process": Call(gives=Meaning.OWN_PROCESS),
        "torch.multiprocessing.get_context": Call("method", Role.FIRST_ARGUMENT),
    },
    patterns={
        r"torch\.nn\.(Lazy|Sync)?BatchNorm\w*": Call(role=Role.MODEL, makes=types.MODULE, traits=Trait.BUFFERS),
        r"torch\.nn\.\w+Loss": Call(),
        r"torch\.nn\.Embedding": Call(role=Role.MODEL, makes=types.MODULE, traits=Trait.NO_BUFFERS | Trait.PER_TOKEN),
        r"torch\.nn\.(?!Parameter|Buffer|Uninitialized|\w+Options)[A-Z]\w*": Call(
            role=Role.MODEL, makes=types.MODULE, traits=Trait.NO_BUFFERS
        ),
        r"torch\.optim\.lr_scheduler\.[A-Z]\w*": Call("optimizer", Role.SCHEDULER, types.SCHEDULER),
        r"torch\.optim\.[A-Z]\w*": Call("params", makes=types.OPTIMIZER),
    },
    attributes={f"{_DIST}.group.WORLD": Meaning.WORLD_GROUP},
    bases={
        types.DDP: types.MODULE,
        types.DATA_PARALLEL: types.MODULE,
        types.FSDP: types.MODULE,
        types.ITERABLE_DATASET: types.DATASET,
        _ZERO: types.OPTIMIZER,
    },
    aliases={
        f"{_DIST}.distributed_c10d": _DIST,
        f"{_DIST}.device_mesh": _DIST,
        f"{_DIST}._tensor": f"{_DIST}.tensor",
        f"{_DIST}.nn.functional": f"{_DIST}.nn",
        f"{_DIST}._composable.fsdp": f"{_DIST}.fsdp",
        f"{_DIST}.checkpoint.state_dict_saver": f"{_DIST}.checkpoint",
        f"{_DIST}.checkpoint.state_dict_loader": f"{_DIST}.checkpoint",
        "torch.multiprocessing.spawn.start_processes": "torch.multiprocessing.start_processes",
        "torch.multiprocessing.spawn.spawn": "torch.multiprocessing.spawn",
        "torch.nn.utils.clip_grad": "torch.nn.utils",
        "torch.random": "torch",
        "torch.utils.data.dataset": "torch.utils.data",
    },
)

# What a DDP or DataParallel object has. Any other attribute of the model is hidden by the wrapper.
WRAPPER_ATTRIBUTES = frozenset(
    """
    T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches eval
    extra_repr float forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict modules
    mtia
    named_buffers named_children named_modules named_parameters parameters register_backward_hook register_buffer
    register_forward_hook register_forward_pre_hook register_full_backward_hook register_full_backward_pre_hook
    register_load_state_dict_post_hook register_load_state_dict_pre_hook register_module register_parameter
    register_state_dict_post_hook register_state_dict_pre_hook requires_grad_ set_extra_state set_submodule share_memory
    state_dict to to_empty train training type xpu zero_grad
    module device_ids dim output_device src_device_obj gather scatter replicate parallel_apply
    """.split()  # noqa: SIM905
)
DDP_ATTRIBUTES = WRAPPER_ATTRIBUTES | frozenset(
    """
    batched_grad_copy forward_sync_buffers
    broadcast_bucket_size broadcast_buffers bucket_bytes_cap bucket_bytes_cap_default bucket_bytes_cap_list device
    device_mesh device_type find_unused_parameters gradient_as_bucket_view is_multi_device_module join join_device
    join_hook join_process_group logger mixed_precision modules_buffers named_module_buffers no_sync
    parameters_to_ignore process_group reducer register_comm_hook require_backward_grad_sync require_forward_param_sync
    skip_all_reduce_unused_params static_graph to_kwargs use_side_stream_for_tensor_copies will_sync_module_buffers
    """.split()  # noqa: SIM905
)

# Attributes and methods of a tensor or batch that say nothing about its numbers, so are taken to agree on all ranks.
STRUCTURE = frozenset(
    {"shape", "size", "dim", "ndim", "dtype", "device", "keys", "numel", "is_cuda", "requires_grad", "grad", "grad_fn"}
    | {"is_floating_point", "is_contiguous", "is_sparse", "element_size", "nelement", "stride"}
)
SIZES = frozenset({"shape", "size", "numel", "nelement"})
TYPE_TESTS = frozenset({"is_tensor", "callable", "numel", "is_floating_point"})
# Those that no longer have one row per sample.
REDUCTIONS = frozenset({"mean", "sum", "item", "loss", "norm", "std", "var", "all", "any", "count_nonzero", "repeat"})
# Those that keep the length of a padded sequence.
KEEP_LENGTH = frozenset(
    {"argmax", "logits", "detach", "clone", "contiguous", "long", "softmax", "log_softmax", "last_hidden_state"}
    | {"sequences", "input_ids", "attention_mask"}
)
# Those that keep the number of rows; and those whose number of rows depends on the numbers in the tensor.
KEEP_ROWS = frozenset(
    {"squeeze", "unsqueeze", "flatten", "view", "reshape", "detach", "clone", "contiguous", "long", "bool"}
)
SELECTIONS = frozenset({"nonzero", "masked_select", "unique", "argwhere"})
# What makes a tensor out of numbers or a shape.
FACTORIES = frozenset(
    {"tensor", "zeros", "ones", "empty", "full", "arange", "rand", "randn", "randint", "randperm", "eye", "linspace"}
    | {"Tensor", "FloatTensor", "DoubleTensor", "LongTensor", "IntTensor", "ByteTensor", "BoolTensor"}
    | {"new_zeros", "new_tensor", "zeros_like"}
)
NOISE = frozenset({"rand", "randn", "randint", "rand_like", "randn_like", "normal"})
INITIALISERS = re.compile(r"(\w*normal|\w*uniform|zeros?|ones|eye|fill|constant|orthogonal|dirac|sparse)_")
# The classes of `torch.nn` that have parameters, unless they are told not to be affine.
WEIGHTED_LAYERS = re.compile(
    r"Linear|Bilinear|Conv(Transpose)?\dd|Embedding(Bag)?|(Layer|Group|RMS)Norm|BatchNorm\dd|PReLU"
    r"|(RNN|LSTM|GRU)(Cell)?|MultiheadAttention|Transformer\w*"
)
# The private ones that programs use.
PRIVATE_ATTRIBUTES = frozenset(
    """
    _abc_impl _accum_grad_hooks _active_ddp_module _apply _assign_modules_buffers _authoritative_rank _backward_hooks
    _backward_pre_hooks _bucket_config _buffers _build_debug_param_to_name_mapping _build_params_for_reducer _call_impl
    _check_and_sync_module_buffers _check_comm_hook _check_default_group _check_global_requires_backward_grad_sync
    _check_reducer_finalized _check_sync_bufs_post_fwd _check_sync_bufs_pre_fwd _clear_grad_buffer _comm_hooks
    _compiled_call_impl _ddp_init_helper _ddp_sink_clone _default_broadcast_coalesced _delay_all_reduce_all_params
    _delay_all_reduce_params _delay_grad_buffer _delay_grad_views _delayed_all_reduce_hook
    _distributed_broadcast_coalesced _distributed_rank _find_common_rank _fire_reducer_autograd_hook _forward_hooks
    _forward_hooks_always_called _forward_hooks_with_kwargs _forward_pre_hooks _forward_pre_hooks_with_kwargs
    _get_active_ddp_module _get_backward_hooks _get_backward_pre_hooks _get_data_parallel_params _get_ddp_logging_data
    _get_name _get_parameters _has_rebuilt_buckets _inside_ddp_forward _is_full_backward_hook _join_config _lazy_init
    _lazy_init_ran _load_from_state_dict _load_state_dict_post_hooks _load_state_dict_pre_hooks _log_and_throw
    _match_all_reduce_for_bwd_pass _match_unused_params_allreduce _maybe_warn_non_full_backward_hook _module_parameters
    _module_wait_for_copy_hook _modules _named_members _non_persistent_buffers_set _parameters
    _passing_sync_batchnorm_handle _post_forward _pre_forward _rebuild_buckets _register_accum_grad_hook
    _register_buffer_comm_hook _register_builtin_comm_hook _register_delay_all_reduce_hook _register_fused_optim
    _register_load_state_dict_pre_hook _register_state_dict_hook _remove_autograd_hooks _replicate_for_data_parallel
    _root_copy_hook _run_ddp_forward _save_to_state_dict _set_ddp_runtime_logging_sample_rate _set_ddp_sink_clone
    _set_params_and_buffers_to_ignore_for_model _set_sparse_metadata _set_static_graph _setup_in_backward_optimizers
    _slow_forward _state_dict_hooks _state_dict_pre_hooks _sync_buffers _sync_final_model _sync_module_buffers
    _update_process_group _use_python_reducer _version _wrapped_call_impl
    """.split()  # noqa: SIM905
)
