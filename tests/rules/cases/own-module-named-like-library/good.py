"""Trains the many-headed network of hydra.py, which lies beside this script."""

import torch
from hydra import Learner

learner = Learner(heads=3)
learner.step(torch.randn(4, 8))
print(learner.accelerator.unwrap_model(learner.net).head_count)
