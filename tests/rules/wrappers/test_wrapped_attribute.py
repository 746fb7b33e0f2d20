import pytest

from tests.rules.checking import check
from tests.rules.openings import (
    declaring,
    with_accelerator,
    with_ddp,
    with_fsdp,
    with_group,
    with_imports,
    with_prepared,
    with_transformers,
)


@pytest.mark.parametrize(
    "use",
    [
        "model.device",
        "model.training",
        "model.no_sync()",
        "model.parameters()",
        "model.eval()",
        "model.zero_grad()",
        "model.module.weight",
        "model.require_backward_grad_sync",
        "getattr(model, 'config', None)",
        "hasattr(model, 'config')",
        "model.__class__.__name__",
    ],
)
def test_what_the_wrapper_has(use):
    with_ddp(f"print({use})")


def test_attribute_set_on_the_wrapper_and_read_back():
    with_ddp("""
        model.best_loss = 1.0
        print(model.best_loss)
    """)


def test_reference_taken_before_wrapping():
    with_accelerator("""
        bare, config = model, model.config
        model = accelerator.prepare(model)
        print(bare.config, config.vocab_size)
    """)


@pytest.mark.parametrize(
    "unwrap",
    [
        "model.module if hasattr(model, 'module') else model",
        "getattr(model, 'module', model)",
        "model.module if isinstance(model, DDP) else model",
        "accelerator.unwrap_model(model)",
        "model.module if accelerator.num_processes > 1 else model",
        "model.module if type(model) in (DDP, nn.DataParallel) else model",
        "model if not hasattr(model, 'module') else model.module",
    ],
)
def test_ways_to_unwrap(unwrap):
    with_prepared(f"""
        bare = {unwrap}
        print(bare.config)
    """)


def test_own_unwrapping_helpers():
    with_prepared("""
        def peel(m):
            while hasattr(m, "module"):
                m = m.module
            return m
        def bare(m):
            return bare(m.module) if hasattr(m, "module") else m
        def is_parallel(m):
            return isinstance(m, (nn.DataParallel, DDP))
        def inner(m):
            m = accelerator.unwrap_model(m)
            return m._orig_mod if hasattr(m, "_orig_mod") else m
        print(peel(model).config, bare(model).config, inner(model).config)
        print((model.module if is_parallel(model) else model).config)
    """)


def test_same_test_as_at_the_wrap():
    with_group("""
        model = Net()
        if args.parallel:
            model = DDP(model)
        head = model.module.head if args.parallel else model.head
    """)


def test_access_that_is_tested_or_caught():
    with_ddp("""
        if hasattr(model, "config"):
            print(model.config)
        try:
            size = model.in_features
        except AttributeError:
            size = model.module.in_features
    """)


def test_wrapper_subclass_that_forwards():
    with_group("""
        class Transparent(DDP):
            def __getattr__(self, name):
                try:
                    return super().__getattr__(name)
                except AttributeError:
                    return getattr(self.module, name)
        model = Transparent(Net())
        print(model.head)
    """)


def test_fsdp_forwards_attributes():
    with_fsdp("print(model.config)")


def test_fully_shard_has_no_wrapper():
    with_group("""
        from torch.distributed.fsdp import fully_shard
        model = fully_shard(Net())
        print(model.config)
    """)


def test_evaluation_mode_does_not_wrap():
    with_accelerator("""
        model = accelerator.prepare_model(model, evaluation_mode=True)
        model.generate(max_new_tokens=3)
    """)


def test_other_prepared_objects():
    with_prepared("print(optimizer.param_groups, loader.dataset, loader.batch_size, eval_loader.total_batch_size)")


def test_deepspeed_and_fabric_forward_attributes():
    with_imports("""
        import deepspeed, lightning as L
        engine, optimizer, _, _ = deepspeed.initialize(model=Net(), config="ds.json")
        print(engine.config, engine.head)
        fabric = L.Fabric(devices=4)
        model, optimizer = fabric.setup(Net(), optimizer)
        print(model.config)
    """)


def test_trainer_keeps_the_bare_model():
    with_transformers("""
        class Mine(Trainer):
            def compute_loss(self, model, inputs, return_outputs=False, **kwargs):
                return model(**inputs).logits.view(-1, self.model.config.vocab_size).sum()
        trainer = Mine(model=model)
        trainer.train()
        print(model.config, trainer.model.config)
    """)


def test_project_that_declares_only_fsdp():
    with_prepared("print(model.config)", **declaring("fsdp"))


def test_wrapped_only_after_the_use():
    with_accelerator("""
        def describe():
            print(model.config)
        describe()
        model = accelerator.prepare(model)
    """)


@pytest.mark.parametrize(
    "use", ["model.config.vocab_size", "model.dtype", "model.generate(max_new_tokens=3)", "model.lm_head"]
)
def test_attributes_of_a_prepared_model(use):
    with_prepared(f"x = {use}  # expect: wrapped-attribute error").points_to("accelerator.prepare").becomes(
        f"x = accelerator.unwrap_model(model){use.removeprefix('model')}"
    )


def test_accelerator_under_another_name():
    with_imports("""
        from accelerate import Accelerator as Launcher
        def main():
            acc = Launcher()
            net = acc.prepare(nn.Linear(1, 1))
            print(f"{net.in_features=:>4} of {net.out_features!r}")  # expect: wrapped-attribute, wrapped-attribute
        main()
    """).gains("{acc.unwrap_model(net).out_features!r}")


def test_accelerator_on_self():
    with_imports("""
        class Runner:
            def __init__(self, model, accelerator):
                self.accelerator = accelerator
                self.model = accelerator.prepare(model)
            def sample(self, ids):
                return self.model.generate(  # expect: wrapped-attribute
                    ids,  # the prompt
                    max_new_tokens=5,
                )
    """).gains("return self.accelerator.unwrap_model(self.model).generate(\n            ids,  # the prompt\n")


def test_accelerator_of_a_base_class_in_another_file():
    check(
        """
        from base import Base
        class Runner(Base):
            def size(self):
                return self.model.config.hidden_size  # expect: wrapped-attribute
        Runner().size()
    """,
        base="""
        from accelerate import Accelerator
        from transformers import AutoModel
        class Base:
            def __init__(self):
                self.acc = Accelerator()
                self.model = self.acc.prepare(AutoModel.from_pretrained("bert"))
    """,
    ).gains("self.acc.unwrap_model(self.model).config")


def test_helper_without_an_accelerator_in_scope():
    with_prepared(
        """
        from sampling import sample
        sample(model)
    """,
        sampling="""
        def sample(lm):
            return lm.generate()  # expect: wrapped-attribute
    """,
    ).gains('getattr(lm, "module", lm).generate()')


def test_helper_that_also_gets_a_bare_model():
    with_ddp("""
        def width(m):
            return m.in_features  # expect: wrapped-attribute
        width(model)
        width(nn.Linear(1, 1))
    """).gains('getattr(m, "module", m).in_features')


def test_accelerator_that_is_shadowed():
    with_prepared("""
        def report(accelerator="gpu"):
            print(accelerator, model.config)  # expect: wrapped-attribute
        report()
    """).gains('getattr(model, "module", model).config')


def test_always_wrapped():
    with_ddp("print(model.in_features)  # expect: wrapped-attribute").becomes("print(model.module.in_features)")


def test_wrapped_only_on_several_ranks():
    with_imports("""
        model = Net()
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            dist.init_process_group()
            model = DDP(model)
        print(model.head)  # expect: wrapped-attribute
    """).gains('getattr(model, "module", model).head')


def test_data_parallel_has_no_device():
    with_imports("""
        model = nn.DataParallel(Net()).cuda()
        print(model.device)  # expect: wrapped-attribute
    """)


def test_closure_and_dictionary():
    with_accelerator("""
        parts = {"lm": accelerator.prepare(model)}
        def hook():
            return parts["lm"].config  # expect: wrapped-attribute
        hook()
    """).gains('accelerator.unwrap_model(parts["lm"]).config')


def test_compiled_wrapper():
    with_ddp("""
        fast = torch.compile(model)
        print(fast.in_features)  # expect: wrapped-attribute
    """)


def test_model_given_to_compute_loss():
    with_transformers("""
        class Mine(Trainer):
            def compute_loss(self, model, inputs, return_outputs=False, **kwargs):
                return model(**inputs).logits.view(-1, model.config.vocab_size).sum()  # expect: wrapped-attribute
    """).gains("self.accelerator.unwrap_model(model).config")


@pytest.mark.parametrize(
    "call",
    [
        "transformers.pipeline('text-generation', model=model)",
        "peft.get_peft_model_state_dict(model)",
        "diffusers.DDPMPipeline(unet=model, scheduler=None)",
    ],
)
def test_library_calls_that_read_attributes(call):
    with_prepared(f"""
        import diffusers, peft, transformers
        result = {call}  # expect: wrapped-attribute
    """).gains("accelerator.unwrap_model(model)")


def test_method_that_feeds_backward_is_not_unwrapped():
    with_prepared("""
        for batch in loader:
            loss = model.compute_loss(batch)  # expect: wrapped-attribute
            accelerator.backward(loss / 2)
    """).has_no_fix()


def test_submodule_that_feeds_backward_through_a_helper_is_not_unwrapped():
    with_ddp("""
        def loss_of(m, x):
            features = m.encoder(x)  # expect: wrapped-attribute
            return features.pow(2).mean()
        for x in loader:
            loss_of(model, x).backward()
    """).has_no_fix()


def test_setting_that_feeds_backward_is_unwrapped():
    with_prepared("""
        for batch in loader:
            logits = model(**batch).logits.view(-1, model.config.vocab_size)  # expect: wrapped-attribute
            accelerator.backward(logits.sum())
    """).gains("model(**batch).logits.view(-1, accelerator.unwrap_model(model).config.vocab_size)")


def test_notebook():
    check(
        [
            "%pip install accelerate\nfrom accelerate import Accelerator\nfrom transformers import AutoModel",
            "acc = Accelerator()\nmodel = acc.prepare(AutoModel.from_pretrained('bert'))",
            "!ls\nmodel.config  # expect: wrapped-attribute",
        ]
    ).gains("!ls\nacc.unwrap_model(model).config")


def test_pasted_without_imports():
    check("""
        model, optimizer, train_dataloader = accelerator.prepare(model, optimizer, train_dataloader)
        if accelerator.is_main_process:
            model.push_to_hub("me/model")  # expect: wrapped-attribute
    """).gains("accelerator.unwrap_model(model).push_to_hub")


@pytest.mark.parametrize("handler", ["except Exception", "except"])
@pytest.mark.parametrize(
    ("fallback", "mark"),
    [("print(model.module.in_features)", ""), ("size = 4", ""), ("print('failed')", "# expect: wrapped-attribute")],
)
def test_handler_of_any_error_counts_if_it_tries_the_other_way(handler, fallback, mark):
    with_ddp(f"""
        try:
            size = model.in_features  {mark}
        {handler}:
            {fallback}
    """)


@pytest.mark.parametrize(("cls", "mark"), [("DDP", ""), ("nn.DataParallel", "# expect: wrapped-attribute")])
def test_wrapper_that_is_matched_by_its_class(cls, mark):
    with_ddp(f"""
        match model:
            case {cls}():
                size = model.module.in_features
            case _:
                size = model.in_features  {mark}
    """)


@pytest.mark.parametrize(
    ("attempt", "mark"), [("model.module.in_features", ""), ("args.size", "# expect: wrapped-attribute")]
)
def test_bare_model_is_tried_when_unwrapping_has_failed(attempt, mark):
    with_ddp(f"""
        try:
            size = {attempt}
        except AttributeError:
            size = model.in_features  {mark}
    """)


@pytest.mark.parametrize(("name", "mark"), [("generate", ""), ("train", "# expect: wrapped-attribute")])
def test_method_that_is_asked_for_first(name, mark):
    with_ddp(f"""
        if callable(getattr(model, "{name}", None)):
            model.generate()  {mark}
    """)
