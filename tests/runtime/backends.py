"""The backends that the hang and failure tests run on, as the tests see them."""

import importlib.metadata
import os
from dataclasses import dataclass

from tests.nccl.model import PROFILES, VARIABLES

BACKEND_VARIABLE = "RANKWISE_TEST_BACKEND"
"""Tells a script which to use. Set for pytest, it limits the tests to that one; `cuda` is the real NCCL."""


def torch_version():
    try:
        return tuple(map(int, importlib.metadata.version("torch").split(".")[:2]))
    except importlib.metadata.PackageNotFoundError:
        return ()


@dataclass(frozen=True)
class Backend:
    name: str
    """`gloo`, `cuda`, or a profile of the stand-in for NCCL."""

    @property
    def variables(self):
        gpus = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")} if self.is_real_gpu else {}
        return {BACKEND_VARIABLE: self.name, **VARIABLES.get(self.name, {}), **gpus}

    @property
    def is_real_gpu(self):
        return self.name == "cuda"

    @property
    def is_nccl(self):
        return self.name != "gloo"

    @property
    def blocks(self):
        """Whether a rank waits inside the call of a collective."""
        return self.name in ("gloo", "blocking")

    @property
    def records(self):
        if self.name == "gloo":
            return torch_version() >= (2, 9)
        return self.name in ("cuda", "2.13", "2.4")

    @property
    def shows_waits(self):
        """Otherwise only counters are known of what a rank has queued, and a deadlock is no more than a stall."""
        return self.records or self.blocks


def chosen():
    names = [os.environ[BACKEND_VARIABLE]] if BACKEND_VARIABLE in os.environ else ["gloo", *PROFILES]
    return [Backend(name) for name in names]


def on_real_gpus():
    return chosen() == [Backend("cuda")]
