"""How to say "the accelerator", "rank 0" or "wait" at a place, with the names that are in scope there."""

import ast
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import cast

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
from rankwise.libraries.vocabulary import Role
from rankwise.rules.safety.code import code_of
from rankwise.rules.safety.process import may_leave_rank_unset
from rankwise.rules.safety.spelling import Spellings, arrivals, bindings_read_by, is_settled, proven

_DIST = "torch.distributed"
_ON_MAIN = (True, False, False, False)


def names_for(site: Site, wanted: Callable[[Value], bool]) -> Iterator[str]:
    guessed = site.frame.scope.module.guessed
    return (
        text
        for text, value in visible_names(site)
        if wanted(value) and (text in guessed or is_usable(site.source, text, site.node))
    )


def name_for(site: Site, wanted: Callable[[Value], bool]) -> str | None:
    return next(names_for(site, wanted), None)


def accelerators(site: Site, type_name: str = types.ACCELERATOR) -> Iterator[str]:
    def fits(value: Value) -> bool:
        found = atoms(value, site.lanes)
        if any(is_main_block_only(site, atom) for atom in found):
            return False
        return bool(found) and all(isinstance(atom, AbstractObject) and atom.is_a(type_name) for atom in found)

    return names_for(site, fits)


def accelerator(site: Site, type_name: str = types.ACCELERATOR) -> str | None:
    return next(accelerators(site, type_name), None)


def has_group(site: Site) -> bool:
    """Whether `torch.distributed` can be called here, also when the script runs as one process."""
    started = site.unit.start
    if started is None or not started.name.startswith(_DIST):
        return False
    return _is_up(site)


def _is_up(site: Site, lanes: int = RANKS | SOLO) -> bool:
    return site.group is not None and site.path.on(lanes).implies(where(site.group, lambda atom: atom is TRUE))


def _chosen(facts: Facts, site: Site, kind: str, spellings: Spellings) -> str | None:
    """What was chosen for one place serves the later ones of its function, so that the search is not repeated."""
    code = code_of(site, facts)
    key = (kind, site.frame, site.lanes, _is_up(site), site.launch)
    latest: list[str] = code.kept(key, list)
    is_alone = code.kept((arrivals, site.node), lambda: len(arrivals(code, site)) == 1)
    if latest and is_alone and is_usable(site.source, latest[0], site.node) and is_settled(code, site, latest[0]):
        return latest[0]
    text = code.kept((kind, site.node), lambda: proven(facts, site, spellings))
    latest[:] = [text] if text and is_alone and "${" not in text else []
    return text


def sure_accelerator(facts: Facts, site: Site) -> str | None:
    """One that is there on every way to the site."""
    return _chosen(facts, site, "accelerator", accelerators)


def main_test(facts: Facts, site: Site) -> str:
    """A condition that holds on rank 0 alone, and in a run with one process, on every way to the site."""
    text = _chosen(facts, site, "main test", partial(_main_tests, facts))
    if text is None and (site.launch is not None or site.unit.is_one_node):
        return f"not {qualified(f'{_DIST}.is_initialized')}() or {qualified(f'{_DIST}.get_rank')}() == 0"
    return text or f'int({qualified("os.environ")}.get("RANK", "0")) == 0'


def _main_tests(facts: Facts, site: Site) -> Iterator[str]:
    has_rank = not may_leave_rank_unset(code_of(site, facts))
    yield from _own_tests(facts, site) if has_rank else ()
    yield from (f"{state}.is_main_process" for state in accelerators(site, types.STATE))
    if has_rank:
        yield from names_for(site, lambda value: _is(site, value, _ON_MAIN, True))
        yield from (f"{rank} == 0" for rank in names_for(site, lambda value: _is(site, value, (0, 1, 2, 3), 0)))
    yield from (f"{fabric}.is_global_zero" for fabric in accelerators(site, types.FABRIC))
    function = site.frame.function
    is_callback = function and function.owner and function.owner.type == types.CALLBACK
    if is_callback and is_usable(site.source, "state", site.node):
        yield "state.is_world_process_zero"
    yield from (f"{module}.trainer.is_global_zero" for module in accelerators(site, types.LIGHTNING_MODULE))
    yield from (f"{trainer}.is_global_zero" for trainer in accelerators(site, types.LIGHTNING_TRAINER))
    yield from (f"{trainer}.is_world_process_zero()" for trainer in accelerators(site, types.TRAINER))
    yield from (f"{settings}.process_index == 0" for settings in accelerators(site, types.TRAINING_ARGUMENTS))
    if has_group(site) and site.source is facts.entry:
        yield f"{qualified(f'{_DIST}.get_rank')}() == 0"


def rank(facts: Facts, site: Site) -> str:
    def spellings(site: Site) -> Iterator[str]:
        yield from (f"{state}.process_index" for state in accelerators(site, types.STATE))
        yield from names_for(site, lambda value: _is(site, value, (0, 1, 2, 3), 0))
        if has_group(site):
            yield f"{qualified(f'{_DIST}.get_rank')}()"

    return proven(facts, site, spellings) or f'{qualified("os.environ")}.get("RANK", "0")'


def _is(site: Site, value: Value, ranks: tuple[object, ...], alone: object) -> bool:
    found = by_rank(value)
    if found != ranks or found is None or type(found[0]) is not type(ranks[0]):
        return False
    return not site.lanes & SOLO or constants(value, SOLO) == [alone]


def _tests_for_main(facts: Facts, site: Site) -> list[list[Decision]]:
    """Those of the site's file that pick rank 0, grouped by their text, each group in the order of lines."""
    groups: dict[str, list[Decision]] = {}
    others: set[ast.AST] = set()
    for decision, root in facts.decisions:
        if decision.source is not site.source or root.unit is not site.unit:
            continue
        test, truth = decision.test, decision.truth
        if truth.yes.lanes != MAIN | (site.lanes & SOLO) or truth.no.lanes != RANKS ^ MAIN:
            others.add(test)
        elif (
            isinstance(decision.statement, ast.If | ast.BoolOp) and isinstance(test, ast.expr) and _is_about_rank(test)
        ):
            groups.setdefault(site.source.segment(test), []).append(decision)
    groups = {text: group for text, group in groups.items() if others.isdisjoint(each.test for each in group)}
    return [sorted(group, key=_line) for text, group in groups.items() if "\n" not in text]


def _is_about_rank(test: ast.expr) -> bool:
    """A test of something else too, as in `rank == owner` or `rank == 0 and verbose`, picks rank 0 only for now."""
    for node in ast.walk(test):
        if isinstance(node, ast.NamedExpr | ast.And | ast.IfExp | ast.BinOp):
            return False
        if isinstance(node, ast.Compare) and any(
            type(one) is ast.Name for each in node.comparators for one in ast.walk(each)
        ):
            return False
    return True


def _line(decision: Decision) -> int:
    return getattr(decision.test, "lineno", 0)


def _own_tests(facts: Facts, site: Site) -> Iterator[str]:
    code, line = code_of(site, facts), getattr(site.node, "lineno", 0)
    groups = code.kept((site.source, site.unit, site.lanes & SOLO), lambda: _tests_for_main(facts, site))
    starts = ((group, bisect_left(group, line, key=_line)) for group in groups)
    nearby = [each for group, index in starts for each in group[max(index - 2, 0) : index + 2]]
    for decision in sorted(nearby, key=lambda each: abs(_line(each) - line)):
        test = cast(ast.expr, decision.test)
        text = site.source.segment(test)
        # A call such as `dist.get_rank()` works only while the group is up, also inside a function of the project.
        if "(" in text and any(isinstance(each, ast.Call) for each in ast.walk(test)) and not _can_call(site, text):
            continue
        if not is_usable(site.source, text, site.node) or not means_the_same(site.source, text, test, site.node):
            continue
        if isinstance(test, ast.Name) and text not in names_for(site, lambda value: _is(site, value, _ON_MAIN, True)):
            continue
        is_local = any(code.frame(each) is code.frame(test) for each in bindings_read_by(code, site, text))
        there = replace(site, node=test, frame=decision.frame, order=decision.serial)
        if (decision.frame is site.frame or not is_local or not site.frame.function) and is_settled(code, there, text):
            yield text


def _can_call(site: Site, text: str) -> bool:
    if "get_rank" in text and "is_initialized" not in text:
        return has_group(site)
    return "environ" in text or "getenv" in text or _is_up(site, RANKS)


def barrier(facts: Facts, site: Site) -> str | None:
    """A statement that waits for all ranks, and that one process can run too. A tab stands for one indentation."""
    return _chosen(facts, site, "barrier", partial(_barriers, facts))


def _barriers(facts: Facts, site: Site) -> Iterator[str]:
    is_alone = not site.ranks
    has_ended = any(each.site.order < site.order and each.site.unit is site.unit for each in facts.calls[Role.STOP])
    if not _is_up(site, RANKS) and (site.unit.start is not None or has_ended) and not is_alone:
        return
    yield from (f"{state}.wait_for_everyone()" for state in accelerators(site, types.STATE))
    yield from (f"{fabric}.barrier()" for fabric in accelerators(site, types.FABRIC))
    wait = f"{qualified(f'{_DIST}.barrier')}()"
    if has_group(site) and site.source is facts.entry:
        yield wait
    if is_alone or _is_up(site, RANKS):
        yield f"if {qualified(f'{_DIST}.is_initialized')}():\n\t{wait}"


def local_rank(site: Site) -> str:
    if state := accelerator(site, types.STATE):
        return f"{state}.local_process_index"
    wanted = (0, 1, 2, 3) if site.launch is not None else (0, 1, 0, 1)
    name = name_for(site, lambda value: _is(site, value, wanted, 0))
    if name is None and site.launch is not None:
        return f"{qualified(f'{_DIST}.get_rank')}()"
    return name or f'int({qualified("os.environ")}.get("LOCAL_RANK", "0"))'
