"""One trunk with several heads."""

import torch
from accelerate import Accelerator


class ManyHeads(torch.nn.Module):
    def __init__(self, heads):
        super().__init__()
        self.head_count = heads
        self.layer = torch.nn.Linear(8, heads)

    def forward(self, x):
        return self.layer(x)


class Learner:
    def __init__(self, heads):
        self.accelerator = Accelerator()
        self.net = self.accelerator.prepare(ManyHeads(heads))

    def step(self, x):
        self.accelerator.backward(self.net(x).square().mean())
