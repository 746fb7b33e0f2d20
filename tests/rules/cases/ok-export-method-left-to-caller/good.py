"""A model class of a library. As with any model, the caller decides which rank exports it."""

import torch
from accelerate import PartialState


class Reranker(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def forward(self, x):
        return self.layer(x)

    def place(self):
        return self.to(f"cuda:{PartialState().local_process_index}")

    def export(self, path):
        torch.save(self.state_dict(), path)
