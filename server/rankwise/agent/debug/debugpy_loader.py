"""Loads our own debugpy into the process, without putting its neighbours on the program's path."""

import ctypes
import importlib
import importlib.util
import os
import sys
from typing import Any

from .. import stacks


def load(folder: str) -> None:
    os.environ.setdefault("PYDEVD_DISABLE_FILE_VALIDATION", "1")
    # pydevd's advice about slow evaluations does not fit one that waits for other ranks.
    os.environ.setdefault("PYDEVD_WARN_EVALUATION_TIMEOUT", "86400")
    os.environ.setdefault("PYDEVD_WARN_SLOW_RESOLVE_TIMEOUT", "86400")
    if "debugpy" not in sys.modules:
        spec = importlib.util.spec_from_file_location("debugpy", os.path.join(folder, "__init__.py"))
        assert spec and spec.loader
        sys.modules["debugpy"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["debugpy"])
    debugpy: Any = sys.modules["debugpy"]
    stacks.hidden_folders.append(os.path.dirname(debugpy.__file__) + os.sep)
    importlib.import_module("debugpy._vendored.force_pydevd")
    if sys.platform == "linux":
        # Without cached bytecode, compiling pydevd leaves much freed heap behind.
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    # A script may still have the lines that it was debugged with before. They would open a port and wait on it.
    debugpy.listen = debugpy.connect = debugpy.wait_for_client = lambda *args, **kwargs: None
