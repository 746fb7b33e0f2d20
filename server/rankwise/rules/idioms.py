"""How to say "the accelerator", "rank 0" or "wait" at a place, with the names that are in scope there."""

import ast
from collections.abc import Callable, Iterator

from rankwise.analysis.facts import Facts, Site
from rankwise.analysis.queries import (
    MAIN,
    RANKS,
    SOLO,
    TRUE,
    AbstractObject,
    Decision,
    Value,
    atoms,
    by_rank,
    constants,
    is_main_block_only,
    visible_names,
    where,
)
from rankwise.fixes.imports import qualified
from rankwise.fixes.names import is_usable, means_the_same
from rankwise.libraries import types

_DIST = "torch.distributed"


def names_for(site: Site, wanted: Callable[[Value], bool]) -> Iterator[str]:
    guessed = site.frame.scope.module.guessed
    return (
        text
        for text, value in visible_names(site)
        if wanted(value) and (text in guessed or is_usable(site.source, text, site.node))
    )


def name_for(site: Site, wanted: Callable[[Value], bool]) -> str | None:
    return next(names_for(site, wanted), None)


def accelerator(site: Site, type_name: str = types.ACCELERATOR) -> str | None:
    def fits(value: Value) -> bool:
        found = atoms(value, site.lanes)
        if any(is_main_block_only(site, atom) for atom in found):
            return False
        return bool(found) and all(isinstance(atom, AbstractObject) and atom.is_a(type_name) for atom in found)

    return name_for(site, fits)


def has_group(site: Site) -> bool:
    """Whether `torch.distributed` can be called here, also when the script runs as one process."""
    started = site.unit.start
    if started is None or not started.name.startswith(_DIST):
        return False
    return _is_up(site)


def _is_up(site: Site) -> bool:
    return site.group is not None and site.path.implies(where(site.group, lambda atom: atom is TRUE))


def main_test(facts: Facts, site: Site) -> str:
    """A condition that holds on rank 0 alone, and in a run with one process."""
    own = next((text for text in _own_tests(facts, site)), None)
    if own is not None:
        return own
    if state := accelerator(site, types.STATE):
        return f"{state}.is_main_process"
    if flag := name_for(site, lambda value: _is(site, value, (True, False, False, False), True)):
        return flag
    if rank := name_for(site, lambda value: _is(site, value, (0, 1, 2, 3), 0)):
        return f"{rank} == 0"
    if fabric := accelerator(site, types.FABRIC):
        return f"{fabric}.is_global_zero"
    function = site.frame.function
    if (
        function
        and function.owner
        and function.owner.type == types.CALLBACK
        and is_usable(site.source, "state", site.node)
    ):
        return "state.is_world_process_zero"
    if module := accelerator(site, types.LIGHTNING_MODULE):
        return f"{module}.trainer.is_global_zero"
    if trainer := accelerator(site, types.LIGHTNING_TRAINER):
        return f"{trainer}.is_global_zero"
    if trainer := accelerator(site, types.TRAINER):
        return f"{trainer}.is_world_process_zero()"
    if settings := accelerator(site, types.TRAINING_ARGUMENTS):
        return f"{settings}.process_index == 0"
    if has_group(site) and site.source is facts.entry:
        return f"{qualified(f'{_DIST}.get_rank')}() == 0"
    if site.launch is not None or site.unit.is_one_node:
        return f"not {qualified(f'{_DIST}.is_initialized')}() or {qualified(f'{_DIST}.get_rank')}() == 0"
    return f'int({qualified("os.environ")}.get("RANK", "0")) == 0'


def _is(site: Site, value: Value, ranks: tuple[object, ...], alone: object) -> bool:
    found = by_rank(value)
    if found != ranks or found is None or type(found[0]) is not type(ranks[0]):
        return False
    return not site.lanes & SOLO or constants(value, SOLO) == [alone]


def _own_tests(facts: Facts, site: Site) -> Iterator[str]:
    def distance(decision: Decision) -> int:
        return abs(getattr(decision.test, "lineno", 0) - getattr(site.node, "lineno", 0))

    picks_main = [
        decision
        for decision, root in facts.decisions
        if decision.source is site.source
        and root.unit is site.unit
        and decision.truth.yes.lanes == MAIN | (site.lanes & SOLO)
        and decision.truth.no.lanes == RANKS ^ MAIN
        and isinstance(decision.statement, ast.If | ast.BoolOp)
    ]
    for test in dict.fromkeys(decision.test for decision in sorted(picks_main, key=distance)):
        if isinstance(test, ast.expr) and not isinstance(test, ast.NamedExpr):
            text = site.source.segment(test)
            # A call such as `dist.get_rank()` works only while the group is up.
            if "\n" in text or ("(" in text and "get_rank" in text and not has_group(site)):
                continue
            if is_usable(site.source, text, site.node) and means_the_same(site.source, text, test, site.node):
                yield text


def barrier(site: Site) -> str | None:
    if not _is_up(site) and site.unit.start is not None:
        return None
    if state := accelerator(site, types.STATE):
        return f"{state}.wait_for_everyone()"
    if fabric := accelerator(site, types.FABRIC):
        return f"{fabric}.barrier()"
    return f"{qualified(f'{_DIST}.barrier')}()" if has_group(site) else None


def local_rank(site: Site) -> str:
    if state := accelerator(site, types.STATE):
        return f"{state}.local_process_index"
    wanted = (0, 1, 2, 3) if site.launch is not None else (0, 1, 0, 1)
    name = name_for(site, lambda value: _is(site, value, wanted, 0))
    if name is None and site.launch is not None:
        return f"{qualified(f'{_DIST}.get_rank')}()"
    return name or f'int({qualified("os.environ")}.get("LOCAL_RANK", "0"))'
