"""First one process pretends to have two GPUs. Then two ranks train, and only rank 0 calls a barrier."""

import os

import torch
from transformers import Trainer, TrainingArguments


class Regression(Trainer):
    def compute_loss(self, model, inputs, **_):
        loss = model(inputs["input"]).square().mean()
        if self.state.global_step == 2 and self.accelerator.is_main_process:
            self.accelerator.wait_for_everyone()  # @wait
        return loss


def main(rank=None):
    if rank is not None:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    arguments = TrainingArguments(
        "run", per_device_train_batch_size=1, max_steps=4, use_cpu=True, report_to="none", save_strategy="no"
    )
    if rank is None:
        arguments._n_gpu = 2
    Regression(torch.nn.Linear(2, 1), arguments, train_dataset=[{"input": torch.ones(2)}] * 16).train()  # @train


if __name__ == "__main__":
    alone = torch.multiprocessing.get_context("fork").Process(target=main)
    alone.start()
    alone.join()
    torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
