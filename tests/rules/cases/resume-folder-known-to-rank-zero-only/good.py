"""Continue the last run if its folder holds a checkpoint."""

import torch
import torch.distributed as dist
from good_runs import restore, run_folder
from torch.nn.parallel import DistributedDataParallel as DDP

STEPS = 6


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    model = DDP(torch.nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    folder = run_folder("experiments", "baseline")
    first = restore(folder, model.module, optimizer)
    rng = torch.Generator().manual_seed(rank)

    for step in range(first, STEPS):
        x = torch.randn(8, 4, generator=rng)
        optimizer.zero_grad()
        (model(x) - x).square().mean().backward()
        optimizer.step()
        if step == 2 and rank == 0:
            state = {"model": model.module.state_dict(), "optimizer": optimizer.state_dict(), "step": step + 1}
            torch.save(state, folder / "last.pt")
    dist.barrier()
    print("RESULT finished, started at step", first)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
