"""Hangs and silent errors that come from what only some ranks have set, far from the rank test."""

import pytest

from tests.rules.openings import with_ddp


@pytest.mark.parametrize("test", ["writer is not None", "writer"])
def test_object_that_only_one_rank_has_is_a_guard(test):
    with_ddp(f"""
        from torch.utils.tensorboard import SummaryWriter
        writer = SummaryWriter() if rank == 0 else None
        total = torch.ones(1)
        if {test}:
            dist.all_reduce(total)  # expect: rank-guarded-collective
    """)


@pytest.mark.parametrize(("updater", "found"), [("rank == 0", ["rank-local-branch"]), ("args.keep_best", [])])
def test_best_score(updater, found):
    with_ddp(
        f"""
        best = 0.0
        for epoch in range(args.epochs):
            score = torch.rand(1)
            dist.all_reduce(score)
            if score > best:
                dist.barrier()
                if {updater}:
                    best = score
        """,
        anywhere=found,
    )


@pytest.mark.parametrize(("reader", "found"), [("rank == 0", ["uneven-inputs"]), ("args.resume", [])])
def test_epoch_to_resume_from(reader, found):
    with_ddp(
        f"""
        start = 0
        if {reader}:
            start = torch.load("a.pt", map_location="cpu")["epoch"]
        for epoch in range(start, args.epochs):
            dist.barrier()
        """,
        anywhere=found,
    )


@pytest.mark.parametrize(
    ("then", "found"), [("pass", ["rank-only-state"]), ("dist.broadcast(model.module.weight, 0)", [])]
)
def test_checkpoint_that_one_rank_loads_after_wrapping(then, found):
    with_ddp(
        f"""
        if rank == 0:
            model.module.load_state_dict(torch.load("a.pt", map_location="cpu"))
        {then}
        for x in loader:
            model(x).sum().backward()
        """,
        anywhere=found,
    )


@pytest.mark.parametrize(("reduction", "found"), [("pass", ["rank-local-branch"]), ("dist.all_reduce(loss)", [])])
def test_count_of_bad_epochs(reduction, found):
    with_ddp(
        f"""
        class Stopper:
            def __init__(self):
                self.best, self.bad, self.stop = None, 0, False
            def __call__(self, loss):
                if self.best is None:
                    self.best = loss
                elif loss > self.best:
                    self.bad += 1
                    if self.bad >= 3:
                        self.stop = True
        stopper = Stopper()
        for x in loader:
            loss = model(x).sum()
            loss.backward()
            {reduction}
            stopper(loss.item())
            if stopper.stop:
                break
        """,
        anywhere=found,
    )
