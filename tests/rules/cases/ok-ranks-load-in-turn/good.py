"""The ranks of a node load the model one after another, to spare its memory."""

from accelerate import Accelerator
from transformers import AutoModelForMaskedLM

accelerator = Accelerator()
for turn in range(accelerator.num_processes):
    if turn == accelerator.local_process_index:
        model = AutoModelForMaskedLM.from_pretrained("protein-lm")
    accelerator.wait_for_everyone()
model.resize_token_embeddings(64)
model = accelerator.prepare(model)
accelerator.end_training()
