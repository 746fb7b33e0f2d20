"""What is known of calls that the other tables leave out, for proofs that a fix is safe. Names are qualified."""

import re


def _names(prefix: str, names: str) -> frozenset[str]:
    return frozenset(prefix + name for name in names.split())


# Functions that change nothing, and whose result follows from their arguments. The first two kinds give a value that
# cannot be changed. `set` is missing, since each process has its own order of strings.
OF_PATHS = (
    _names("os.path.", "join dirname basename splitext split abspath normpath relpath realpath expanduser")
    | _names("os.", "fspath getcwd")
    | _names("pathlib.", "Path PurePath Path.cwd Path.home")
)
GIVE_SCALARS = (
    _names("builtins.", "str repr format int float bool len round abs range any all isinstance hasattr ord chr bytes")
    | _names("math.", "ceil floor sqrt exp log log2 log10 pow isnan isinf isfinite")
    | _names("torch.cuda.", "is_available device_count is_bf16_supported")
    | _names("json.", "dumps")
    | _names("pickle.", "dumps")
    | _names("pprint.", "pformat")
    | _names("textwrap.", "dedent")
    | _names("omegaconf.OmegaConf.", "to_yaml")
)
ITERATORS = _names("builtins.", "enumerate zip reversed") | _names("itertools.", "count product chain")
PROGRESS_BARS = re.compile(r"tqdm(\.\w+)*\.(tqdm|trange)")
OTHER_PURE = (
    _names("builtins.", "list tuple dict sorted min max sum divmod vars")
    | _names("torch.", "tensor as_tensor from_numpy zeros ones full arange eye linspace zeros_like ones_like cat stack")
    | _names("torch.", "mean sum exp log sqrt abs argmax max min")
    | _names("numpy.", "array asarray zeros ones full arange eye linspace concatenate stack mean sum exp log sqrt")
    | _names("copy.", "copy deepcopy")
    | _names("collections.", "OrderedDict Counter defaultdict")
    | _names("dataclasses.", "asdict field replace")
    | _names("json.", "loads load")
    | _names("pickle.", "loads load")
    | _names("yaml.", "load safe_load full_load")
    | _names("omegaconf.OmegaConf.", "create merge to_container")
    | _names("pandas.", "DataFrame Series")
    | {"argparse.Namespace", "types.SimpleNamespace", "huggingface_hub.HfApi"}
)
HAVE_CONSTANTS = (
    *_names("torch.", "float bfloat int long half bool __version__"),
    *_names("numpy.", "float int inf pi"),
    *("math.", "os.sep", "os.path.sep", "sys.argv", "builtins.__name__"),
)
"""How the names of constants start, where no capital letter shows them."""
PURE = OF_PATHS | GIVE_SCALARS | ITERATORS | OTHER_PURE

# The same for methods, of whatever object.
METHODS_GIVING_SCALARS = _names(
    "",
    """format join strip lstrip rstrip lower upper replace zfill startswith endswith removeprefix removesuffix encode
    item numel size dim count index with_suffix with_name joinpath resolve absolute expanduser as_posix
    to_json_string""",
)
PURE_METHODS = METHODS_GIVING_SCALARS | _names(
    "",
    """split rsplit splitlines partition rpartition get keys values items copy to_dict _asdict tolist numpy detach clone
    cpu float half double long int mean sum max min argmax reshape view flatten squeeze unsqueeze contiguous astype
    read readlines get_vocab""",
)

# What reads the disk, besides the calls that the other tables give `reads`.
LOOK_AT_DISK = (
    _names("os.path.", "exists lexists isdir isfile islink getsize")
    | _names("os.", "listdir scandir walk stat")
    | _names("glob.", "glob iglob")
    | {"omegaconf.OmegaConf.load"}
)
METHODS_LOOKING_AT_DISK = _names("", "exists is_dir is_file iterdir glob rglob stat read_text read_bytes")
READ_NO_FILE = re.compile(
    r"(math|time|random|gc|logging|tqdm|contextlib|itertools|collections|sys|warnings|datetime|functools)\.|wandb\.(log|finish)$"
    r"|builtins\.(?!open|exec|eval|__import__|getattr)"
    r"|torch\.(?!\S*(load|hub|jit|from_file|package|checkpoint|Store|export|dump|profiler|cpp_extension|serialization))"
)
OPEN_LOGS = _names(
    "", "basicConfig fileConfig dictConfig FileHandler RotatingFileHandler TimedRotatingFileHandler WatchedFileHandler"
)
"""The exceptions in `logging`."""
MAY_TAKE_A_PATH = _names("", "read train eval")
"""The exceptions among methods, if they are given something: `ConfigParser.read`, or a tokenizer's `train`."""
TAKE_A_FOLDER = _names("", "upload_folder upload_large_folder copytree move")
REMOVE_FILES = ("rename", "replace", "move", "remove", "unlink", "rmtree")
ASK_THE_HUB = _names(
    "",
    """from_pretrained pipeline load_adapter load_lora_weights load_dataset hf_hub_download snapshot_download
    list_repo_files list_repo_commits repo_info model_info dataset_info repo_exists file_exists create_tag create_branch
    SentenceTransformer""",
)
METHODS_READING_NO_FILE = _names(
    "",
    """step zero_grad backward train eval to cuda update append extend pop add clear close flush write log reset scale
    unscale_ set_description set_postfix set_epoch get_last_lr add_scalar state_dict parameters named_parameters""",
)
CALLED_UNSEEN = (
    "__getitem__",
    "__iter__",
    "__next__",
    "__len__",
    "__call__",
    "__enter__",
    "__exit__",
    "__contains__",
    "__getattr__",
)
"""The methods that Python calls, with no call to show for it."""
MAKE_TEXT = ("__str__", "__repr__", "__format__")
"""Those that it calls for any object that is printed, logged or formatted."""

# What writes to an open file that it is given, and does nothing else.
WRITE_TO_FILE = (
    _names("", "json.dump pickle.dump yaml.dump yaml.safe_dump builtins.print pprint.pprint torch.save numpy.save")
    | _names("csv.", "writer DictWriter")
    | {"omegaconf.OmegaConf.save"}
)
LOGGING_METHODS = _names("", "print debug info warning error")

# What changes an argument, among the libraries that have tables.
CHANGE_ARGUMENTS = re.compile(
    r"(random|numpy\.random|heapq|bisect|operator|torch\.nn\.init|torch\.distributed)\.[a-z_.]+$|builtins\.(next|iter|map)$"
    r"|numpy\.(put\w*|copyto|place|fill_diagonal)$|torch\.optim\.|torch\.nn\.Parameter|omegaconf\.OmegaConf\.update"
    r"|functools\.partial|threading\.|types\.SimpleNamespace|argparse\.Namespace"
)
# The methods that change a library's object, such as a model, a tokenizer or a configuration.
CHANGING_METHODS = re.compile(
    r"(?!requires_grad_$)(\w*[^_]_|(append|extend|insert|add|update|setdefault|pop|remove|clear|merge|load|resize|set|apply"
    r"|register_buffer|register_parameter|train_from|__set\w+)(_\w+)?)$"
)

# What makes a way for processes to affect each other, unless its qualified name starts in one of the ways below.
CHANNELS = _names(
    "",
    """TCPStore FileStore PrefixStore _get_default_store Queue SimpleQueue JoinableQueue Pipe Event Barrier Manager
    Value Array""",
)
IN_ONE_PROCESS = ("torch.cuda.", "torch.Event", "queue.", "threading.", "asyncio.", "datasets.")
LOADS = _names("", "load load_file open read_text read_bytes read_csv read_json read_parquet loadtxt load_from_disk")
"""The last names of the usual ways to read a file."""
HAS_OWN_MODULE = re.compile(r"AveragedModel|\w*(Ema|EMA)([A-Z]\w*)?")
"""Classes that keep a copy of a model in `module`, as DDP does."""

# Context managers that let all ranks through together, and swallow no error.
PLAIN_CONTEXTS = _names(
    "",
    """open no_grad enable_grad inference_mode set_grad_enabled autocast accumulate no_sync nullcontext tqdm trange
    profile record_function device sdpa_kernel""",
)
# Decorators that call a function whenever they are called, with the same arguments.
PLAIN_DECORATORS = _names("", "no_grad enable_grad inference_mode autocast record staticmethod classmethod override")
# Decorators that make a function the program's command, which is given its options.
COMMAND_DECORATORS = re.compile(r"click\.\w+|hydra\.main")

# Attributes of the libraries' objects that are the same on all ranks, and some that are not.
SHARED_ATTRIBUTES = _names(
    "",
    """sync_gradients num_processes world_size use_distributed distributed_type mixed_precision global_step
    current_epoch gradient_accumulation_steps""",
)
OWN_ATTRIBUTES = _names("", "device grad environ stdin stdout stderr")
SHARED_VARIABLES = _names("", "WORLD_SIZE SLURM_NTASKS SLURM_JOB_ID MASTER_ADDR MASTER_PORT HF_TOKEN")

NODE_LOCAL_PATH = re.compile(
    r"/(tmp|temp|dev|proc|sys|run|var|raid|nvme\w*|ssd\w*|\w*scratch\w*|local\w*|mnt/(local|nvme|ssd|tmp|scratch)\w*)(/|$)|~/\.cache"
)
"""Folders that each node usually has for itself."""
NODE_LOCAL_NAME = re.compile(r"(?i)(^|_)(tmp|temp|scratch|local|node|shm|cache)_?(dir|path|folder|root|disk)")
IMPORTABLE_SUFFIXES = (".py", ".pyc", ".so", ".pyd", ".cpp", ".cu")
SHARDING_WORDS = _names(
    "",
    """tp_plan tp_size device_mesh parallelism_config parallelize_module init_device_mesh new_group process_group
    deepspeed fsdp fsdp_plugin deepspeed_plugin ZeroRedundancyOptimizer LocalSGD register_comm_hook PipelineStage
    _set_params_and_buffers_to_ignore_for_model""",
)
"""With any of these in a program, the ranks may hold different parts of a model."""
