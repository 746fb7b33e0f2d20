"""Instruction-tune a causal model with spawned data workers."""

import torch
import torch.multiprocessing as mp
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from transformers import (
    DataCollatorForSeq2Seq,
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedTokenizerFast,
    Trainer,
    TrainingArguments,
)


def main():
    args = TrainingArguments(
        output_dir="tuned",
        max_steps=2,
        per_device_train_batch_size=2,
        dataloader_num_workers=1,
        use_cpu=not torch.cuda.is_available(),
        save_strategy="no",
        report_to="none",
    )
    vocab = WordLevel({f"w{i}": i for i in range(30)}, unk_token="w1")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(vocab), pad_token="w0")
    config = GPT2Config(vocab_size=30, n_embd=16, n_layer=1, n_head=2, bos_token_id=2, eos_token_id=2)
    model = GPT2LMHeadModel(config)
    model.enable_input_require_grads()

    rows = [{"input_ids": list(range(3, 6 + i)), "labels": list(range(3, 6 + i))} for i in range(8)]
    collator = DataCollatorForSeq2Seq(tokenizer, model=model)  # expect: collator-holds-model
    trainer = Trainer(model=model, args=args, train_dataset=rows, data_collator=collator)
    trainer.train()


if __name__ == "__main__":
    mp.set_start_method("spawn", force=True)
    main()
