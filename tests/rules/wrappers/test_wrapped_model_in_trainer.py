import pytest

from tests.rules.openings import with_ddp, with_transformers


def test_bare_model():
    with_transformers("Trainer(model=model).train()")


def test_inner_model():
    with_transformers("""
        dist.init_process_group()
        Trainer(model=DDP(model).module).train()
    """)


def test_own_class_called_trainer():
    with_ddp("""
        class Trainer:
            def __init__(self, model):
                self.model = model
        Trainer(model=model)
    """)


def test_trainer_from_an_unknown_package():
    with_ddp("""
        from engine import Trainer
        Trainer(model=model)
    """)


@pytest.mark.parametrize(
    "call",
    [
        "Trainer(model=ddp)",
        "Seq2SeqTrainer(ddp, TrainingArguments('out'))",
        "Mine(model=ddp)",
        "SFTTrainer(ddp)",
        "Trainer(**dict(model=ddp))",
    ],
)
def test_wrapped(call):
    with_transformers(f"""
        from trl import SFTTrainer
        class Mine(Trainer):
            pass
        dist.init_process_group()
        ddp = DDP(model)
        trainer = {call}  # expect: wrapped-model-in-trainer error
    """)


def test_fix_passes_the_inner_model():
    with_transformers("""
        dist.init_process_group()
        model = DDP(model)
        trainer = Trainer(
            model=model,  # expect: wrapped-model-in-trainer
            train_dataset=dataset,
        )
    """).points_to("DDP(model)").gains("    model=model.module,\n")
