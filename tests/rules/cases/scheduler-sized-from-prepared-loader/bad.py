"""Linear learning-rate decay that should reach zero at the very last step."""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader
from transformers import get_linear_schedule_with_warmup

EPOCHS = 4

accelerator = Accelerator()
torch.manual_seed(0)

model = torch.nn.Linear(4, 4)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
train_loader = DataLoader(torch.randn(64, 4), batch_size=4, shuffle=True)
model, optimizer, train_loader = accelerator.prepare(model, optimizer, train_loader)

total_steps = EPOCHS * len(train_loader)
scheduler = get_linear_schedule_with_warmup(optimizer, 0, total_steps)  # expect: scheduler-length-mismatch
scheduler = accelerator.prepare(scheduler)

for epoch in range(EPOCHS):
    for batch in train_loader:
        accelerator.backward((model(batch) - batch).square().mean())
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
    accelerator.print(f"epoch {epoch}: lr {scheduler.get_last_lr()[0]:.3f}")

accelerator.end_training()
