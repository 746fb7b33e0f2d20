"""Finds the loaders that have worker processes, and how those are started."""

from collections.abc import Iterator
from typing import NamedTuple

from rankwise.analysis.facts import Facts, LibraryCall
from rankwise.analysis.queries import Argument, Const, Value, is_surely, objects, setting_of
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Related
from rankwise.rules.reporting import here

_PICKLING = ("spawn", "forkserver")


class Pool(NamedTuple):
    """The workers of a `DataLoader`, or of the loaders that a `Trainer` makes."""

    call: LibraryCall
    given: dict[str, Argument]
    """What the workers are sent, by parameter."""
    spawned_by: Related | None
    """Why they are spawned; without it that depends on the platform and on Python's version."""


def pools(facts: Facts) -> Iterator[Pool]:
    for loader in facts.calls[Role.LOADER]:
        yield from _pool(
            loader,
            loader.value("num_workers"),
            loader.value("multiprocessing_context"),
            ("collate_fn", "worker_init_fn", "dataset"),
        )
    for trainer in facts.calls[Role.TRAINER]:
        for settings in objects(trainer.value("args"))[:1]:
            workers, context = (
                setting_of(settings, f"dataloader_{name}") for name in ("num_workers", "multiprocessing_context")
            )
            yield from _pool(trainer, workers, context, ("data_collator", "train_dataset", "eval_dataset"))


def _pool(
    call: LibraryCall, workers: Value | None, context: Value | None, parameters: tuple[str, ...]
) -> Iterator[Pool]:
    if workers is None or is_surely(workers, 0, None):
        return
    site = call.site
    chosen, launch = site.unit.start_method, site.launch
    method, reason = None, None
    if context is not None and not is_surely(context, None):
        method, reason = context, here("its workers are spawned", site)
    elif chosen is not None:
        method, reason = chosen.value("method"), here("workers are spawned from here on", chosen.site)
    elif launch is not None and launch.spec.role is Role.SPAWN:
        method, reason = (
            launch.value("start_method") or Const("spawn"),
            here("ranks that are spawned spawn their workers too", launch.site),
        )
    if not is_surely(method, "fork"):
        given = {name: call.named[name] for name in parameters if name in call.named}
        yield Pool(call, given, reason if is_surely(method, *_PICKLING) else None)
