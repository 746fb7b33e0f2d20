"""Rank 0 and the other ranks call the same collectives from different branches."""

import torch
import torch.distributed as dist


def share_config(rank):
    if rank == 0:
        box = [{"lr": 0.01, "width": 4}]
        dist.broadcast_object_list(box, src=0)
        return box[0]
    box = [None]
    dist.broadcast_object_list(box, src=0)
    return box[0]


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    config = share_config(rank)
    score = torch.full((config["width"],), float(rank))

    if rank == 0:
        parts = [torch.empty_like(score) for _ in range(dist.get_world_size())]
        dist.gather(score, gather_list=parts, dst=0)
        print("scores", [part[0].item() for part in parts])
    else:
        dist.gather(score, dst=0)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
