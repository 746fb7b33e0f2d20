"""Pretrain a tiny GPT-2 with accelerate and publish the result."""

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel

OUT_DIR = "tiny-lm"
EPOCHS = 2

accelerator = Accelerator()
set_seed(7)

config = GPT2Config(vocab_size=64, n_embd=16, n_layer=1, n_head=2, bos_token_id=1, eos_token_id=2)
model = GPT2LMHeadModel(config)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
loader = DataLoader(torch.randint(3, 64, (32, 12)), batch_size=4, shuffle=True)

model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

model.train()
for epoch in range(EPOCHS):
    for tokens in loader:
        loss = model(input_ids=tokens, labels=tokens).loss
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
    accelerator.print(f"finished epoch {epoch}")

accelerator.wait_for_everyone()
if accelerator.is_main_process:
    model.save_pretrained(OUT_DIR)  # expect: wrapped-attribute
    model.push_to_hub("example-org/tiny-lm")  # expect: wrapped-attribute
accelerator.end_training()
