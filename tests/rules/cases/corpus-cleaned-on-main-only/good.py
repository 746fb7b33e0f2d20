"""Builds a trainer for product reviews."""

from accelerate import PartialState
from transformers import Trainer


def build_trainer(model, settings, reviews, tokenizer):
    with PartialState().main_process_first():
        reviews = reviews.filter(lambda row: len(row["body"]) > 20)
        reviews = reviews.map(lambda row: tokenizer(row["body"], truncation=True))
    return Trainer(model=model, args=settings, train_dataset=reviews)
