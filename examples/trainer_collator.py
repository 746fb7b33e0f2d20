"""Trains a tiny T5 to reverse words. The loader's workers cannot start, since the collator holds the model."""

import torch
from transformers import (
    ByT5Tokenizer,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    T5Config,
    T5ForConditionalGeneration,
)

WORDS = ["rank", "shard", "tensor", "barrier", "gradient", "epoch", "batch", "worker"]


def main():
    args = Seq2SeqTrainingArguments(
        output_dir="runs/reverser",
        num_train_epochs=1,
        per_device_train_batch_size=2,
        dataloader_num_workers=1,
        use_cpu=not torch.cuda.is_available(),
        save_strategy="no",
    )
    tokenizer = ByT5Tokenizer()
    config = T5Config(vocab_size=len(tokenizer), d_model=32, d_ff=64, num_layers=1, decoder_start_token_id=0)
    model = T5ForConditionalGeneration(config)
    model.enable_input_require_grads()

    rows = [tokenizer(word, text_target=word[::-1]) for word in WORDS]
    collator = DataCollatorForSeq2Seq(tokenizer, model=model)
    trainer = Seq2SeqTrainer(model=model, args=args, train_dataset=rows, data_collator=collator)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    torch.multiprocessing.set_start_method("spawn")
    main()
