"""Two experts, each with its own temperature from the command line."""

import sys

import torch
from accelerate import Accelerator


class Expert(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = torch.nn.Linear(8, 2)

    def forward(self, x):
        return self.gate(x)


accelerator = Accelerator()
vision, audio = accelerator.prepare(Expert(), Expert())
experts = [vision, audio]
temperatures = [float(text) for text in sys.argv[1:]]
for expert, temperature in zip(experts, temperatures):
    print(expert.gate.weight.norm() / temperature)  # expect: wrapped-attribute
accelerator.end_training()
