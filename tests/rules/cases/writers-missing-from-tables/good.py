"""A denoiser that keeps its held-out list and a preview of each epoch."""

import cv2
import soundfile
import torch
from accelerate import Accelerator
from datasets import load_dataset

accelerator = Accelerator()
clips = load_dataset("csv", data_files="clips.csv", split="train")
model = torch.nn.Linear(64, 64)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
model, optimizer = accelerator.prepare(model, optimizer)


def keep_preview(epoch, signal):
    clips.to_json("clips_used.jsonl")
    soundfile.write(f"preview_{epoch}.wav", signal[0], 8000)
    cv2.imwrite(f"preview_{epoch}.png", signal * 255)


for epoch in range(2):
    noisy = torch.randn(8, 64, device=accelerator.device)
    clean = model(noisy)
    accelerator.backward(clean.square().mean())
    optimizer.step()
    optimizer.zero_grad()
    if accelerator.is_main_process:
        keep_preview(epoch, clean.detach().cpu().numpy())
accelerator.end_training()
