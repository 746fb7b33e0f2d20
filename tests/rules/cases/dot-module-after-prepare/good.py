"""Fit a regressor with accelerate on however many processes are available."""

import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(6, 1)

    def forward(self, x):
        return self.head(x)


accelerator = Accelerator()
torch.manual_seed(0)
net = Regressor()
sgd = torch.optim.SGD(net.parameters(), lr=0.05)
data = DataLoader(TensorDataset(torch.randn(32, 6), torch.randn(32, 1)), batch_size=8)
net, sgd, data = accelerator.prepare(net, sgd, data)

for x, y in data:
    accelerator.backward(nn.functional.mse_loss(net(x), y))
    sgd.step()
    sgd.zero_grad()

head = accelerator.unwrap_model(net).head
accelerator.print("head norm", head.weight.norm().item())
accelerator.end_training()
