"""Reads how a program is launched from the accelerate and DeepSpeed configuration files near it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from rankwise.analysis.project import Strategy
from rankwise.checker.launch_configs import Config, read_config, sections, setting

_MAX_CONFIGS_READ = 1000
_HOLDS_CONFIGS = re.compile(r"conf|cfg|recipe|script|launch|slurm|accelerate|deepspeed|fsdp", re.IGNORECASE)
_DEEPSPEED_KEYS = ("zero_optimization", "train_micro_batch_size_per_gpu")
_KEYS = ("distributed_type", *_DEEPSPEED_KEYS)


def may_name_strategy(path: Path) -> bool:
    return _launch_section(path) is not None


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
        config = _launch_section(path)
        if config is None:
            return None
        origin = self._name(path)
        kind = (setting(config, "distributed_type") or "").upper()
        if kind == "FSDP":
            # FSDP numbers its strategies from 1, and the third is NO_SHARD.
            sharding = _first([config], "fsdp_sharding_strategy", "fsdp_reshard_after_forward")
            return Strategy("fsdp", origin, sharded=sharding not in ("NO_SHARD", "3"))
        if kind.startswith("MULTI_"):
            return Strategy("ddp", origin)
        if kind != "DEEPSPEED" and (kind or not any(key in config for key in _DEEPSPEED_KEYS)):
            return None
        configs = [config]
        if named := _first(configs, "deepspeed_config_file"):
            places = (self._root / named, path.parent / named, path.parent / Path(named).name)
            configs += filter(None, map(read_config, places))
        return Strategy("deepspeed", origin, sharded=_first(configs, "zero_stage", "stage") == "3")


def _launch_section(path: Path) -> Config | None:
    """The part of a file that is accelerate's or DeepSpeed's configuration."""
    config = read_config(path, mentioning=_KEYS) or {}
    return next((section for key in _KEYS for section in sections(config) if key in section), None)


def _first(configs: Iterable[Config], *names: str) -> str | None:
    """The first value that any of these settings has, at any depth."""
    values = (setting(section, name) for config in configs for section in sections(config) for name in names)
    return next(filter(None, values), None)
