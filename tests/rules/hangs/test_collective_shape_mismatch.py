import pytest

from tests.rules.openings import with_prepared


def evaluate(padding, gathered, mark=""):
    return with_prepared(f"""
        from transformers import DataCollatorForTokenClassification
        collator = DataCollatorForTokenClassification(tokenizer, {padding})
        for batch in accelerator.prepare(DataLoader(held_out, collate_fn=collator)):
            output = model(**batch)
            result = accelerator.gather_for_metrics({gathered})  {mark}
    """)


@pytest.mark.parametrize(
    "gathered",
    [
        "accelerator.pad_across_processes(batch['labels'], dim=1)",
        "output.loss",
        "output.logits[:, -1]",
        "output.logits.mean(1)",
        "batch['labels'].tolist(), use_gather_object=True",
        "tokenizer.batch_decode(batch['labels'])",
        "batch['attention_mask'].sum(1)",
    ],
)
def test_same_shape_on_all_ranks(gathered):
    evaluate("padding=True", gathered)


def test_padded_to_one_length():
    evaluate("padding='max_length', max_length=128", "batch['labels']")


@pytest.mark.parametrize("gathered", ["batch['labels']", "output.logits.argmax(-1)"])
def test_padded_per_batch(gathered):
    evaluate("padding=True", gathered, "# expect: collective-shape-mismatch warning").gains(
        f"accelerator.pad_across_processes({gathered}, dim=1"
    )


def test_generated_text():
    with_prepared("""
        for batch in eval_loader:
            tokens = accelerator.unwrap_model(model).generate(**batch)
            tokens = accelerator.gather_for_metrics(tokens)  # expect: collective-shape-mismatch
    """)
