"""Helpers for looking at what a language model writes."""

import torch


@torch.no_grad()
def continue_prompt(net, prompt, device, length=4):
    net.eval()
    ids = torch.tensor([prompt], device=device)
    stop = net.config.eos_token_id  # expect: wrapped-attribute
    out = net.generate(ids, max_new_tokens=length, pad_token_id=stop)  # expect: wrapped-attribute
    return out[0].tolist()
