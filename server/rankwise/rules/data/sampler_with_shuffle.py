"""A `DataLoader` is given both a sampler and `shuffle=True`."""

import ast
from collections.abc import Iterator

from rankwise.analysis.domain import join
from rankwise.analysis.domain.values import AbstractObject, alternatives, atoms, is_surely, objects
from rankwise.analysis.facts import Facts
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
        clashing = [
            one.atom
            for one in alternatives(sampler, loader.site.lanes)
            for other in join.under(shuffle, one.lanes, one.conditions)
            if isinstance(one.atom, AbstractObject) and one.atom.certain and is_surely(other.atom, True)
        ]
        # Where both vary, they most likely vary together.
        if not clashing or not (is_surely(shuffle, True) or len(atoms(sampler)) == len(objects(sampler))):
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
        )
