"""Trains a tiny GPT-2 to count, then saves it and, with --push, uploads it. Works as one process; fails on two."""

import argparse
import json
import os

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--output", default="runs/counter")
    parser.add_argument("--push", metavar="REPO", help="upload the model to this repository on the Hub")
    args = parser.parse_args()

    accelerator = Accelerator()
    set_seed(0)

    config = GPT2Config(vocab_size=80, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    model = GPT2LMHeadModel(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    sequences = [torch.arange(start, start + 8) for start in range(1, 65)]
    loader = DataLoader(sequences, batch_size=8, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

    for epoch in range(args.epochs):
        for tokens in loader:
            loss = model(input_ids=tokens, labels=tokens).loss
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        accelerator.print(f"epoch {epoch}: loss {loss.item():.3f}")

    os.makedirs(args.output, exist_ok=True)
    with open(os.path.join(args.output, "arguments.json"), "w") as file:
        json.dump(vars(args), file)

    model.save_pretrained(args.output)
    if args.push:
        model.push_to_hub(args.push)
    accelerator.end_training()


if __name__ == "__main__":
    main()
