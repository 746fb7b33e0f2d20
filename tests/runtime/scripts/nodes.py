"""Jobs of several nodes, under torchrun: `nodes.py SCENE`. The last rank is the odd one."""

import os
import signal
import sys

import torch
import torch.distributed as dist

from tests.runtime.scripts.waiting import wait

dist.init_process_group("gloo")
scene, values = sys.argv[1], torch.ones(2)
dist.all_reduce(values)
print("joined", flush=True)
if dist.get_rank() == dist.get_world_size() - 1:
    if scene == "deadlock":
        dist.all_reduce(values)  # @surplus
    elif scene == "slow":
        wait()  # @slow
    elif scene == "killed":
        wait()
        os.kill(os.getpid(), signal.SIGKILL)
dist.barrier()  # @barrier
print("finished", flush=True)
dist.destroy_process_group()
