"""An ordinary one-process script with a fixed device and unguarded files."""

import json
import os

import torch
from torch.utils.data import DataLoader

device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
rank = 2  # rank of the matrix factorisation

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, rank), torch.nn.Linear(rank, 8)).to(device)
optimizer = torch.optim.Adam(model.parameters())
loader = DataLoader(list(torch.randn(16, 8)), batch_size=4, shuffle=True, collate_fn=lambda rows: torch.stack(rows))

for batch in loader:
    batch = batch.to(device)
    loss = (model(batch) - batch).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

os.makedirs("factors", exist_ok=True)
torch.save(model.state_dict(), "factors/model.pt")
model.load_state_dict(torch.load("factors/model.pt"))
with open("factors/result.json", "w") as f:
    json.dump({"loss": loss.item()}, f)
