"""Gradient accumulation over four micro-batches with accelerate."""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader


def train(accelerator, model, optimizer, loader):
    for batch in loader:
        with accelerator.accumulate(model):
            loss = (model(batch) - batch).square().mean()
            loss.backward()  # expect: plain-backward
            if accelerator.sync_gradients:
                norm = accelerator.clip_grad_norm_(model.parameters(), 100.0)
                accelerator.print(f"gradient norm {norm:.4f}")
            optimizer.step()
            optimizer.zero_grad()


def main():
    accelerator = Accelerator(gradient_accumulation_steps=4)
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loader = DataLoader(torch.randn(32, 4), batch_size=4, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    train(accelerator, model, optimizer, loader)
    accelerator.end_training()


if __name__ == "__main__":
    main()
