"""Reads how a program is launched from the accelerate and DeepSpeed configuration files near it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from rankwise.analysis.project import Strategy
from rankwise.checker.files import read_text

_MAX_CONFIG_BYTES = 64_000
_MAX_CONFIGS_READ = 1000
_HOLDS_CONFIGS = re.compile(r"conf|cfg|recipe|script|launch|slurm|accelerate|deepspeed|fsdp", re.IGNORECASE)
_COMMENT = re.compile(r"(?m)(?:^|\s)#.*")
_DISTRIBUTED_TYPE = re.compile(r"""\bdistributed_type["']?\s*:\s*["']?(\w+)""")
_UNSHARDED_FSDP = re.compile(r"""fsdp_(?:sharding_strategy|reshard_after_forward)["']?\s*:\s*["']?(?:NO_SHARD|3)\b""")
_ZERO_STAGE = re.compile(r"""\b(?:zero_)?stage["']?\s*:\s*["']?(\d)""")
_DEEPSPEED_KEY = re.compile(r"""(?m)(?:^|["'])(?:zero_optimization|train_micro_batch_size_per_gpu)["']?\s*:""")
_DEEPSPEED_FILE = re.compile(r"""deepspeed_config_file["']?\s*:\s*["']?([^\s"',]+)""")


def may_name_strategy(path: Path) -> bool:
    text = _uncommented(path)
    return bool(_DISTRIBUTED_TYPE.search(text) or _DEEPSPEED_KEY.search(text))


class Configs:
    """A configuration file belongs to the nearest folder above it that holds programs, and applies to them all."""

    def __init__(self, root: Path, configs: Iterable[Path], programs: Iterable[Path]) -> None:
        self._root = root
        with_programs = self.with_programs = {root}
        for program in programs:
            folder = program.parent
            while folder not in with_programs:
                with_programs.add(folder)
                folder = folder.parent
        self._owned: defaultdict[Path, list[Path]] = defaultdict(list)
        for config in configs:
            for folder in config.parents:
                if folder in with_programs:
                    self._owned[folder].append(config)
                    # configs/ and scripts/ serve the code beside them, even if they hold some Python too.
                    if folder == root or not _HOLDS_CONFIGS.search(folder.name):
                        break
        self._read: dict[Path, tuple[Strategy, ...]] = {}

    def near(self, program: Path) -> tuple[Strategy, ...]:
        for folder in program.parents:
            if folder in self._owned and folder not in self._read:
                likeliest = sorted(self._owned[folder], key=lambda path: not _HOLDS_CONFIGS.search(self._name(path)))
                strategies = (self._strategy(path) for path in likeliest[:_MAX_CONFIGS_READ])
                self._read[folder] = tuple(sorted(filter(None, strategies), key=lambda strategy: strategy.origin))
            if self._read.get(folder):
                return self._read[folder]
        return ()

    def has_used(self, path: Path) -> bool:
        origins = (self._root / strategy.origin for read in self._read.values() for strategy in read)
        return any(origin.is_relative_to(path) for origin in origins)

    def _name(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()

    def _strategy(self, path: Path) -> Strategy | None:
        text = _uncommented(path)
        origin = self._name(path)
        launched = _DISTRIBUTED_TYPE.search(text)
        kind = launched[1].upper() if launched else ""
        if kind == "FSDP":
            return Strategy("fsdp", origin, sharded=not _UNSHARDED_FSDP.search(text))
        if kind.startswith("MULTI_"):
            return Strategy("ddp", origin)
        if kind != "DEEPSPEED" and (kind or not _DEEPSPEED_KEY.search(text)):
            return None
        if named := _DEEPSPEED_FILE.search(text):
            for place in (self._root / named[1], path.parent / named[1], path.parent / Path(named[1]).name):
                text += _uncommented(place)
        stage = _ZERO_STAGE.search(text)
        return Strategy("deepspeed", origin, sharded=stage is not None and stage[1] == "3")


def _uncommented(path: Path) -> str:
    text = "" if "\0" in str(path) else read_text(path, _MAX_CONFIG_BYTES)
    return _COMMENT.sub("", text) if "#" in text else text
