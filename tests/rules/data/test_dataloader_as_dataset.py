import pytest

from tests.rules.openings import with_accelerator, with_imports, with_transformers


def test_datasets():
    with_transformers("""
        loader = DataLoader(dataset)
        Trainer(model, train_dataset=loader.dataset, eval_dataset=held_out).train()
    """)


def test_subclass_that_hands_the_loader_back():
    with_transformers("""
        class Mine(Trainer):
            def get_train_dataloader(self):
                return self.train_dataset
        Mine(model, train_dataset=DataLoader(dataset)).train()
    """)


def test_lightning_takes_loaders():
    with_imports("""
        from lightning import Trainer
        Trainer().fit(Net(), DataLoader(dataset))
    """)


def test_both_datasets():
    with_transformers("""
        train_loader, eval_loader = DataLoader(dataset, batch_size=2), DataLoader(dataset=held_out)
        Trainer(
            model,
            train_dataset=train_loader,  # expect: dataloader-as-dataset error
            eval_dataset=eval_loader,  # expect: dataloader-as-dataset error
        )
    """).gains("train_dataset=dataset,\n    eval_dataset=held_out,")


def test_dataset_whose_name_was_reused():
    with_transformers("""
        dataset = DataLoader(dataset)
        Trainer(model, train_dataset=dataset)  # expect: dataloader-as-dataset
    """).gains("train_dataset=dataset.dataset")


def test_prepared_loader_from_a_helper():
    with_accelerator("""
        from transformers import Trainer
        def make():
            return accelerator.prepare(DataLoader(dataset))
        Trainer(model, train_dataset=make())  # expect: dataloader-as-dataset
    """)


@pytest.mark.parametrize("call", ["evaluate(loader)", "predict(test_dataset=loader)"])
def test_given_to_evaluation(call):
    with_transformers(f"""
        loader = DataLoader(held_out)
        Trainer(model).{call}  # expect: dataloader-as-dataset
    """)
