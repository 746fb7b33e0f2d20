from tests.rules.openings import with_accelerator


def test_own_module_called_trainer():
    with_accelerator("""
        class Trainer(nn.Module):
            pass
        trainer = accelerator.prepare(Trainer())
    """)


def test_trainer():
    checked = with_accelerator("""
        from transformers import Trainer
        trainer = Trainer(model=model)
        trainer = accelerator.prepare(trainer)  # expect: trainer-in-prepare hint
        trainer.train()
    """)
    checked.gains("trainer = Trainer(model=model)\ntrainer.train()")
