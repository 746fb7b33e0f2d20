"""Calls a function as soon as the program has imported a module."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from .. import stacks

Patch = Callable[[ModuleType], None]


class ImportWatcher:
    def __init__(self, patches: dict[str, Patch], on_error: Callable[[str, Exception], None]) -> None:
        self._patches = patches
        self._on_error = on_error

    def install(self) -> None:
        for name in self._patches.keys() & sys.modules.keys():
            self._apply(name, sys.modules[name])
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._patches:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None or not hasattr(spec.loader, "__dict__"):
            return spec
        loader, execute = spec.loader, spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            try:
                execute(module)
            except BaseException as error:
                stacks.hide_own_frames(error)
                raise
            if module.__name__ == name:
                self._apply(name, module)

        vars(loader)["exec_module"] = execute_and_patch
        return spec

    def _apply(self, name: str, module: ModuleType) -> None:
        try:
            self._patches[name](module)
        except Exception as error:
            self._on_error(name, error)
