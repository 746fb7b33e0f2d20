"""Train a bag-of-tokens model on ragged sequences in two spawned processes."""

import os

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, DistributedSampler


def pad_batch(rows):
    return pad_sequence(rows, batch_first=True)


def worker(rank, world_size):
    dist.init_process_group("gloo", rank=rank, world_size=world_size)
    sequences = [torch.arange(1, 3 + i % 5) for i in range(16)]
    sampler = DistributedSampler(sequences)
    loader = DataLoader(
        sequences,
        batch_size=4,
        sampler=sampler,
        num_workers=1,
        collate_fn=pad_batch,
    )
    model = DDP(torch.nn.EmbeddingBag(10, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(1):
        sampler.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29790")
    mp.spawn(worker, args=(2,), nprocs=2)
