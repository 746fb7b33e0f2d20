import pytest

from tests.rules.gradients.models import training
from tests.rules.openings import ZERO3_JSON, with_accelerator, with_transformers

IMPORT = "from torch.utils.checkpoint import checkpoint"
SEARCHING = "model = DDP(model, find_unused_parameters=True)"
MARK = "  # expect: reentrant-checkpointing"
LORA = "from peft import LoraConfig, get_peft_model; model = get_peft_model(model, LoraConfig())"


@pytest.mark.parametrize(
    ("forward", "setup"),
    [
        ("return checkpoint(self.body, x, use_reentrant=True)", "model = DDP(model)"),
        ("return checkpoint(self.body, x, use_reentrant=False)", SEARCHING),
        ("return checkpoint(self.body, checkpoint(self.body, x))", "model = DDP(model, static_graph=True)"),
        ("return checkpoint(self.body, x) if self.switch else self.body(x)", SEARCHING),
        ("return checkpoint(self.body, x, **args.options)", SEARCHING),
    ],
)
def test_torch_is_content(forward, setup):
    training(forward=forward, setup=setup, before=IMPORT)


@pytest.mark.parametrize(
    ("forward", "setup"),
    [
        (f"return checkpoint(self.body, x){MARK}", SEARCHING),
        (f"return checkpoint(self.body, x, use_reentrant=True){MARK}", SEARCHING),
        (f"for _ in range(3):\n    x = checkpoint(self.body, x){MARK}\nreturn x", "model = DDP(model)"),
        (
            f"if self.switch and self.training:\n    return checkpoint(self.body, x){MARK}\nreturn self.body(x)",
            "model = DDP(Model(switch=True), find_unused_parameters=True)",
        ),
    ],
)
def test_torch(forward, setup):
    training(forward=forward, setup=setup, before=IMPORT).gains("use_reentrant=False")


@pytest.mark.parametrize(
    ("loss", "mark"), [("model(**batch).loss", ""), ("model(**batch).loss - model(**batch[1]).loss", MARK)]
)
def test_two_passes_before_one_backward(loss, mark):
    with_accelerator(f"""
        model.gradient_checkpointing_enable(gradient_checkpointing_kwargs=dict(use_reentrant=True)){mark}
        model, loader = accelerator.prepare(model, loader)
        for batch in loader:
            accelerator.backward({loss})
    """)


@pytest.mark.parametrize(
    ("adapter", "options", "files", "mark"),
    [
        ("", "", {}, ""),
        (LORA, "ddp_find_unused_parameters=False", {}, ""),
        (LORA, "", ZERO3_JSON, ""),
        (LORA, "", {}, MARK),
        ("", "ddp_find_unused_parameters=True", {}, MARK),
    ],
)
def test_trainer(adapter, options, files, mark):
    with_transformers(
        f"""
        {adapter}
        keywords = {{"use_reentrant": True}}
        settings = TrainingArguments(
            "out", gradient_checkpointing=True,
            gradient_checkpointing_kwargs=keywords,{mark}
            {options}
        )
        Trainer(model, settings, train_dataset=dataset).train()
        """,
        **files,
    )


@pytest.mark.parametrize(("release", "mark"), [((4, 57), MARK + " warning"), ((5, 0), ""), (None, MARK + " hint")])
def test_default_goes_by_the_release(monkeypatch, release, mark):
    monkeypatch.setattr("rankwise.checker.environment.Environment.version", lambda *_: release)
    with_transformers(f"""
        {LORA}
        Trainer(model, TrainingArguments("out", gradient_checkpointing=True), train_dataset=dataset).train(){mark}
    """)


@pytest.mark.parametrize(
    ("forward", "mark"),
    [
        ("query = self.encode(x)\nreturn query @ self.encode(x + 1)", MARK),
        ("return self.encode(x) if self.switch else self.encode(x + 1)", ""),
        ("with torch.no_grad():\n    key = self.encode(x)\nreturn key @ self.encode(x)", ""),
    ],
)
def test_forward_encodes_twice(forward, mark):
    training(forward=forward, before=IMPORT, more=f"def encode(self, x):\n    return checkpoint(self.body, x){mark}")
    training(
        f"self.bert = AutoModel.from_pretrained('bert')\n"
        f"self.bert.gradient_checkpointing_enable(dict(use_reentrant=True)){mark}",
        f"x = self.body(x)\n{forward}",
        before="from transformers import AutoModel",
        more="def encode(self, x):\n    return self.bert(x)[0]",
    )


def test_release_without_the_keywords(monkeypatch):
    monkeypatch.setattr("rankwise.checker.environment.Environment.version", lambda *_: (4, 30))
    with_transformers(f"""
        {LORA}
        Trainer(model, TrainingArguments("out", gradient_checkpointing=True), train_dataset=dataset).train(){MARK}
    """).has_no_fix()
