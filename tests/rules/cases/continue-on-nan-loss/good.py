"""DDP loop that skips batches whose loss is not finite."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
torch.manual_seed(0)

features = torch.randn(64, 3)
targets = features.sum(dim=1, keepdim=True)
targets[17] = float("nan")  # one broken label
dataset = TensorDataset(features, targets)
sampler = DistributedSampler(dataset)
loader = DataLoader(dataset, batch_size=8, sampler=sampler)

model = DDP(torch.nn.Linear(3, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

for epoch in range(2):
    sampler.set_epoch(epoch)
    for x, y in loader:
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), y)
        broken = (~torch.isfinite(loss)).int()
        dist.all_reduce(broken, op=dist.ReduceOp.MAX)
        if broken.item():
            continue
        loss.backward()
        optimizer.step()
    dist.barrier()
    if dist.get_rank() == 0:
        print(f"epoch {epoch} finished")

dist.destroy_process_group()
