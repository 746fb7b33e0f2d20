import pytest

from tests.rules.openings import with_ddp, with_group, with_prepared


def train(decision, mark=""):
    return with_ddp(
        f"""
        start = time.time()
        for step, x in enumerate(loader):
            loss = model(x).sum()
            {decision}
            loss.backward()  {mark}
            optimizer.step()
    """.replace("; ", "\n            ")
    )


@pytest.mark.parametrize(
    "decision",
    [
        "if step >= args.steps: break",
        "if loss.isnan(): raise ValueError",
        "if loss.isnan(): sys.exit(1)",
        "assert loss.isfinite()",
        "if loss > 10: print(loss)",
        "if loss > 10: loss = loss * 0",
        "flag = loss.isnan().float(); dist.all_reduce(flag); if flag.item(): continue",
        "stop = [time.time() - start > 60]; dist.broadcast_object_list(stop); if stop[0]: break",
        "losses = [None] * world_size; dist.all_gather_object(losses, loss.item()); if max(losses) > 9: break",
        "mean = loss.detach().clone(); dist.all_reduce(mean); if mean / world_size < 0.1: break",
        "mean = args.reduce_mean(loss); if mean < 0.1: break",
        "if x.dim() == 1: continue",
        "if isinstance(x, dict): continue",
        "if 'labels' not in x: continue",
        "if loss is None: continue",
        "if random.Random(step).random() < 0.1: continue",
        "if optimizer.param_groups[0]['lr'] < 1e-6: break",
    ],
)
def test_all_ranks_decide_alike(decision):
    train(decision)


@pytest.mark.parametrize(
    "decision",
    [
        "if loss.isnan(): continue",
        "if loss.item() < 0.1: break",
        "if time.time() - start > 60: break",
        "if random.random() < 0.1: continue",
        "if x.sum() == 0: continue",
        "dist.reduce(loss, 0); if loss < 0.1: break",
    ],
)
def test_each_rank_decides_for_itself(decision):
    train(decision, "# expect: rank-local-branch warning").points_to(decision.split("; ")[-1])


def test_seeded_coin():
    with_group("""
        random.seed(0)
        for step in range(9):
            if random.random() < 0.5:
                dist.barrier()
    """)


def test_gradient_norm_after_backward():
    with_ddp("""
        for x in loader:
            model(x).sum().backward()
            if not nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
                continue
            if any(p.grad.isnan().any() for p in model.parameters()):
                continue
            dist.barrier()
    """)


def test_meter_that_synchronises_itself():
    with_ddp("""
        class Meter:
            def __init__(self):
                self.total = 0
            def add(self, value):
                self.total += value
            def synchronise(self):
                both = torch.tensor([self.total])
                dist.all_reduce(both)
                self.total = both.tolist()[0]
        best = 0
        for epoch in range(9):
            meter = Meter()
            for x in loader:
                meter.add(model(x).sum().item())
            meter.synchronise()
            if meter.total > best:
                best = meter.total
                dist.barrier()
    """)


def test_metrics_reduced_in_a_dictionary():
    with_ddp("""
        for x in loader:
            metrics = {"loss": model(x).sum().detach()}
            for name in metrics:
                dist.all_reduce(metrics[name])
            if metrics["loss"] < 1:
                break
    """)


def test_reduced_through_its_data():
    with_ddp("""
        for x in loader:
            loss = model(x).sum()
            loss.backward()
            dist.all_reduce(loss.data)
            if loss < 1:
                break
    """)


def test_early_stop_on_gathered_metrics():
    with_prepared("""
        for epoch in range(9):
            losses = [accelerator.gather_for_metrics(model(**batch).loss) for batch in eval_loader]
            if torch.cat(losses).mean() < 1:
                break
    """)


def test_trigger():
    with_prepared("""
        for batch in loader:
            loss = model(**batch).loss
            accelerator.backward(loss)
            if loss < 1:
                accelerator.set_trigger()
            if accelerator.check_trigger():
                break
    """)


def test_both_arms_train():
    with_ddp("""
        for x in loader:
            loss = model(x).sum()
            if loss.isnan():
                (loss * 0).backward()
                continue
            loss.backward()
    """)


def test_early_stop_becomes_a_trigger():
    checked = with_prepared("""
        for batch in loader:
            loss = model(**batch).loss
            accelerator.backward(loss)
            if loss < 1:
                break  # expect: rank-local-branch
    """)
    checked.gains("        accelerator.set_trigger()\n    if accelerator.check_trigger():\n        break")


def test_best_checkpoint_by_a_local_score():
    with_ddp("""
        best = 0
        for epoch in range(9):
            score = sum(model(x).sum().item() for x in loader)
            if score > best:
                best = score
                dist.barrier()  # expect: rank-local-branch
    """)


def test_while_loop():
    with_ddp("""
        end = time.time() + 60
        while time.time() < end:
            model(torch.ones(4)).sum().backward()  # expect: rank-local-branch
    """)
