"""Plain DDP. The main process saves the state, and a hook adds the curriculum's level."""

import os

import torch
from accelerate import Accelerator


def main():
    accelerator = Accelerator()
    model = accelerator.prepare(torch.nn.Linear(8, 1))
    level = 3

    def add_level_hook(models, weights, folder):
        accelerator.print("saving level", level)
        torch.save({"level": level}, os.path.join(folder, "level.pt"))

    accelerator.register_save_state_pre_hook(add_level_hook)
    accelerator.backward(model(torch.randn(4, 8)).sum())
    if accelerator.is_main_process:
        accelerator.save_state("state")  # expect: rank-guarded-save hint
    accelerator.end_training()


if __name__ == "__main__":
    main()
