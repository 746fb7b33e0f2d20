import pytest

from tests.rules.gradients.models import training
from tests.rules.openings import with_ddp, with_prepared, with_transformers

TOWER = "self.tower = nn.Linear(4, 4)"
MARK = "  # expect: uneven-gradients"
COLLATE = """
    def collate(rows):
        images = [row["image"] for row in rows if "image" in row]
        return {"x": torch.stack([row["x"] for row in rows]), "images": torch.stack(images) if images else None}
"""


@pytest.mark.parametrize(
    ("test", "zero"),
    [
        ("args.dry_run", "torch.zeros((), requires_grad=True)"),
        ("labels.sum() == 0", "output.sum() * 0"),
    ],
)
def test_all_ranks_compute_the_same_gradients(test, zero):
    with_ddp(f"""
        for inputs, labels in loader:
            output = model(inputs)
            loss = {zero} if {test} else (output - labels).mean()
            loss.backward()
    """)


def test_sum_that_starts_at_zero():
    with_ddp("""
        for inputs, labels in loader:
            output = model(inputs)
            if labels.any():
                loss = torch.zeros(())
                loss += output.mean()
            else:
                loss = output.sum() * 0
            loss.backward()
    """)


@pytest.mark.parametrize(
    "zero",
    ["torch.tensor(0.0, requires_grad=True)", "torch.zeros(1).to(local_rank).requires_grad_()", "output.new_zeros(())"],
)
def test_fresh_zero(zero):
    with_ddp(f"""
        for inputs, labels in loader:
            output = model(inputs)
            loss = (output - labels).mean()
            if torch.isnan(loss):
                loss = {zero}{MARK}
            (loss / args.accumulate).backward()
    """).gains("loss = output.sum() * 0.0")


def test_fresh_zero_from_a_helper():
    with_prepared(f"""
        def masked_loss(scores, labels):
            mask = labels != -100
            if not mask.any():
                return torch.tensor(0.0, device=scores.device, requires_grad=True){MARK}
            return nn.functional.cross_entropy(scores[mask], labels[mask])

        for batch in loader:
            loss = masked_loss(model(batch["input_ids"]).logits, batch["labels"])
            accelerator.backward(loss)
    """).gains("return scores.sum() * 0.0")


def test_fresh_zero_from_forward():
    training(
        forward=f"if x.sum() == 0:\n    return torch.zeros(1, requires_grad=True){MARK}\nreturn self.body(x)",
        anywhere=["uneven-gradients"] * 2,
    )


def test_fresh_zero_for_trainer():
    with_transformers(f"""
        class Tolerant(Trainer):
            def compute_loss(self, model, inputs, **kwargs):
                outputs = model(**inputs)
                if torch.isnan(outputs.loss):
                    return torch.tensor(0.0, requires_grad=True){MARK} hint
                return outputs.loss
    """)


@pytest.mark.parametrize(
    "forward",
    [
        "if self.switch or args.vision:\n    x = self.tower(x)\nreturn self.body(x)",
        "x = self.tower(x * 2) if x.any() else self.tower(x)\nreturn self.body(x)",
        "y = self.tower(x)\nif x.any():\n    y = self.tower(y)\nreturn self.body(y)",
        "if x.any():\n    x = nn.ReLU()(x)\nreturn self.body(self.tower(x))",
        "if images is not None:\n    x = x + self.tower(images)\nreturn self.body(x)",
    ],
)
def test_layer_runs_on_all_ranks_or_on_none(forward):
    training(TOWER, forward, call="batch['x'], batch['images']")


@pytest.mark.parametrize(
    "test", ["images.abs().sum() > 0", "(x == 7).any()", "random.random() > 0.1", "len(images[x > 0]) > 0"]
)
def test_skipped_layer(test):
    forward = f"if {test}:%s\n    x = x + self.tower(images)\nreturn self.body(x)"
    call = "batch['x'], batch['images']"
    training(TOWER, forward % "", call=call, setup="model = DDP(model, find_unused_parameters=True)")
    training(TOWER, forward % MARK, call=call).says("`self.tower`").gains("find_unused_parameters=True")


@pytest.mark.parametrize("call", ["batch['x'], batch['images']", "**batch", "batch['x'], images=batch.get('images')"])
def test_collator_leaves_the_images_out(call):
    forward = f"if images is not None:{MARK}\n    x = x + self.tower(images)\nreturn self.body(x)"
    training(TOWER, forward, before=COLLATE, call=call)


def test_expert_without_tokens():
    experts = f"""
        class Mixture(nn.Module):
            def __init__(self):
                super().__init__()
                self.experts = nn.ModuleList([nn.Linear(4, 4) for _ in range(args.experts)])
            def forward(self, x):
                choice = x.argmax(-1)
                for number, expert in enumerate(self.experts):
                    if (choice == number).any():{MARK}
                        x = x + expert(x)
                return x
    """
    training("self.mixture = Mixture()", "return self.mixture(self.body(x))", before=experts)


STEP = """
for inputs, labels in loader:
    {outputs} = model(inputs)
    if labels.any():
        loss = {loss}
    else:
        loss = {zero}
    {more}
    loss.backward()
"""
ZERO = "torch.zeros((), requires_grad=True)"


@pytest.mark.parametrize(
    ("zero", "more"),
    [
        ("torch.zeros(()) * output.sum()", ""),
        (ZERO, "if args.tie: loss = loss + 0 * output.sum()"),
        (f"{ZERO}; loss = output.sum() * 0 + loss", ""),
    ],
)
def test_zero_is_tied_to_the_output(zero, more):
    with_ddp(STEP.format(outputs="output", loss="output.mean()", zero=zero, more=more))


def test_term_of_the_other_branch():
    with_ddp(f"""
        for inputs, labels in loader:
            output = model(inputs)
            if not labels.any():
                loss = {ZERO}{MARK}
            else:
                loss = output.mean()
                loss += output.std()
            (args.weight * loss).backward()
    """)


@pytest.mark.parametrize(
    ("outputs", "loss", "fixed"),
    [
        ("scores, boxes", "scores.mean() + boxes.mean()", "(scores.sum() + boxes.sum()) * 0.0"),
        ("output", "output['scores'].mean()", None),
        ("output", "output[0].mean()", None),
        ("scores, features", "scores.mean() + args.criterion(features)", None),
    ],
)
def test_zero_needs_all_outputs_to_be_tensors(outputs, loss, fixed):
    checked = with_ddp(STEP.format(outputs=outputs, loss=loss, zero=ZERO + MARK, more=""))
    if fixed:
        checked.gains(f"loss = {fixed}")
    else:
        checked.has_no_fix()


@pytest.mark.parametrize("test", ["not labels.any()", "len(labels) == 0", "not labels.numel()", "labels.shape[0] == 0"])
def test_fresh_zero_from_a_criterion(test):
    with_ddp(f"""
        class Criterion(nn.Module):
            def forward(self, scores, labels):
                if {test}:
                    return scores.new_zeros(()){MARK}
                return nn.functional.cross_entropy(scores, labels)
        criterion = Criterion()
        for inputs, labels in loader:
            criterion(model(inputs), labels).backward()
    """).gains("return scores.sum() * 0.0")


def test_empty_list_of_the_settings():
    with_ddp(f"""
        for inputs, labels in loader:
            output = model(inputs)
            loss = {ZERO} if len(args.tasks) == 0 else output.mean()
            loss.backward()
    """)


TWO_HEADS = """
class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Linear(4, 4)
        self.box = nn.Linear(4, 4)
    def forward(self, x):
        features = self.trunk(x)
        return {outputs}
net = DDP(Detector(){flag})
for x, y in loader:
    {names} = net(x)
    if y.any():{on_test}
        extra = ({boxes}[y] - x[y]).abs().mean()
    {otherwise}
    ({scores}.mean() + extra).backward()
"""


def two_heads(**changes):
    usual = {"outputs": "features, self.box(features).sigmoid()", "names": "scores, boxes", "boxes": "boxes"}
    usual |= {"scores": "scores", "flag": "", "on_test": "", "otherwise": "else: extra = torch.tensor(0.0)"}
    return with_ddp(TWO_HEADS.format(**usual | changes))


@pytest.mark.parametrize(
    "change",
    [
        {"flag": ", find_unused_parameters=True"},
        {"otherwise": "else: extra = boxes.sum() * 0"},
        {"outputs": "self.box(features), features[:, :2]"},
        {"outputs": "self.box(x), self.box(features)"},
    ],
)
def test_every_head_gets_a_gradient(change):
    two_heads(**change)


def test_head_is_left_out_of_the_loss():
    two_heads(otherwise=f"else: extra = torch.tensor(0.0){MARK}").says("`self.box`").gains("extra = boxes.sum() * 0.0")
    by_key = {"names": "out", "boxes": "out['boxes']", "scores": "out['scores']"}
    two_heads(outputs="{'scores': features, 'boxes': self.box(features)}", otherwise="", on_test=MARK, **by_key)
