"""Even and odd ranks each reduce inside their own process group."""

import torch
import torch.distributed as dist


def main():
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    even_ranks = list(range(0, world, 2))
    odd_ranks = list(range(1, world, 2))
    even_group = dist.new_group(even_ranks)
    odd_group = dist.new_group(odd_ranks)

    value = torch.tensor([rank + 1.0])
    if rank in even_ranks:
        dist.all_reduce(value, group=even_group)
        dist.barrier(group=even_group)
    else:
        dist.broadcast(value, src=odd_ranks[0], group=odd_group)

    dist.all_reduce(value)
    print(f"rank {rank}: {value.item()}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
