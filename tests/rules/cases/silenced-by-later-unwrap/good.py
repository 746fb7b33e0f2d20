"""A detector whose backbone is trained only on request."""

import argparse

import torch
from accelerate import Accelerator
from transformers import AutoModel

parser = argparse.ArgumentParser()
parser.add_argument("--tune-backbone", action="store_true")
args = parser.parse_args()

accelerator = Accelerator()
backbone = AutoModel.from_pretrained("backbone")
if args.tune_backbone:
    backbone = accelerator.prepare(backbone)
head = torch.nn.Linear(accelerator.unwrap_model(backbone).config.hidden_size, 4)
head = accelerator.prepare(head)
accelerator.backward(head(backbone(torch.ones(2, 8).long()).pooler_output).sum())

backbone = accelerator.unwrap_model(backbone)
if accelerator.is_main_process:
    backbone.save_pretrained("tuned")
accelerator.end_training()
