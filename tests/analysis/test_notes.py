"""What the editor shows beside correct code: who runs a branch, and which calls are collectives."""

import pytest

from tests.rules.checking import check
from tests.rules.openings import with_ddp, with_group, with_prepared


def shown(checked, kind):
    lines = ((note, note.source.lines[note.span.line - 1]) for note in checked.notes if note.kind == kind)
    return {line[note.span.column : note.span.end_column]: note.text for note, line in lines}


@pytest.mark.parametrize(
    ("test", "text"),
    [
        ("rank == 0", "rank 0 only"),
        ("not rank", "rank 0 only"),
        ("rank == 0 and args.log", "rank 0 only"),
        ("local_rank == 0", "one per node"),
        ("rank != 0", "every rank but 0"),
        ("rank == 1", "rank 1 only"),
        ("rank == world_size - 1", "the last rank only"),
    ],
)
def test_branch_says_who_runs_it(test, text):
    assert shown(with_group(f"if {test}: print(1)"), "branch") == {test: text}


@pytest.mark.parametrize(
    "test", ["args.log", "world_size > 1", "rank >= 0", "rank == 0 or args.everywhere", "time.time() > 9"]
)
def test_branch_that_any_rank_may_take_says_nothing(test):
    assert not shown(with_group(f"if {test}: print(1)"), "branch")


@pytest.mark.parametrize("test", ["rank % 2 == 0", "rank < world_size // 2", "rank > 1", "rank == 7"])
def test_branch_never_names_ranks_that_depend_on_the_size_of_the_job(test):
    text = shown(with_group(f"if {test}: print(1)"), "branch").get(test, "")
    assert text in ("", "some ranks only", "every rank but 0 and 1", "rank 7 only"), text


def test_branch_whose_callers_differ_says_nothing():
    checked = with_group("""
        def say(loud):
            if loud:
                print(1)
        say(rank == 0)
        say(True)
    """)
    assert not shown(checked, "branch")


def test_program_without_ranks_has_no_notes():
    assert not check("rank = int(input())\nif rank == 0: print(1)").notes


def test_collective_names_the_calls_that_lead_to_it():
    checked = with_group(
        """
        from metrics import report
        report(1)
        print(2)
    """,
        metrics="""
        import torch.distributed as dist
        def total(x):
            dist.all_reduce(x)
        def report(x):
            total(x)
    """,
    )
    texts = shown(checked, "collective")
    assert set(texts) == {"report(1)", "total(x)", "dist.all_reduce(x)"}
    assert texts["dist.all_reduce(x)"] == "A collective: every rank must make this call, in the same order."
    assert texts["report(1)"].endswith("It reaches `all_reduce` through `report` → `total`.")


def test_collective_of_a_subgroup():
    checked = with_group("""
        pair = dist.new_group([0, 1])
        if rank < 2:
            dist.barrier(pair)
    """)
    assert "every rank of its group" in shown(checked, "collective")["dist.barrier(pair)"]


def test_save_is_a_collective_only_when_sharded():
    texts = shown(with_prepared("accelerator.save_state()"), "collective")
    assert "if the model is sharded" in texts["accelerator.save_state()"]


def test_backward_is_a_collective_but_the_forward_of_a_model_without_buffers_is_not():
    checked = with_ddp("""
        loss = model(torch.ones(4))
        loss.backward()
    """)
    texts = shown(checked, "collective")
    assert "loss.backward()" in texts
    assert "model(torch.ones(4))" not in texts
