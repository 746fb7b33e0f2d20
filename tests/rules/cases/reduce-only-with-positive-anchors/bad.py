"""A detection head that normalises its box loss by the mean weight over all ranks."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def world_mean(value):
    value = value.clone()
    dist.all_reduce(value)
    return value / dist.get_world_size()


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(8, 1)
        self.box = nn.Linear(8, 4)

    def forward(self, features, labels, boxes):
        scores, predicted = self.score(features).squeeze(1), self.box(features)
        score_loss = nn.functional.binary_cross_entropy_with_logits(scores, labels)
        positives = (labels > 0).nonzero().squeeze(1)
        if len(positives) > 0:
            norm = world_mean(scores.detach().sigmoid()[positives].sum()).clamp(min=1)  # expect: rank-local-branch
            box_loss = (predicted[positives] - boxes[positives]).abs().sum() / norm
        else:
            box_loss = predicted.sum() * 0
        return score_loss + box_loss


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    labels = torch.ones(16)
    labels[5] = labels[7] = 0
    data = TensorDataset(torch.randn(16, 8), labels, torch.rand(16, 4))
    loader = DataLoader(data, batch_size=2, sampler=DistributedSampler(data, shuffle=False))
    model = DDP(Head())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for features, targets, boxes in loader:
        optimizer.zero_grad()
        model(features, targets, boxes).backward()
        optimizer.step()
    print("RESULT finished")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
