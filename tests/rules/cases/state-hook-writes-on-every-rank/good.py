"""Keeps the running feature statistics beside each saved state."""

import os

import torch
from accelerate import Accelerator


def main():
    accelerator = Accelerator()
    statistics = {"mean": torch.zeros(8), "scale": torch.ones(8)}

    def add_statistics_hook(models, weights, folder):
        if accelerator.is_main_process:
            torch.save(statistics, os.path.join(folder, "statistics.pt"))

    accelerator.register_save_state_pre_hook(add_statistics_hook)
    model = accelerator.prepare(torch.nn.Linear(8, 1))
    accelerator.backward(model(torch.randn(4, 8)).sum())
    accelerator.save_state("state")
    accelerator.end_training()


if __name__ == "__main__":
    main()
