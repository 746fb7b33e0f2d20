"""Ranks with DataLoader workers, which the script starts itself: `loading.py METHOD [bad]`."""

import os
import sys

import torch.distributed as dist
import torch.multiprocessing as mp
from torch.utils.data import DataLoader


class Rows:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        row = {"index": index}  # @item
        if "bad" in sys.argv and index > 0:
            raise KeyError("label")  # @raise
        return row  # @row


def collate(rows):
    monitored = hasattr(sys, "monitoring") and sys.monitoring.get_tool(sys.monitoring.DEBUGGER_ID)  # @collate
    return rows[0]["index"], bool(monitored or sys.gettrace())


def main(rank, size, method, timeout):
    dist.init_process_group("gloo", rank=rank, world_size=size)
    options = {"multiprocessing_context": method, "persistent_workers": True, "timeout": timeout}
    loader = DataLoader(Rows(), num_workers=2, collate_fn=collate, **options)
    for epoch in range(2):
        batches = []
        for batch in loader:  # @next
            batches.append(batch)  # @got
            dist.barrier()  # @barrier
        print("epoch", epoch, batches)  # @epoch
    dist.barrier()


if __name__ == "__main__":
    size = int(os.environ.get("SIZE", 2))  # @before
    mp.start_processes(main, (size, sys.argv[1], 0.001), size, start_method="fork")  # @spawn
