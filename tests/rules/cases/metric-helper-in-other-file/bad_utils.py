"""Small distributed helpers shared by the training scripts."""

import torch
import torch.distributed as dist


def is_distributed():
    return dist.is_available() and dist.is_initialized()


def get_rank():
    return dist.get_rank() if is_distributed() else 0


def is_main():
    return get_rank() == 0


class Meter:
    def __init__(self):
        self.total = 0.0
        self.count = 0

    def update(self, value):
        self.total += value
        self.count += 1

    def _combine(self):
        pair = torch.tensor([self.total, self.count], dtype=torch.float64)
        if is_distributed():
            dist.all_reduce(pair)
        return pair.tolist()

    def average(self):
        total, count = self._combine()
        return total / count
