import pytest

from tests.rules.openings import with_ddp, with_group, with_imports, with_prepared


def test_always_wrapped():
    with_ddp("print(model.module)")


@pytest.mark.parametrize(
    "test",
    [
        "hasattr(model, 'module')",
        "isinstance(model, DDP)",
        "accelerator.num_processes > 1",
        "accelerator.use_distributed",
        "torch.cuda.device_count() > 1",
        "dist.is_initialized()",
    ],
)
def test_tested_first(test):
    with_prepared(f"""
        if {test}:
            print(model.module.config)
    """)


def test_caught():
    with_prepared("""
        try:
            weights = model.module.state_dict()
        except AttributeError:
            weights = None
    """)


def test_model_with_a_child_called_module():
    with_group("""
        class Averaged(nn.Module):
            def __init__(self, inner):
                super().__init__()
                self.module = inner
        print(Averaged(nn.Linear(1, 1)).module)
    """)


def test_flag_kept_on_self():
    with_imports("""
        class Runner:
            def __init__(self, distributed):
                self.distributed = distributed
                self.model = nn.Linear(1, 1)
                if distributed:
                    self.model = DDP(self.model)
            def bare(self):
                return self.model.module if self.distributed else self.model
    """)


def test_prepared_model():
    with_prepared("print(model.module.config)  # expect: module-on-unwrapped warning").becomes(
        "print(accelerator.unwrap_model(model).config)"
    )


def test_wrapped_under_a_flag():
    with_imports("""
        model = nn.Linear(1, 1)
        if args.distributed:
            dist.init_process_group()
            model = DDP(model)
        print(model.module.weight)  # expect: module-on-unwrapped
    """).gains('getattr(model, "module", model).weight')


@pytest.mark.parametrize(
    "script",
    [
        "try:\n    model.module.generate()\nexcept Exception:\n    model.generate()",
        "try:\n    model.generate()\nexcept Exception:\n    model.module.generate()",
        "run = model.generate if hasattr(model, 'generate') else model.module.generate",
    ],
)
def test_both_ways_are_tried(script):
    with_prepared(script)


def test_handler_that_only_reports():
    with_prepared("""
        try:
            model.module.generate()  # expect: module-on-unwrapped
        except Exception:
            print("failed")
    """)
