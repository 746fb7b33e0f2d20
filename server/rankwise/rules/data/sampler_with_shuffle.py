"""A `DataLoader` is given both a sampler and `shuffle=True`."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import AbstractObject, atoms, is_surely, latent, objects, where
from rankwise.fixes.loaders import move_shuffle
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding, here


def check(facts: Facts) -> Iterator[Finding]:
    for loader in facts.calls[Role.LOADER]:
        sampler, shuffle = loader.value("sampler"), loader.value("shuffle")
        if sampler is None or shuffle is None:
            continue
        has_sampler = where(sampler, lambda atom: isinstance(atom, AbstractObject) and atom.certain)
        clash = has_sampler & where(shuffle, lambda atom: is_surely(atom, True))
        clashing = [each for each in objects(sampler, lanes=loader.site.lanes) if each.certain]
        # Where both vary, they most likely vary together.
        if not (clash & loader.site.path).lanes or not (
            is_surely(shuffle, True) or len(atoms(sampler)) == len(objects(sampler))
        ):
            continue
        site, made = loader.site, clashing[0].made if clashing[0].is_a(types.DISTRIBUTED_SAMPLER) else None
        own = made.site.node if made and made.site.source is site.source else None
        yield finding(
            "sampler-with-shuffle",
            site,
            "`DataLoader` raises ValueError when it has both a sampler and `shuffle=True`. Let the sampler shuffle.",
            related=[here("the sampler is made here", made.site) if made else None],
            fixes=[
                move_shuffle(site.source, site.node, own)
                if isinstance(site.node, ast.Call) and isinstance(own, ast.Call)
                else None
            ],
            only_if=latent(site, clash, made.site if made else None),
        )
