"""The fix that inserts `unwrap_model`: which accelerator it uses, and that it changes nothing else."""

import pytest

from tests.rules.openings import with_ddp, with_imports, with_prepared, with_transformers


@pytest.mark.parametrize(
    "line",
    [
        'print(f"{MODEL.config.vocab_size:,} tokens")',
        "print(f'''{MODEL.config!r:>{9}}''')",
        'print("é→😀", MODEL.config)',
        "x = 1; y = MODEL.config",
        "MODEL.config.use_cache = False",
        "MODEL.config.steps += 1",
        "del MODEL.config.pad",
        "sizes = [MODEL.config.n for _ in range(2)]",
        "assert MODEL.dtype, 'no type'",
        "with MODEL.disable_adapter(): pass",
        "x = (MODEL\n    .config  # why\n    .vocab_size)",
        "x = MODEL \\\n    .config",
        "(lambda: MODEL.config)()",
        "if True:\n\tx = MODEL.config",
        "class Settings:\n    size = MODEL.config.n",
    ],
)
def test_only_the_model_is_replaced(line):
    with_prepared(line.replace("MODEL", "model"), anywhere=["wrapped-attribute"]).becomes(
        line.replace("MODEL", "accelerator.unwrap_model(model)")
    )


def test_text_of_a_self_documenting_f_string_is_kept_or_the_fix_withheld():
    checked = with_prepared('print(f"{model.dtype=}")  # expect: wrapped-attribute')
    assert not any(fix.safe and "model.dtype=" not in text for fix, text in checked.offers)


def test_accelerator_as_a_parameter_with_another_name():
    with_prepared("""
        def sample(net, acc):
            return net.generate()  # expect: wrapped-attribute
        sample(model, accelerator)
    """).gains("acc.unwrap_model(net)")


def test_accelerator_that_may_be_none():
    with_prepared("""
        def sample(net, accelerator=None):
            return net.generate()  # expect: wrapped-attribute
        sample(model, accelerator)
        sample(Net())
    """).gains('getattr(net, "module", net)')


def test_accelerator_that_is_bound_later():
    with_ddp("""
        from accelerate import Accelerator
        print(model.config)  # expect: wrapped-attribute
        accelerator = Accelerator()
    """).gains("model.module.config")


def test_accelerator_that_is_made_under_a_flag():
    checked = with_imports("""
        from accelerate import Accelerator
        model = nn.Linear(1, 1)
        if args.accelerate:
            accelerator = Accelerator()
            model = accelerator.prepare(model)
        print(model.in_features)  # expect: wrapped-attribute
    """)
    checked.gains('getattr(model, "module", model)')


def test_accelerator_of_the_main_block_is_not_used_in_a_function_that_others_import():
    checked = with_imports(
        """
        from accelerate import Accelerator
        def width(net):
            return net.in_features  # expect: wrapped-attribute
        if __name__ == "__main__":
            accelerator = Accelerator()
            width(accelerator.prepare(nn.Linear(1, 1)))
    """,
        other="from train import width\nimport torch\nwidth(torch.nn.Linear(1, 1))",
    )
    assert not any(fix.safe and "accelerator.unwrap_model" in text for fix, text in checked.offers)


def test_state_and_fabric_cannot_unwrap():
    with_ddp("""
        from accelerate import PartialState
        accelerator = PartialState()
        print(model.config)  # expect: wrapped-attribute
    """).gains("model.module.config")


def test_static_method_has_no_self():
    with_imports("""
        from accelerate import Accelerator
        class Runner:
            def __init__(self):
                self.accelerator = Accelerator()
                self.width(self.accelerator.prepare(nn.Linear(1, 1)))
            @staticmethod
            def width(net):
                return net.in_features  # expect: wrapped-attribute
        Runner()
    """).gains('getattr(net, "module", net)')


def test_call_with_side_effects_is_not_repeated():
    checked = with_imports("""
        def build():
            print("building")
            return DDP(Net()) if args.distributed else Net()
        print(build().config)  # expect: wrapped-attribute
    """)
    assert all(text.count("build()") == 2 for _, text in checked.offers)


def test_reference_model_is_unwrapped_while_the_policy_trains():
    with_prepared("""
        for batch in loader:
            answers = model.generate(**batch)  # expect: wrapped-attribute
            accelerator.backward(model(answers).loss)
    """).gains("accelerator.unwrap_model(model).generate")


@pytest.mark.parametrize(
    "use",
    [
        "model.encoder(x).sum()",
        "model.logit_scale.exp() * model(x).sum()",
        "sum(layer(x) for layer in model.layers)",
        "{'loss': model.loss(x)}['loss']",
        "torch.stack([model.loss(x)]).mean()",
        "Net()(model.features(x))",
    ],
)
def test_nothing_that_runs_the_model_for_backward_is_safely_unwrapped(use):
    with_ddp(f"""
        for x in loader:
            loss = {use}  # expect: wrapped-attribute
            loss.backward()
    """).has_no_safe_fix()


def test_loss_that_a_trainer_differentiates_is_not_unwrapped():
    with_transformers("""
        class Mine(Trainer):
            def compute_loss(self, model, inputs, **kwargs):
                return model.contrastive_loss(**inputs)  # expect: wrapped-attribute
    """).has_no_fix()


def test_loss_that_an_unseen_caller_may_differentiate_is_not_safely_unwrapped():
    with_ddp("""
        from project import scaler
        for x in loader:
            loss = model.loss(x)  # expect: wrapped-attribute
            scaler(loss, optimizer)
    """).has_no_safe_fix()


def test_loss_summed_in_a_loop_is_not_unwrapped():
    with_prepared("""
        total, parts = 0, []
        for batch in loader:
            parts.append(model.score(batch))  # expect: wrapped-attribute
        for part in parts:
            total += part
        accelerator.backward(total)
    """).has_no_fix()
