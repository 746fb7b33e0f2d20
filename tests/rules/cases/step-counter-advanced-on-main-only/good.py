"""Evaluate every few steps, counting steps next to the progress bar."""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader
from tqdm.auto import tqdm

EVAL_EVERY = 3


def evaluate(model, loader, accelerator):
    model.eval()
    with torch.no_grad():
        errors = [accelerator.gather_for_metrics((model(x) - x).abs().mean(dim=1)) for x in loader]
    model.train()
    return torch.cat(errors).mean().item()


def main():
    accelerator = Accelerator()
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    train_dl = DataLoader(torch.randn(48, 4), batch_size=4, shuffle=True)
    eval_dl = DataLoader(torch.randn(16, 4), batch_size=4)
    model, optimizer, train_dl, eval_dl = accelerator.prepare(model, optimizer, train_dl, eval_dl)

    bar = tqdm(total=len(train_dl), disable=not accelerator.is_main_process)
    completed = 0
    for batch in train_dl:
        accelerator.backward((model(batch) - batch).square().mean())
        optimizer.step()
        optimizer.zero_grad()
        completed += 1
        if accelerator.is_main_process:
            bar.update(1)
        if completed > 0 and completed % EVAL_EVERY == 0:
            error = evaluate(model, eval_dl, accelerator)
            accelerator.print(f"step {completed}: error {error:.3f}")
    accelerator.wait_for_everyone()
    accelerator.end_training()


if __name__ == "__main__":
    main()
