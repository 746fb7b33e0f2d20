"""Accelerate training loop with automatically numbered checkpoints."""

import torch
from accelerate import Accelerator
from accelerate.utils import ProjectConfiguration, set_seed
from torch.utils.data import DataLoader

SAVE_EVERY = 3

project = ProjectConfiguration(project_dir="run", automatic_checkpoint_naming=True)
acc = Accelerator(project_config=project)
set_seed(3)

model = torch.nn.Linear(4, 4)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
loader = DataLoader(torch.randn(64, 4), batch_size=4, shuffle=True)
model, optimizer, loader = acc.prepare(model, optimizer, loader)

for step, batch in enumerate(loader, start=1):
    loss = torch.nn.functional.mse_loss(model(batch), batch)
    acc.backward(loss)
    optimizer.step()
    optimizer.zero_grad()

    if step % SAVE_EVERY == 0:
        acc.save_state()
        acc.print(f"checkpoint at step {step}")

acc.end_training()
