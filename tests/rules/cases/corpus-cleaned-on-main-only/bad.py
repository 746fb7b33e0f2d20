"""Builds a trainer for product reviews."""

from accelerate import PartialState
from transformers import Trainer


def build_trainer(model, settings, reviews, tokenizer):
    if PartialState().is_main_process:
        reviews = reviews.filter(lambda row: len(row["body"]) > 20)  # expect: rank-only-state
        reviews = reviews.map(lambda row: tokenizer(row["body"], truncation=True))
    return Trainer(model=model, args=settings, train_dataset=reviews)
