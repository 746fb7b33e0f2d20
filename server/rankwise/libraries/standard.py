"""The standard library, and the command-line frameworks that call a program's main function."""

from rankwise.libraries import types
from rankwise.libraries.vocabulary import Call, Library, Meaning, Role, Trait

_LOCK = Call(role=Role.REGION, traits=Trait.LOCKED)
_P = types.PATH
_CLOCKS = ("time.time", "time.time_ns", "time.perf_counter", "time.monotonic", "time.strftime", "time.process_time")
_DATES = ("datetime.datetime.now", "datetime.datetime.utcnow", "datetime.datetime.today")
_PER_PROCESS = (
    *("os.getpid", "socket.gethostname", "platform.node", "uuid.uuid1", "uuid.uuid4", "io.BytesIO", "io.StringIO"),
    *("tempfile.mkdtemp", "tempfile.mkstemp", "tempfile.mktemp", "tempfile.TemporaryDirectory"),
    *("tempfile.NamedTemporaryFile", "tempfile.TemporaryFile", "secrets.token_hex", "secrets.token_urlsafe"),
)
_CONFIGURATIONS = ("json.load", "yaml.load", "yaml.safe_load", "yaml.full_load", "omegaconf.OmegaConf.load")

LIBRARY = Library(
    packages=("fire", "typer", "absl", "hydra", "filelock", "yaml", "omegaconf"),
    calls={
        "builtins.open": Call("file mode", Role.OPEN),
        "io.open": Call("file mode", Role.OPEN),
        "gzip.open": Call("filename mode", Role.OPEN),
        "os.makedirs": Call("name mode exist_ok", writes="name", action="create"),
        "os.mkdir": Call("path", writes="path", action="create"),
        **{name: Call("path", writes="path", action="delete") for name in ("os.remove", "os.unlink", "os.rmdir")},
        **{name: Call("src dst", writes="src dst") for name in ("os.rename", "os.replace", "shutil.move")},
        "os.symlink": Call("src dst", writes="dst", action="create"),
        "shutil.rmtree": Call("path ignore_errors", writes="path", action="delete"),
        **{
            f"shutil.{name}": Call("src dst", writes="dst", reads="src")
            for name in ("copy", "copy2", "copyfile", "copytree")
        },
        "os.chdir": Call("path"),
        "os.path.join": Call(role=Role.PATH),
        **{name: Call(role=Role.FIRST_ARGUMENT) for name in ("os.path.abspath", "os.path.expanduser", "os.fspath")},
        **{f"os.path.{name}": Call(role=Role.EXISTS) for name in ("exists", "isfile", "isdir")},
        _P: Call(role=Role.PATH, makes=_P),
        f"{_P}.joinpath": Call(role=Role.PATH, makes=_P),
        **{f"{_P}.{name}": Call(role=Role.RECEIVER) for name in ("resolve", "absolute", "expanduser", "as_posix")},
        f"{_P}.open": Call("mode", Role.OPEN),
        f"{_P}.rename": Call("target", writes="self target"),
        **{f"*.{name}": Call(role=Role.EXISTS) for name in ("exists", "is_file", "is_dir")},
        "*.mkdir": Call("mode parents exist_ok", writes="self", action="create"),
        "*.write_text": Call(writes="self"),
        "*.write_bytes": Call(writes="self"),
        "*.unlink": Call("missing_ok", writes="self", action="delete"),
        "*.read_text": Call(reads="self"),
        "*.read_bytes": Call(reads="self"),
        "os.getenv": Call("key default", Role.ENVIRONMENT),
        "os.environ.get": Call("key default", Role.ENVIRONMENT),
        "os.environ.setdefault": Call("key value", Role.ENVIRONMENT),
        **{name: Call(role=Role.CLOCK) for name in (*_CLOCKS, *_DATES)},
        **{name: Call(role=Role.PER_PROCESS) for name in _PER_PROCESS},
        "random.seed": Call("a", Role.SEED, generators="random"),
        **{
            f"random.{name}": Call(role=Role.RANDOM, generators="random")
            for name in ("random", "randint", "randrange", "choice", "choices", "uniform", "sample")
        },
        **{name: Call("status", Role.EXIT) for name in ("sys.exit", "os._exit")},
        "os.abort": Call(role=Role.EXIT),
        **{name: Call("code", Role.EXIT) for name in ("builtins.exit", "builtins.quit")},
        "multiprocessing.Process": Call("group target name args", Role.PROCESS),
        "multiprocessing.set_start_method": Call("method", Role.START_METHOD),
        "multiprocessing.get_context": Call("method", Role.FIRST_ARGUMENT),
        **{name: Call(role=Role.NAMESPACE) for name in ("types.SimpleNamespace", "argparse.Namespace")},
        "*.add_argument": Call(role=Role.DECLARE_OPTION),
        **{f"*.{name}": Call(role=Role.PARSE_OPTIONS) for name in ("parse_args", "parse_known_args")},
        **{name: Call(role=Role.CONFIGURATION) for name in _CONFIGURATIONS},
        **{f"collections.{name}": Call(role=Role.DICTIONARY) for name in ("OrderedDict", "defaultdict")},
        **{
            f"multiprocessing.{name}": Call(gives=Meaning.OWN_PROCESS) for name in ("current_process", "parent_process")
        },
        "urllib.request.urlretrieve": Call("url filename", writes="filename"),
        "functools.partial": Call(role=Role.PARTIAL),
        "contextlib.contextmanager": Call("func", Role.CONTEXT_MANAGER),
        "dataclasses.replace": Call("obj", Role.REPLACE),
        "copy.deepcopy": Call("x", Role.ADAPT),
        "typing.cast": Call("typ val", Role.FIRST_ARGUMENT),
        **{f"itertools.{name}": Call("iterable", Role.ITERATE) for name in ("cycle", "islice")},
        **{name: Call(role=Role.INVOKE) for name in ("fire.Fire", "typer.run", "absl.app.run")},
        **dict.fromkeys(("iopath.common.file_io.file_lock", "portalocker.Lock", "fasteners.InterProcessLock"), _LOCK),
    },
    patterns={r"filelock\.\w*Lock": _LOCK},
    attributes={"os.environ": types.ENVIRONMENT},
)

# What launchers put into the environment.
VARIABLES = {
    **dict.fromkeys(("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"), Meaning.RANK),
    **dict.fromkeys(
        ("LOCAL_RANK", "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"), Meaning.LOCAL_RANK
    ),
    **dict.fromkeys(("GROUP_RANK", "NODE_RANK", "SLURM_NODEID"), Meaning.NODE),
    **dict.fromkeys(("WORLD_SIZE", "SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"), Meaning.WORLD_SIZE),
}
# Arguments that make a repeated creation or deletion harmless.
TOLERANT = ("exist_ok", "missing_ok", "ignore_errors", "dirs_exist_ok")
MEDIA_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".wav", ".flac", ".mp3", ".mp4")
