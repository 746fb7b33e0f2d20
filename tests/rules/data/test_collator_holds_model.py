import pytest

from tests.rules.checking import tidy
from tests.rules.openings import with_transformers


def with_spawn(script, **other_files):
    return with_transformers(f'torch.multiprocessing.set_start_method("spawn")\n{tidy(script)}', **other_files)


def test_no_workers():
    with_transformers("""
        model.gradient_checkpointing_enable()
        collator = DataCollatorForSeq2Seq(tokenizer, model=model)
        Seq2SeqTrainer(model, Seq2SeqTrainingArguments("out"), data_collator=collator).train()
        DataLoader(dataset, collate_fn=collator, num_workers=0)
    """)


@pytest.mark.parametrize("arguments", ["tokenizer", "tokenizer, model=None", "tokenizer, model='t5-small'"])
def test_no_model(arguments):
    with_spawn(f"""
        DataLoader(dataset, collate_fn=DataCollatorForSeq2Seq({arguments}), num_workers=2)
    """)


def test_workers_that_are_forked():
    with_transformers("""
        collator = DataCollatorForSeq2Seq(tokenizer, model=model)
        DataLoader(dataset, collate_fn=collator, num_workers=2, multiprocessing_context="fork")
    """)


def test_own_collator_that_keeps_only_a_setting():
    with_spawn("""
        class Collator:
            def __init__(self, model):
                self.pad = model.config.pad_token_id
            def __call__(self, rows):
                return rows
        DataLoader(dataset, collate_fn=Collator(model), num_workers=2)
    """)


def test_own_collator_that_keeps_the_model():
    with_spawn("""
        from dataclasses import dataclass
        @dataclass
        class Collator:
            model: object
            def __call__(self, rows):
                return self.model.prepare_decoder_input_ids_from_labels(rows)
        DataLoader(dataset, collate_fn=Collator(model), num_workers=2)  # expect: collator-holds-model
    """).has_no_fix()


@pytest.mark.parametrize(
    "hooks",
    [
        "model.gradient_checkpointing_enable()",
        "model.enable_input_require_grads()",
        "model = AutoModelForSeq2SeqLM.from_pretrained('t5', device_map='auto')",
    ],
)
def test_hooks_make_it_an_error(hooks):
    with_spawn(f"""
        {hooks}
        collator = DataCollatorForSeq2Seq(tokenizer, model=model)  # expect: collator-holds-model error
        DataLoader(dataset, collate_fn=collator, num_workers=2)
    """)


def test_hooks_that_the_trainer_adds():
    with_spawn("""
        settings = TrainingArguments("out", dataloader_num_workers=2, gradient_checkpointing=True)
        Trainer(model, settings, DataCollatorForSeq2Seq(tokenizer, model)).train()  # expect: collator-holds-model error
    """)


def test_both_fixes():
    checked = with_spawn("""
        collator = DataCollatorForSeq2Seq(  # expect: collator-holds-model warning
            tokenizer,
            model=model,
            label_pad_token_id=-100,
            pad_to_multiple_of=8,  # for tensor cores
        )
        settings = Seq2SeqTrainingArguments("out", dataloader_num_workers=4)
        Seq2SeqTrainer(model=model, args=settings, data_collator=collator).train()
    """)
    (dropping, dropped), (padding, padded) = checked.offers
    assert dropping.safe
    assert "DataCollatorForSeq2Seq(\n    tokenizer,\n    label_pad_token_id=-100,\n" in dropped
    assert not padding.safe
    assert "labels" in padding.check
    assert "DataCollatorWithPadding(\n    tokenizer,\n    pad_to_multiple_of=8,  # for tensor cores\n)" in padded


def test_label_smoothing_needs_the_model():
    with_spawn("""
        collator = DataCollatorForSeq2Seq(tokenizer, model=model)  # expect: collator-holds-model
        settings = Seq2SeqTrainingArguments("out", dataloader_num_workers=4, label_smoothing_factor=0.1)
        Seq2SeqTrainer(model=model, args=settings, data_collator=collator).train()
    """).has_no_safe_fix()


def test_loop_that_takes_the_labels_out_needs_the_model():
    with_spawn("""
        collator = DataCollatorForSeq2Seq(tokenizer, model=model)  # expect: collator-holds-model
        for batch in DataLoader(dataset, collate_fn=collator, num_workers=2):
            labels = batch.pop("labels")
            model(**batch)
    """).has_no_safe_fix()


def test_subclass_whose_loss_takes_the_labels_out_needs_the_model():
    with_spawn("""
        class Weighted(Seq2SeqTrainer):
            def compute_loss(self, model, inputs, **kwargs):
                labels = inputs.pop("labels")
                return (model(**inputs).logits - labels).sum()
        collator = DataCollatorForSeq2Seq(tokenizer, model=model)  # expect: collator-holds-model
        Weighted(model, Seq2SeqTrainingArguments("out", dataloader_num_workers=4), collator).train()
    """).has_no_safe_fix()


def test_made_in_another_file():
    with_spawn(
        """
        from loading import data_module
        Trainer(model, TrainingArguments("out", dataloader_num_workers=2), **data_module(tokenizer, model))
    """,
        loading="""
        import transformers
        def data_module(tokenizer, model):
            collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)  # expect: collator-holds-model
            return dict(data_collator=collator)
    """,
    ).gains("DataCollatorForSeq2Seq(tokenizer)")


def test_unknown_start_method_drops_a_level():
    with_transformers("""
        collator = DataCollatorForSeq2Seq(tokenizer, model=model)  # expect: collator-holds-model hint
        DataLoader(dataset, collate_fn=collator, num_workers=2)
    """)
    with_transformers("""
        model.gradient_checkpointing_enable()
        collator = DataCollatorForSeq2Seq(tokenizer, model=model)  # expect: collator-holds-model warning
        DataLoader(dataset, collate_fn=collator, num_workers=2)
    """)
