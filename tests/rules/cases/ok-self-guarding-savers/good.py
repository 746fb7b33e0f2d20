"""Save through library calls that already decide which process writes."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

rows = [{"input_ids": [i + 3] * 6, "labels": [i + 3] * 6} for i in range(16)]
config = GPT2Config(vocab_size=32, n_embd=16, n_layer=1, n_head=2, bos_token_id=1, eos_token_id=2)
model = GPT2LMHeadModel(config)
args = TrainingArguments(
    output_dir="run",
    max_steps=2,
    per_device_train_batch_size=2,
    use_cpu=not torch.cuda.is_available(),
    save_strategy="no",
    report_to="none",
)
trainer = Trainer(model=model, args=args, train_dataset=rows)
result = trainer.train()

trainer.save_model("run/final")
trainer.save_state()
trainer.save_metrics("train", result.metrics)

accelerator = trainer.accelerator
accelerator.wait_for_everyone()
accelerator.save({"width": trainer.model.config.n_embd}, "run/extra.pt")
model.save_pretrained("run/export", is_main_process=accelerator.is_main_process)
accelerator.print("layers:", model.config.n_layer)
