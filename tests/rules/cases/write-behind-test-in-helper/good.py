"""Forecasting with a limit on how many snapshots stay on disk."""

import argparse

import torch
from accelerate import Accelerator
from good_snapshots import drop_oldest

parser = argparse.ArgumentParser()
parser.add_argument("--limit", type=int)
args = parser.parse_args()

accelerator = Accelerator()
model = accelerator.prepare(torch.nn.Linear(8, 1))
accelerator.backward(model(torch.randn(4, 8)).square().mean())
accelerator.save_state("snapshots/latest")
accelerator.wait_for_everyone()
if accelerator.is_main_process:
    drop_oldest("snapshots", args.limit)
accelerator.end_training()
