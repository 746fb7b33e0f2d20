"""Reload a base checkpoint and tune it with one process per device."""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, LlamaConfig, set_seed

BASE = "base-model"

accelerator = Accelerator()
set_seed(1)
if accelerator.is_main_process:
    config = LlamaConfig(
        vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=4, num_attention_heads=2
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(BASE)
accelerator.wait_for_everyone()

model = AutoModelForCausalLM.from_pretrained(
    BASE,
    device_map={"": accelerator.device},
)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
loader = DataLoader(torch.randint(3, 64, (16, 8)), batch_size=4, shuffle=True)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

model.train()
for ids in loader:
    accelerator.backward(model(input_ids=ids, labels=ids).loss)
    optimizer.step()
    optimizer.zero_grad()
accelerator.end_training()
