"""Train with accelerate and report whether the replicas agree afterwards."""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

accelerator = Accelerator()

torch.manual_seed(0)
features = torch.randn(64, 4)
targets = features.sum(dim=1, keepdim=True)
loader = DataLoader(TensorDataset(features, targets), batch_size=8, shuffle=True)
model = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
torch.manual_seed(accelerator.process_index)

for x, y in loader:
    accelerator.backward(torch.nn.functional.mse_loss(model(x), y))
    optimizer.step()
    optimizer.zero_grad()

checksum = sum(p.detach().sum() for p in model.parameters()).reshape(1)
checksums = accelerator.gather(checksum)
accelerator.print("batches per process:", len(loader), "checksums:", checksums.tolist())
accelerator.end_training()
