"""Continue pretraining a small decoder under torchrun."""

import torch
from transformers import AutoModelForCausalLM, GPT2Config, Trainer, TrainingArguments


def fit(network, args):
    rows = [{"input_ids": [i + 3] * 6, "labels": [i + 3] * 6} for i in range(16)]
    trainer = Trainer(model=network, args=args, train_dataset=rows)
    trainer.train()
    trainer.save_model()


def main():
    args = TrainingArguments(
        output_dir="decoder",
        max_steps=2,
        per_device_train_batch_size=2,
        use_cpu=not torch.cuda.is_available(),
        save_strategy="no",
        report_to="none",
    )
    config = GPT2Config(vocab_size=32, n_embd=16, n_layer=1, n_head=2, bos_token_id=1, eos_token_id=2)
    model = AutoModelForCausalLM.from_config(config)
    fit(model, args)


if __name__ == "__main__":
    main()
