"""A tagging trainer that reports how many words, and how many rare words, each step saw."""

from transformers import DataCollatorForTokenClassification, Trainer


class TaggingTrainer(Trainer):
    def __init__(self, *args, tokenizer, **kwargs):
        super().__init__(*args, data_collator=DataCollatorForTokenClassification(tokenizer), **kwargs)
        self.words_seen = 0
        self.rare_seen = 0

    def compute_loss(self, model, inputs, return_outputs=False, **kwargs):
        outputs = model(**inputs)
        words = self.accelerator.gather(inputs["attention_mask"])  # expect: collective-shape-mismatch
        self.words_seen += words.sum().item()
        self.count_rare(inputs["input_ids"])
        return (outputs.loss, outputs) if return_outputs else outputs.loss

    def count_rare(self, ids):
        rare = ids[ids > 30000]
        if rare.numel() == 0:
            return
        self.rare_seen += self.accelerator.reduce((rare > 0).sum()).item()  # expect: rank-local-branch
