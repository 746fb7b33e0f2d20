"""A pipeline in which each rank receives from the previous one and sends to the next."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
last = dist.get_world_size() - 1

torch.manual_seed(rank)
stage = torch.nn.Linear(4, 4).eval()

with torch.no_grad():
    for micro_batch in range(3):
        if rank == 0:
            hidden = torch.randn(2, 4)
        else:
            hidden = torch.empty(2, 4)
            dist.recv(hidden, src=rank - 1)

        hidden = stage(hidden)

        if rank != last:
            dist.send(hidden, dst=rank + 1)
        else:
            print(f"micro-batch {micro_batch}: norm {hidden.norm():.3f}")

dist.barrier()
dist.destroy_process_group()
