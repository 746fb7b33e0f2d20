"""Cross-validation that rewrites a status page after every step."""

import torch
from accelerate import Accelerator
from good_status import publish

accelerator = Accelerator()
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
model, optimizer = accelerator.prepare(model, optimizer)
done = 0
for fold in range(10):
    for epoch in range(20):
        for x in torch.randn(16, 4, 8):
            accelerator.backward(model(x).square().mean())
            optimizer.step()
            optimizer.zero_grad()
            done += 1
            if accelerator.is_main_process:
                publish("status.html", fold, epoch, done)
accelerator.end_training()
