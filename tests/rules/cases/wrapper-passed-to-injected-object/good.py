"""A learner that is given its objective by the program that imports it."""

import torch
from accelerate import Accelerator


class MarginObjective(torch.nn.Module):
    def forward(self, scorer, good, poor):
        gap = scorer(good) - scorer(poor)
        return (getattr(scorer, "module", scorer).margin - gap).relu().mean()


class PairLearner:
    def __init__(self, objective, scorer):
        assert isinstance(objective, MarginObjective)
        self.accelerator = Accelerator()
        self.objective = objective
        self.scorer = self.accelerator.prepare_model(scorer)

    def step(self, good, poor):
        self.accelerator.backward(self.objective(self.scorer, good, poor))
