"""A single-process script converted to DDP, with one seed for everything."""

import torch
import torch.distributed as dist
import torch.utils.data as data

SEED = 42
EPOCHS = 2

dist.init_process_group("gloo")
torch.manual_seed(SEED)

train_set = data.TensorDataset(torch.arange(32), torch.randn(32, 3))
train_sampler = data.DistributedSampler(train_set, seed=SEED)
train_loader = data.DataLoader(train_set, batch_size=4, sampler=train_sampler)

net = torch.nn.Linear(3, 3)
net = torch.nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.Adam(net.parameters(), lr=0.01)

for epoch in range(EPOCHS):
    train_sampler.set_epoch(epoch)
    order = []
    for ids, x in train_loader:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(net(x), x).backward()
        optimizer.step()
        order += ids.tolist()
    print(f"rank {dist.get_rank()} epoch {epoch}: {len(order)} rows, first {order[:4]}")

dist.destroy_process_group()
