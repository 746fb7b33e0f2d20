"""Helpers for looking at what a language model writes."""

import torch


@torch.no_grad()
def continue_prompt(net, prompt, device, length=4):
    net.eval()
    ids = torch.tensor([prompt], device=device)
    stop = net.config.eos_token_id
    out = net.generate(ids, max_new_tokens=length, pad_token_id=stop)
    return out[0].tolist()
