"""Hangs that come from the ranks having different data, where no rank test shows it."""

import pytest

from tests.rules.openings import with_ddp, with_prepared


@pytest.mark.parametrize(
    "share",
    [
        "[row for index, row in enumerate(dataset) if index % world_size == rank]",
        "DataLoader(torch.randn(10 + 4 * rank, 4), batch_size=2)",
    ],
)
def test_shares_of_different_lengths(share):
    with_ddp(f"""
        for x in {share}:
            model(x).sum().backward()  # expect: uneven-inputs
    """)


def test_rows_picked_by_a_mask_are_gathered():
    with_prepared("""
        for batch in eval_loader:
            labels = batch["labels"]
            accelerator.gather_for_metrics(labels[labels != -100])  # expect: collective-shape-mismatch
            accelerator.gather_for_metrics(labels[labels != -100].sum())
    """)


def test_narrow_handler_that_skips_the_step():
    with_ddp("""
        for x in loader:
            try:
                model(x).sum().backward()  # expect: swallowed-exception
            except ValueError:
                continue
    """)


def test_failure_before_a_collective_outside_any_loop():
    with_ddp("""
        try:
            count = torch.tensor(len(load_data(rank)))
            dist.all_reduce(count)  # expect: swallowed-exception
        except Exception as error:
            print(error)
        dist.barrier()
    """)


def test_batch_of_which_a_mask_leaves_nothing():
    with_ddp(
        """
        for x, y in loader:
            kept = x[y >= 0]
            if len(kept) == 0:
                continue
            model(kept).sum().backward()
        """,
        anywhere=["rank-local-branch"],
    )


def test_items_that_a_loop_deals_out():
    with_ddp(
        """
        for index, x in enumerate(dataset):
            if index % world_size != rank:
                continue
            model(x).sum().backward()
        """,
        anywhere=["uneven-inputs"],
    )
