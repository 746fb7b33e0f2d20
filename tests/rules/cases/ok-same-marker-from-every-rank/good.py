"""Marks a finished job, so that the scheduler does not start it again on any node's disk."""

import os
import sys

import torch
from accelerate import Accelerator

if os.path.exists("job.finished"):
    sys.exit(0)
accelerator = Accelerator()
model = accelerator.prepare(torch.nn.Linear(8, 1))
accelerator.backward(model(torch.randn(4, 8)).sum())
accelerator.wait_for_everyone()
with open("job.finished", "w") as file:
    file.write("yes")
accelerator.end_training()
