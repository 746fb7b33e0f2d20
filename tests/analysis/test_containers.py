"""Values and collectives that pass through dictionaries, lists and namespaces."""

import pytest

from tests.rules.openings import with_accelerator, with_ddp, with_prepared


def test_key_that_one_rank_adds():
    with_ddp("""
        stats = {"loss": torch.ones(1)}
        if rank == 0:
            stats["speed"] = torch.ones(1)
        for value in stats.values():
            dist.all_reduce(value)  # expect: rank-guarded-collective
    """)


@pytest.mark.parametrize("removal", ['del stats["speed"]', 'stats.pop("speed")'])
def test_key_that_one_rank_adds_and_removes(removal):
    with_ddp(f"""
        stats = {{"loss": torch.ones(1)}}
        if rank == 0:
            stats["speed"] = torch.ones(1)
            {removal}
        for value in stats.values():
            dist.all_reduce(value)
    """)


@pytest.mark.parametrize("stats", ['{"loss": loss}', "{name: loss for name in args.names}"])
@pytest.mark.parametrize(
    "reduction",
    [
        "for value in stats.values(): dist.all_reduce(value)",
        "for name, value in stats.items(): dist.all_reduce(value)",
        "for name in sorted(stats): dist.all_reduce(stats[name])",
    ],
)
def test_entries_that_are_reduced_in_a_loop_agree(stats, reduction):
    with_ddp(f"""
        for x in loader:
            loss = model(x).sum()
            loss.backward()
            stats = {stats}
            {reduction}
            if stats["loss"] < 0.1:
                break
    """)


def test_entries_that_are_replaced_in_a_loop_agree():
    with_prepared("""
        for x in loader:
            loss = model(**x).loss
            accelerator.backward(loss)
            logs = {"loss": loss}
            for name, value in logs.items():
                logs[name] = accelerator.gather(value).mean()
            if logs["loss"] < 0.1:
                break
    """)


@pytest.mark.parametrize(
    ("stats", "read"),
    [
        ('{"loss": loss}', 'stats["loss"]'),
        ('{name: value.item() for name, value in {"loss": loss}.items()}', 'stats["loss"]'),
        ("SimpleNamespace(loss=loss)", "stats.loss"),
    ],
)
def test_entry_that_is_not_reduced_stays_each_ranks_own(stats, read):
    with_ddp(
        f"""
        from types import SimpleNamespace
        for x in loader:
            loss = model(x).sum()
            loss.backward()
            stats = {stats}
            if {read} < 0.1:
                break
        """,
        anywhere=["rank-local-branch"],
    )


def test_named_tuple_is_unpacked_in_the_order_of_its_fields():
    with_ddp("""
        from typing import NamedTuple
        class Parts(NamedTuple):
            net: nn.Module
            steps: int
        net, steps = Parts(steps=1, net=model)
        print(net.in_features)  # expect: wrapped-attribute
    """)


def test_spread_arguments_of_prepare_are_known_by_the_names_of_its_results():
    with_accelerator("""
        from project import build
        net, optimizer, train_loader = accelerator.prepare(*build())
        for x in train_loader:
            if accelerator.is_main_process:
                accelerator.backward(net(x).sum())  # expect: rank-guarded-collective
    """)
