"""Distillation from frozen teachers, which prepare only moves to the device."""

import sys

import torch
from accelerate import Accelerator

accelerator = Accelerator()
teacher_models = torch.load(sys.argv[1], map_location="cpu", weights_only=False)
for teacher in teacher_models:
    teacher.requires_grad_(False)
teacher_models = [accelerator.prepare_model(teacher) for teacher in teacher_models]
for teacher in teacher_models:
    print(teacher.config.hidden_size)
accelerator.end_training()
