"""Workers that Ray starts with one visible GPU each."""

import ray
import torch
import torch.distributed as dist


@ray.remote(num_gpus=1)
class Worker:
    def join(self, rank, world_size, address):
        torch.cuda.set_device(0)
        dist.init_process_group("nccl", init_method=address, rank=rank, world_size=world_size)
        self.model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4).cuda())
