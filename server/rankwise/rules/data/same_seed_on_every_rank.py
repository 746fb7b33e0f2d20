"""All ranks draw the same noise."""

import ast
import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

from rankwise.analysis.facts import Facts, LibraryCall, Site
from rankwise.analysis.queries import RANKS, Value, can_both_run
from rankwise.fixes.fix import Fix
from rankwise.fixes.imports import qualified
from rankwise.fixes.statements import insert_before
from rankwise.libraries import pytorch, types
from rankwise.libraries.vocabulary import Role
from rankwise.rules import idioms
from rankwise.rules.finding import Finding, Related
from rankwise.rules.gradients.replication import classes_in
from rankwise.rules.reporting import call_chain, finding, here, span_of, weight
from rankwise.rules.safety.code import code_of


def check(facts: Facts) -> Iterator[Finding]:
    trainings: list[tuple[LibraryCall, tuple[Value, ...]]] = [(each, (each.first,)) for each in facts.calls[Role.FIT]]
    for backward in facts.backwards:
        is_parallel = any(each.type != types.DATA_PARALLEL for each in backward.through)
        if backward.site.loops and (is_parallel or backward.call.name.startswith(types.ACCELERATOR)):
            trainings.append((backward.call, backward.through))
    for call, models in trainings:
        if facts.seeded.get(call) is not True or not _is_on_all_ranks(facts, call) or weight(call.site) is None:
            continue
        seeds = [
            each
            for each in facts.calls[Role.SEED]
            if "torch" in each.spec.generators
            and each.site.order < call.site.order
            and can_both_run(each.site, call.site)
        ]
        draw = next(_draws(facts, call.site, models), None) if seeds else None
        # A seed that is set for each step is meant to give the same numbers.
        if draw is not None and not set(seeds[-1].site.loops) & set(call.site.loops):
            yield finding(
                "same-seed-on-every-rank",
                seeds[-1].site,
                "Every rank has this seed while training draws random numbers, so all of them get the same noise in "
                "each step. Seed again with the rank added, once the model is built.",
                related=[draw, *call_chain(seeds[-1].site)],
                fixes=[_seed_by_rank(facts, call.site)],
            )


def _is_on_all_ranks(facts: Facts, call: LibraryCall) -> bool:
    """Rank 0 often gets there by a call of its own, with a logger among the arguments."""
    same = code_of(call.site, facts).library_calls[call.site.node]
    return reduce(operator.or_, (each.site.ranks for each in same)) == RANKS


def _draws(facts: Facts, step: Site, models: tuple[Value, ...]) -> Iterator[Related]:
    for draw in facts.calls[Role.RANDOM] if step.loops else ():
        is_in_step = step.loops[0] in draw.site.loops or step.loops[-1] in draw.site.loops[:1]
        is_noise = draw.name.startswith("torch.") and _is_noise(draw.site.node, draw.title)
        if is_in_step and is_noise and _is_on_all_ranks(facts, draw) and not _is_synthetic_input(draw):
            yield here("drawn here", draw.site)
    code = code_of(step, facts)
    for cls in (cls for model in models for cls in classes_in(model)):
        source = cls.scope.module.source
        for method in (each for each in cls.node.body if getattr(each, "name", "") in ("forward", "training_step")):
            for call in (each for each in ast.walk(method) if isinstance(each, ast.Call)):
                title = getattr(call.func, "attr", "")
                if _is_noise(call, title) and code.index(source) and code.qualified(call.func) == f"torch.{title}":
                    yield Related("drawn here", source, span_of(source, call))


def _is_noise(call: ast.AST, title: str) -> bool:
    """One number for the whole step, as for a coin toss, is often meant to be the same on all ranks."""
    if title not in pytorch.NOISE or not isinstance(call, ast.Call):
        return False
    is_single = bool(call.args) and ast.unparse(call.args[-1]) in ("1", "(1,)", "()", "[]", "[1]")
    return not (is_single and (title == "randint" or len(call.args) == 1)) and all(
        each.arg not in ("generator", None) for each in call.keywords
    )


def _is_synthetic_input(draw: LibraryCall) -> bool:
    """A demonstration makes up its batches, in a loop without a loader."""
    return (
        not any(each.loaders for each in draw.site.loops)
        and not draw.title.endswith("_like")
        and all(isinstance(each, ast.Constant | ast.Tuple) for each in getattr(draw.site.node, "args", ()))
    )


def _seed_by_rank(facts: Facts, step: Site) -> Fix | None:
    if not step.loops:
        return None
    loop = step.loops[-1]
    place = replace(step, source=loop.source, node=loop.node, statement=loop.node, frame=loop.frame)
    rank = idioms.rank(facts, place)
    rank = f"int({rank})" if "environ" in rank else rank
    text = f"{qualified('torch.manual_seed')}({qualified('torch.initial_seed')}() + {rank})"
    return insert_before(loop.source, loop.node, text, title="Add the rank to the seed before training", safe=False)
