import pytest

from tests.rules.gradients.models import training
from tests.rules.openings import FSDP_YAML, with_ddp, with_imports

HEAD = "self.head = nn.Linear(4, 1)"
MARK = "  # expect: unused-parameters"
NET = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, 4)
        self.head = nn.Linear(4, 1){mark}
    def forward(self, x):
        return self.body(x)
"""


@pytest.mark.parametrize(
    "forward",
    [
        "return self.head(self.body(x))",
        "return self.body(x) @ self.head.weight.T",
        "return getattr(self, args.part)(x)",
        "return sum(layer(x) for layer in self.children())",
        "return self.head(x) if self.switch else self.body(x)",
    ],
)
def test_layer_that_may_be_used(forward):
    training(HEAD, forward)


@pytest.mark.parametrize(
    "layers",
    [
        "self.drop = nn.Dropout()",
        "self.norm = nn.LayerNorm(4, elementwise_affine=False)",
        "self.head = nn.Linear(4, 1).requires_grad_(False)",
        "self.scale = nn.Parameter(torch.ones(1), requires_grad=False)",
        f"{HEAD}\nself.head.weight = self.body.weight",
        f"{HEAD}\nself.body = nn.Sequential(self.body, self.head)",
        "self.first = nn.Sequential(self.body)",
        "self.loss = nn.CrossEntropyLoss()",
    ],
)
def test_nothing_that_needs_a_gradient_is_left_out(layers):
    training(layers)


@pytest.mark.parametrize(
    "setup",
    [
        "model = DDP(model, find_unused_parameters=True)",
        "model = DDP(model, find_unused_parameters=args.search)",
        "model = DDP(model, static_graph=True)",
        "model = DDP(model, **args.ddp_options)",
        "model.head.requires_grad_(False)\nmodel = DDP(model)",
        "for name, p in model.named_parameters():\n    p.requires_grad = 'body' in name\nmodel = DDP(model)",
    ],
)
def test_ddp_expects_nothing_of_it(setup):
    training(HEAD, setup=setup)


@pytest.mark.parametrize(
    "layers",
    [
        HEAD,
        "self.head = nn.Sequential(nn.ReLU(), nn.Conv2d(3, 3, 1))",
        "self.head = nn.ModuleList([nn.Linear(4, 4) for _ in range(args.depth)])",
        "self.head = nn.Parameter(torch.zeros(4))",
    ],
)
def test_never_used(layers):
    training(layers + MARK).gains("self.head.requires_grad_(False)")


def test_initialised_and_used_by_a_method_that_nobody_calls():
    training(f"{HEAD}{MARK}\nnn.init.zeros_(self.head.bias)", more="def value(self, x):\n    return self.head(x)")


def test_in_a_layer_of_the_model():
    before = NET.format(mark=MARK).replace("Model", "Block")
    training("self.block = Block()", "return self.block(self.body(x))", before=before)


def test_model_from_another_file():
    with_ddp(
        """
        from nets import Model
        net = DDP(Model())
        for batch in loader:
            net(batch).mean().backward()
        """,
        nets="from torch import nn\n" + NET.format(mark=MARK),
    )


@pytest.mark.parametrize(
    ("options", "files", "mark"),
    [
        ("", {}, MARK),
        ("", FSDP_YAML, ""),
        ("kwargs_handlers=[DistributedDataParallelKwargs(bucket_cap_mb=5)]", {}, MARK),
        ("kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)]", {}, ""),
        ("kwargs_handlers=args.handlers", {}, ""),
    ],
)
def test_accelerate(options, files, mark):
    with_imports(
        NET.format(mark=mark)
        + f"""
from accelerate import Accelerator, DistributedDataParallelKwargs
accelerator = Accelerator({options})
model, loader = accelerator.prepare(Model(), DataLoader(dataset))
for batch in loader:
    accelerator.backward(model(batch).mean())
""",
        **files,
    )


@pytest.mark.parametrize(("option", "mark"), [("", ""), (", ddp_find_unused_parameters=False", MARK)])
def test_trainer_searches_unless_told_not_to(option, mark):
    with_imports(
        NET.format(mark=mark)
        + f"""
from transformers import Trainer, TrainingArguments
Trainer(Model(), TrainingArguments("out"{option}), train_dataset=dataset).train()
"""
    )


@pytest.mark.parametrize(("strategy", "mark"), [("ddp", MARK), ("ddp_find_unused_parameters_true", "")])
def test_lightning(strategy, mark):
    net = NET.format(mark=mark).replace("nn.Module", "L.LightningModule")
    with_imports(f"import lightning as L\n{net}\nL.Trainer(strategy={strategy!r}).fit(Model(), DataLoader(dataset))")


@pytest.mark.parametrize(
    "freezing",
    [
        "model.module.head.requires_grad_(False)",
        "for p in model.module.head.parameters():\n    p.requires_grad = False",
        "for name, p in model.named_parameters():\n    if 'head' in name:\n        p.requires_grad_(False)",
    ],
)
def test_frozen_after_wrapping(freezing):
    forward = "return self.head(self.body(x))"
    training(HEAD, forward, setup=f"{freezing.replace('.module', '')}\nmodel = DDP(model)")
    training(HEAD, forward, setup=f"model = DDP(model)\n{freezing}{MARK}").says("after the model was wrapped")


def test_critic_is_frozen_whole_while_the_generator_learns():
    with_ddp("""
        critic = DDP(nn.Linear(2, 1))
        for batch in loader:
            for p in critic.parameters():
                p.requires_grad = False
            critic(model(batch)).mean().backward()
            critic.requires_grad_(True)
    """)


@pytest.mark.parametrize("use", ["trunc_normal_(self.head.weight)", "self.head.bias.data.zero_()"])
def test_only_initialised(use):
    training(f"{HEAD}{MARK}\n{use}", before="from timm.layers import trunc_normal_")


@pytest.mark.parametrize(("frozen", "mark"), [("self.body", MARK), ("self", "")])
def test_constructor_freezes_a_part(frozen, mark):
    training(f"{HEAD}{mark}\nfor p in {frozen}.parameters():\n    p.requires_grad = False")


def test_method_that_may_freeze_it():
    training(HEAD, more="def freeze(self):\n    for p in self.parameters():\n        p.requires_grad = False")


def test_table_of_models_is_not_wrapped():
    with_imports(
        NET.format(mark="")
        + """
from accelerate import Accelerator
from munch import Munch
accelerator = Accelerator()
model, loader = accelerator.prepare(Munch(encoder=Model()), DataLoader(dataset))
for batch in loader:
    accelerator.backward(model.encoder(batch).mean())
"""
    )
