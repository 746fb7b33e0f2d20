"""Run a short causal language modelling job on all available processes."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments


def build_trainer():
    rows = [{"input_ids": [i + 3] * 6, "labels": [i + 3] * 6} for i in range(16)]
    config = GPT2Config(vocab_size=32, n_embd=16, n_layer=1, n_head=2, bos_token_id=1, eos_token_id=2)
    args = TrainingArguments(
        output_dir="clm",
        max_steps=2,
        per_device_train_batch_size=2,
        use_cpu=not torch.cuda.is_available(),
        save_strategy="no",
        report_to="none",
    )
    return Trainer(model=GPT2LMHeadModel(config), args=args, train_dataset=rows)


def main():
    trainer = build_trainer()
    trainer.train()
    trainer.save_model("clm/final")


if __name__ == "__main__":
    main()
