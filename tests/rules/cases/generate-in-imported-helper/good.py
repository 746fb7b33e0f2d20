"""Train a small language model and preview a continuation after every epoch."""

import torch
from accelerate import Accelerator
from good_preview import continue_prompt
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM, set_seed


def main():
    acc = Accelerator()
    set_seed(0)
    cfg = LlamaConfig(vocab_size=50, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
    lm = LlamaForCausalLM(cfg)
    opt = torch.optim.AdamW(lm.parameters(), lr=5e-4)
    batches = DataLoader(torch.randint(3, 50, (16, 10)), batch_size=4, shuffle=True)
    lm, opt, batches = acc.prepare(lm, opt, batches)

    for epoch in range(2):
        lm.train()
        for ids in batches:
            acc.backward(lm(input_ids=ids, labels=ids).loss)
            opt.step()
            opt.zero_grad()
        sample = continue_prompt(acc.unwrap_model(lm), [5, 6, 7], acc.device)
        acc.print(epoch, sample)
    acc.end_training()


if __name__ == "__main__":
    main()
