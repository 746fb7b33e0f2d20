from tests.rules.openings import with_accelerator, with_imports


def test_assigned():
    with_accelerator("""
        def prepared():
            return accelerator.prepare(model, optimizer)
        model, optimizer = prepared()
    """)


def test_sharded_in_place_for_evaluation():
    with_accelerator("accelerator.prepare_model(model, evaluation_mode=True)")


def test_prepare_of_something_else():
    with_accelerator("dataset.prepare(model)")


def test_dropped():
    with_accelerator(
        "accelerator.prepare(model, optimizer, loader)  # expect: prepare-result-dropped error"
    ).unsafely_becomes("model, optimizer, loader = accelerator.prepare(model, optimizer, loader)")


def test_dropped_on_self():
    with_imports("""
        from accelerate import Accelerator
        class Runner:
            def __init__(self):
                self.acc, self.net = Accelerator(), nn.Linear(1, 1)
                self.acc.prepare(self.net)  # expect: prepare-result-dropped
    """).gains("self.net = self.acc.prepare(self.net)")


def test_assigning_a_global_in_a_function_would_unbind_it():
    checked = with_accelerator("""
        def main():
            accelerator.prepare(model)  # expect: prepare-result-dropped
        main()
    """)
    assert all("global model" in text for _, text in checked.offers)
