"""Cache a feature file once, then standardise it with statistics from all ranks."""

import os

import torch
from accelerate import Accelerator

CACHE = "features.pt"

accelerator = Accelerator()


def global_mean(rows):
    return accelerator.reduce(rows.mean(dim=0), reduction="mean")


with accelerator.main_process_first():
    if accelerator.is_main_process and not os.path.exists(CACHE):
        torch.save(torch.randn(64, 4) + 5, CACHE)
    features = torch.load(CACHE, map_location="cpu")
    shard = features.chunk(accelerator.num_processes)[accelerator.process_index]
    mean = global_mean(shard)  # expect: collective-in-main-first

centred = shard - mean
accelerator.print(f"centred {len(centred)} rows per rank around {mean.mean():.1f}")
accelerator.end_training()
