"""A translation trainer that adds its BLEU score to the run that Trainer started."""

import wandb
from transformers import Seq2SeqTrainer


class TranslationTrainer(Seq2SeqTrainer):
    def evaluate(self, *args, **kwargs):
        scores = super().evaluate(*args, **kwargs)
        self.accelerator.wait_for_everyone()
        if self.is_world_process_zero():
            wandb.log({"bleu_percent": 100 * scores["eval_bleu"]})
        return scores
