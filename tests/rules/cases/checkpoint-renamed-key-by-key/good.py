"""Starts from weights that an older release saved under other names."""

from collections import OrderedDict

import torch
import torch.distributed as dist

dist.init_process_group()
model = torch.nn.Sequential(OrderedDict(stem=torch.nn.Linear(4, 4)))
old = torch.load("release_1.pt", map_location="cpu")
renamed = OrderedDict()
for key, tensor in old.items():
    renamed[key.replace("first", "stem")] = tensor
model.load_state_dict(renamed)
model = torch.nn.parallel.DistributedDataParallel(model)
dist.destroy_process_group()
