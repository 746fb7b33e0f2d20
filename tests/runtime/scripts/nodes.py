"""Jobs of several nodes, under torchrun: `nodes.py SCENE`. The last rank is the odd one."""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist

from tests.runtime.scripts.waiting import wait

dist.init_process_group("gloo")
scene, values = sys.argv[1], torch.ones(2)
dist.all_reduce(values)
print("joined", flush=True)
while scene == "trains" and values[0]:
    values.fill_(not os.path.exists("stop"))
    dist.all_reduce(values, dist.ReduceOp.MIN)
    time.sleep(0.05)
if dist.get_rank() == dist.get_world_size() - 1:
    if scene == "deadlock":
        dist.all_reduce(values)  # @surplus
    elif scene in ("slow", "trains"):
        wait()  # @slow
    elif scene == "killed":
        wait()
        os.kill(os.getpid(), signal.SIGKILL)
dist.barrier()  # @barrier
print("finished", flush=True)
dist.destroy_process_group()
