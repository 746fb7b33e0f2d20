"""A learner class for other programs to import."""

import torch
from accelerate import Accelerator


class Ranker:
    def __init__(self, net):
        self.accelerator = Accelerator()
        self.net = self.accelerator.prepare_model(net)

    def restore(self, path, fresh_start=False):
        if fresh_start:
            return
        saved = torch.load(path)  # expect: load-without-map-location
        self.accelerator.unwrap_model(self.net).load_state_dict(saved["weights"])
