"""A `DataLoader` is given both a sampler and `shuffle=True`."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts, LibraryCall
from rankwise.analysis.queries import RANKS, SOLO, AbstractObject, atoms, is_surely, latent, objects, where
from rankwise.fixes.fix import Fix
from rankwise.fixes.loaders import move_shuffle
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding, here
from rankwise.rules.safety.code import code_of
from rankwise.rules.safety.control import caught
from rankwise.rules.safety.verdicts import for_every_visit, unless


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
        yield finding(
            "sampler-with-shuffle",
            site,
            "`DataLoader` raises ValueError when it has both a sampler and `shuffle=True`. Let the sampler shuffle.",
            related=[here("the sampler is made here", made.site) if made else None],
            fixes=[_fix(facts, loader, made)],
            only_if=latent(site, clash, made.site if made else None),
        )


def _fix(facts: Facts, loader: LibraryCall, sampler: LibraryCall | None) -> Fix | None:
    site = loader.site
    own = sampler.site.node if sampler and sampler.site.source is site.source else None
    if sampler is None or not isinstance(site.node, ast.Call) or not isinstance(own, ast.Call):
        return None
    given = [
        atom
        for each in code_of(site, facts).library_calls[site.node]
        for atom in atoms(each.value("sampler"), RANKS | SOLO)
    ]
    fix = move_shuffle(
        site.source, site.node, own, may_be_none=any(not isinstance(each, AbstractObject) for each in given)
    )
    is_changed = "shuffle" in sampler.named or not isinstance(loader.node("shuffle"), ast.Constant)
    users = {each.site.node for each in facts.calls[Role.LOADER] if sampler.result in atoms(each.value("sampler"))}

    def keeps_order(visit: LibraryCall) -> bool:
        """Of any loader that works today."""
        return not is_changed or (len(users) == 1 and is_surely(visit.value("shuffle"), True))

    fix = unless(fix, caught(code_of(site, facts), site.node, "ValueError"))
    return for_every_visit(facts, loader, fix, keeps_order, "that the sampler should shuffle for all that use it")
