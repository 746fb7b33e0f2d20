import pytest

from tests.rules.openings import declaring, with_ddp, with_imports, with_prepared

MARK = "  # expect: unreduced-metric"
VALIDATE = """
def validate(loader):
    model.eval()
    correct = 0
    with torch.no_grad():
        for x, y in loader:
            correct += (model(x).argmax(1) == y).sum().item()
    {combine}
    return correct / len(loader){mark}
scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
best = 0
accuracy = validate({loader})
{use}
"""
USES = [
    "print(f'accuracy {accuracy:.2f}')",
    "if rank == 0: args.logger.info('top-1: %s', accuracy)",
    "scheduler.step(accuracy)",
    "if rank == 0 and accuracy > best: torch.save(model.module.state_dict(), 'best.pt')",
    "import wandb\nif rank == 0: wandb.log({'accuracy': accuracy})",
    "def report(metrics):\n    print(metrics)\nreport({'accuracy': accuracy})",
]


def validating(use=USES[0], combine="", mark="", loader="loader"):
    return with_ddp(VALIDATE.format(use=use, combine=combine, mark=mark, loader=loader))


@pytest.mark.parametrize(
    "combine",
    [
        "correct = torch.tensor(correct, device=local_rank); dist.all_reduce(correct)",
        "correct = torch.tensor(correct, device=local_rank); dist.reduce(correct, 0)",
        "from project import average_over_ranks; correct = average_over_ranks(correct)",
    ],
)
def test_combined(combine):
    validating(combine=combine)


def test_combined_in_each_epoch():
    with_ddp("""
        best = None
        for epoch in range(args.epochs):
            losses = [model(batch).item() for batch in loader]
            dist.all_gather_object(args.losses, losses)
            print("loss", losses)
            best = model if best is None else best
    """)


def test_every_rank_evaluates_the_whole():
    validating(loader="DataLoader(held_out)")


def test_each_rank_shows_its_own():
    validating("print(f'rank {rank}: accuracy {accuracy}')")


def test_training_loss():
    with_ddp("""
        def step(batch):
            loss = model(batch).mean()
            loss.backward()
            return loss.item()
        total = 0
        for batch in loader:
            total += step(batch)
        print("mean loss", total / len(loader))
    """)


def test_progress_and_samples():
    with_prepared("""
        for batch in eval_loader:
            with torch.no_grad():
                outputs = model(**batch)
            print("loss", outputs.loss)
        print(outputs.logits[0])
    """)


@pytest.mark.parametrize("use", USES)
def test_used_as_it_is(use):
    validating(use, mark=MARK).has_no_fix()


def test_meter():
    with_prepared(f"""
        class Meter:
            def __init__(self):
                self.sum = self.count = 0
            def update(self, value):
                self.sum += value
                self.count += 1
        losses = Meter()
        for batch in eval_loader:
            with torch.no_grad():
                losses.update(model(**batch).loss.item())
        accelerator.log({{"loss": losses.sum / losses.count}}){MARK}
    """)


@pytest.mark.parametrize(("predictions", "mark"), [("accelerator.gather_for_metrics(own)", ""), ("own", MARK)])
def test_predictions(predictions, mark):
    with_prepared(f"""
        from sklearn.metrics import f1_score
        found = []
        for batch in eval_loader:
            with torch.no_grad():
                own = model(batch["x"]).logits[:, 0]
            found.extend({predictions}.tolist())
        f1 = f1_score(held_out["label"], found){mark}
        accelerator.print("F1", f1)
    """)


@pytest.mark.parametrize(
    ("logged", "mark"), [("loss, sync_dist=True", ""), ("self.accuracy", ""), ("loss", MARK + " warning")]
)
def test_lightning(logged, mark):
    with_imports(
        f"""
        import lightning as L
        class Model(L.LightningModule):
            def validation_step(self, batch, index):
                loss = self.net(batch).mean()
                self.log("val_loss", {logged}){mark}
        """,
        **declaring("ddp"),
    )


@pytest.mark.parametrize(
    ("name", "after", "mark"),
    [("meter", "", "  # expect: unreduced-metric"), ("meter", "meter.synchronize(); ", ""), ("metric", "", "")],
)
def test_meter_of_a_library(name, after, mark):
    with_ddp(f"""
        import evaluation
        {name} = evaluation.Accuracy()
        for inputs, labels in loader:
            {name}.update((model(inputs) == labels).sum())
        {after}print(f"accuracy {{{name}.avg}}"){mark}
    """)


def test_what_rank_0_calls_alone_combines_nothing():
    with_ddp("""
        import plotting
        loss = 0
        for inputs, labels in loader:
            loss += (model(inputs) - labels).sum().item()
        if local_rank == 0:  # expect: unreduced-metric
            plotting.draw(model)
            print("loss", loss)
    """)
