"""`Trainer` is given a `DataLoader` as a dataset."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts, LibraryCall, Site
from rankwise.analysis.queries import AbstractObject, Instance, atoms, bindings_of, latent, objects, setting, where
from rankwise.fixes.expressions import replace_expression, wrap_expression
from rankwise.fixes.fix import Fix
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role
from rankwise.rules import idioms
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding, here


def check(facts: Facts) -> Iterator[Finding]:
    for trainer in (*facts.calls[Role.TRAINER], *facts.calls[Role.EVALUATE]):
        for parameter in ("train_dataset", "eval_dataset", "test_dataset"):
            value, node = trainer.value(parameter), trainer.node(parameter)
            loaders = objects(value, types.LOADER)
            if value and loaders and not _makes_own_loaders(trainer):
                made = loaders[0].made
                yield finding(
                    "dataloader-as-dataset",
                    trainer.site,
                    f"`Trainer` makes its own loader and indexes `{parameter}`, which a `DataLoader` does not allow. "
                    "Pass the dataset.",
                    node=node,
                    related=[here("the loader is made here", made.site) if made else None],
                    fixes=[
                        _fix(trainer.site, node, loaders[0]) if node and len(loaders) == len(atoms(value)) else None
                    ],
                    only_if=latent(trainer.site, where(value, loaders.__contains__), made.site if made else None),
                )


def _makes_own_loaders(trainer: LibraryCall) -> bool:
    classes = [each.cls for each in objects(trainer.value("self")) if type(each) is Instance]
    return any(
        str(name).endswith("_dataloader") for cls in classes for base in cls.lineage for name in bindings_of(base.node)
    )


def _fix(site: Site, node: ast.expr, loader: AbstractObject) -> Fix | None:
    dataset = setting(loader, "dataset")
    name = idioms.name_for(site, lambda value: value is dataset)
    if name is not None:
        return replace_expression(site.source, node, name, title="Pass the dataset")
    is_primary = isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
    return wrap_expression(site.source, node, "", ".dataset", title="Pass the dataset") if is_primary else None
