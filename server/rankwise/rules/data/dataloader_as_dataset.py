"""`Trainer` is given a `DataLoader` as a dataset."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts, LibraryCall
from rankwise.analysis.queries import AbstractObject, Instance, atoms, bindings_of, latent, objects, setting, where
from rankwise.fixes.expressions import replace_expression, wrap_expression
from rankwise.fixes.fix import Fix
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role
from rankwise.rules import idioms
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding, here
from rankwise.rules.safety.code import code_of
from rankwise.rules.safety.spelling import proven
from rankwise.rules.safety.verdicts import for_every_visit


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
                        _fix(facts, trainer, parameter, node, loaders[0])
                        if node and len(loaders) == len(atoms(value))
                        else None
                    ],
                    only_if=latent(trainer.site, where(value, loaders.__contains__), made.site if made else None),
                )


def _makes_own_loaders(trainer: LibraryCall) -> bool:
    classes = [each.cls for each in objects(trainer.value("self")) if type(each) is Instance]
    return any(
        str(name).endswith("_dataloader") for cls in classes for base in cls.lineage for name in bindings_of(base.node)
    )


def _fix(facts: Facts, trainer: LibraryCall, parameter: str, node: ast.expr, loader: AbstractObject) -> Fix | None:
    site, dataset = trainer.site, setting(loader, "dataset")
    name = proven(facts, site, lambda at: idioms.names_for(at, lambda value: value is dataset))
    is_primary = isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
    if name is not None:
        fix = replace_expression(site.source, node, name, title="Pass the dataset")
    else:
        fix = wrap_expression(site.source, node, "", ".dataset", title="Pass the dataset") if is_primary else None

    def is_unusable(visit: LibraryCall) -> bool:
        given = visit.value(parameter)
        is_loader = len(objects(given, types.LOADER, visit.site.lanes)) == len(atoms(given, visit.site.lanes))
        is_subclass = any(type(each) is Instance for each in objects(visit.value("self")))
        return is_loader and not is_subclass and not code_of(site, facts).attributes(parameter)

    return for_every_visit(
        facts, trainer, fix, is_unusable, f"that `{parameter}` is always a loader that nothing else uses"
    )
