"""The lists of what a wrapper has, against real wrappers."""

import pytest
import torch
import torch.distributed as dist
from torch import nn

from rankwise.libraries.pytorch import DDP_ATTRIBUTES, PRIVATE_ATTRIBUTES, STRUCTURE, WRAPPER_ATTRIBUTES

# DataParallel sets these only where there is a GPU.
WITH_A_GPU = {"dim", "output_device", "src_device_obj"}


@pytest.fixture(scope="module")
def ddp():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield nn.parallel.DistributedDataParallel(nn.BatchNorm1d(1))
    dist.destroy_process_group()


def public(wrapper):
    return {name for name in dir(wrapper) if not name.startswith("_")}


def test_ddp_has_exactly_the_listed_attributes(ddp):
    """`device_mesh` is there only if one was given."""
    only_data_parallel = public(nn.DataParallel) - public(type(ddp)) | {"src_device_obj"}
    assert public(ddp) | {"device_mesh"} == DDP_ATTRIBUTES - only_data_parallel


def test_data_parallel_has_exactly_the_listed_attributes():
    assert public(nn.DataParallel(nn.Linear(1, 1))) | WITH_A_GPU == WRAPPER_ATTRIBUTES


def test_ddp_has_exactly_the_listed_private_attributes(ddp):
    """The other two are set under `join`, or belong to older versions."""
    private = {name for name in dir(ddp) if name.startswith("_") and not name.startswith("__")}
    assert private | {"_authoritative_rank", "_rebuild_buckets"} == PRIVATE_ATTRIBUTES


def test_structure_is_that_of_a_tensor_or_a_batch():
    assert {name for name in STRUCTURE if not hasattr(torch.ones(1), name) and not hasattr({}, name)} == set()
