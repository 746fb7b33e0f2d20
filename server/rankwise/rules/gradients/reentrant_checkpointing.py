"""Reentrant checkpointing makes DDP count a gradient twice."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from rankwise.analysis.facts import Facts, LibraryCall, Site
from rankwise.analysis.queries import (
    NONE,
    Class,
    Dictionary,
    Guard,
    Instance,
    Value,
    atoms,
    can_both_run,
    is_surely,
    is_wrapper,
    last_name,
    layers_of,
    mentions_of,
    objects,
    setting_of,
)
from rankwise.fixes.arguments import argument, set_keyword
from rankwise.fixes.expressions import replace_expression
from rankwise.fixes.fix import Fix
from rankwise.fixes.syntax import conjuncts, same_code
from rankwise.libraries import transformers
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding
from rankwise.rules.gradients.repeated_calls import is_called_twice
from rankwise.rules.gradients.replication import Replication, replications, switch, training_arguments
from rankwise.rules.reporting import finding, here
from rankwise.rules.safety.code import Code, code_of
from rankwise.rules.tracing import origins
from rankwise.source.source import Source

_TITLE = "Set use_reentrant=False"
_FUNCTIONS = ("torch.utils.checkpoint.checkpoint", "torch.utils.checkpoint.checkpoint_sequential")


class _Checkpointing(NamedTuple):
    source: Source
    node: ast.AST
    is_certain: bool
    """It is switched on, and reentrant."""
    fix: Fix | None
    repeats: bool = False
    """One pass checkpoints the same layer more than once."""


def check(facts: Facts) -> Iterator[Finding]:
    for replica in replications(facts):
        if replica.searches is None:
            continue
        code = code_of(replica.site, facts)
        for each in (*_by_settings(code, replica), *_by_method(code, replica), *_by_function(code, replica)):
            if replica.searches:
                reason = "with `find_unused_parameters`"
                if replica.wrapper is None and replica.options:
                    reason += ", which `Trainer` has on here"
            elif each.repeats or _runs_twice(facts, replica):
                reason = "with a layer that runs twice before one `backward`"
            else:
                continue
            state = "This checkpointing is reentrant." if each.is_certain else "This may checkpoint the reentrant way."
            yield finding(
                "reentrant-checkpointing",
                replica.site,
                f'{state} Under DDP {reason}, `backward` then fails with "marked as ready twice". Pass '
                "`use_reentrant=False`.",
                node=each.node,
                source=each.source,
                severity="warning" if each.is_certain else "hint",
                related=[here("DDP gets the model here", replica.site)],
                fixes=[each.fix],
            )


def _runs_twice(facts: Facts, replica: Replication) -> bool:
    for backward in facts.backwards:
        passes = [
            each.site for each in backward.forwards if [*filter(is_wrapper, atoms(each.model))] == [replica.wrapper]
        ]
        ways = {(site.node, *(node for _, node, _ in site.callers())): site for site in passes}
        # A name may hold the result of either of two passes, so only those count that go together in each step.
        steps = [_open_tests(each) for each in ways.values() if each.loops[-1:] == backward.site.loops[-1:]]
        if len(set(steps)) < len(steps):
            return True
    return False


def _open_tests(site: Site) -> tuple[Guard, ...]:
    return tuple(each for each in site.guards if each.decision.is_open)


def _by_settings(code: Code, replica: Replication) -> Iterator[_Checkpointing]:
    trainer = next((each for each in code.facts.calls[Role.TRAINER] if each.site is replica.site), None)
    settings = training_arguments(trainer) if trainer else None
    for name in ("gradient_checkpointing", "activation_checkpointing") if settings and settings.made else ():
        if settings and settings.made and settings.made.node(name):
            is_on = switch(setting_of(settings, name), False)
            keywords = setting_of(settings, f"{name}_kwargs")
            if is_on is not False:
                yield from _with_keywords(code, settings.made, name, keywords, bool(is_on))


def _by_method(code: Code, replica: Replication) -> Iterator[_Checkpointing]:
    layers = set(layers_of(replica.model))
    calls = [each for each in code.facts.calls[Role.CHECKPOINT] if not layers.isdisjoint(objects(each.value("self")))]
    # A trainer that is told to checkpoint switches it on again, in its own way.
    is_overruled = (
        replica.wrapper is None and replica.options and any("checkpointing" in each for each in replica.options.named)
    )
    for call in calls[-1:] if not is_overruled else ():
        name = call.title.removesuffix("_enable")
        if not call.arguments.spread and can_both_run(call.site, replica.site):
            repeats = any(is_called_twice(replica.model, each) for each in objects(call.value("self")))
            found = _with_keywords(code, call, name, call.value(f"{name}_kwargs"), is_on=True)
            yield from (each._replace(repeats=repeats) for each in found)


def _with_keywords(
    code: Code, call: LibraryCall, name: str, keywords: Value | None, is_on: bool
) -> Iterator[_Checkpointing]:
    """transformers takes `use_reentrant` in a dictionary, whose default depends on its release."""
    site, node = call.site, call.site.node
    code.index(site.source)
    if not isinstance(node, ast.Call):
        return
    given = call.node(f"{name}_kwargs")
    if is_surely(keywords or NONE, None):
        release = code.facts.project.version("transformers", code.facts.entry)
        if name.startswith("gradient") and (release is None or release < transformers.NOT_REENTRANT_SINCE):
            fix = set_keyword(site.source, node, f"{name}_kwargs", '{"use_reentrant": False}', title=_TITLE, safe=False)
            can_choose = release is None or release >= transformers.CHECKPOINTING_KEYWORDS_SINCE
            yield _Checkpointing(
                site.source, call.node(name) or node, is_on and release is not None, fix if can_choose else None
            )
    elif type(keywords) is Dictionary and is_surely(keywords.store.values.get("use_reentrant"), True) and given:
        literals = [each for each, _ in origins(code, given, site.frame) if isinstance(each, ast.Dict | ast.Call)]
        value = _entry(literals[0]) if len(literals) == 1 else None
        fix = None
        if value is not None:
            fix = replace_expression(code.syntax(value).source, value, "False", title=_TITLE, safe=False)
        yield _Checkpointing(site.source, given, is_on, fix)


def _entry(table: ast.Dict | ast.Call) -> ast.expr | None:
    if isinstance(table, ast.Call):
        return argument(table, "use_reentrant")
    entries = zip(table.keys, table.values, strict=True)
    return next((value for key, value in entries if getattr(key, "value", None) == "use_reentrant"), None)


def _by_function(code: Code, replica: Replication) -> Iterator[_Checkpointing]:
    for model in layers_of(replica.model):
        for cls in model.cls.lineage if type(model) is Instance else ():
            source = cls.scope.module.source
            if type(model) is not Instance or not _may_checkpoint(cls):
                continue
            code.index(source)
            calls = [each for each in ast.walk(cls.node) if isinstance(each, ast.Call)]
            calls = [each for each in calls if code.qualified(each.func) in _FUNCTIONS]
            for call in calls:
                is_on, given = _is_reached(code, model, call), argument(call, "use_reentrant")
                is_reentrant = given is None or getattr(given, "value", None) is True
                if is_reentrant and is_on is not False and all(each.arg for each in call.keywords):
                    fix = set_keyword(source, call, "use_reentrant", "False", title=_TITLE, safe=False)
                    method = getattr(code.frame(call), "name", "")
                    is_same_layer = method == "forward" or _is_of_own_layer(code, call)
                    repeats = _repeats(code, call, calls) or (
                        is_same_layer and is_called_twice(replica.model, model, method)
                    )
                    yield _Checkpointing(source, call, bool(is_on), fix, repeats)


def _may_checkpoint(cls: Class) -> bool:
    return any("checkpoint" in chain[-1] for each in cls.node.body for chain in mentions_of(each).chains)


def _is_reached(code: Code, model: Instance, call: ast.Call) -> bool | None:
    """In training, by the switches that the model was made with."""
    answers: list[bool | None] = []
    for child, parent in code.syntax(call).lineage(call):
        if isinstance(parent, ast.If | ast.IfExp) and child is not parent.test:
            is_in_body = child is parent.body or (isinstance(parent.body, list) and child in parent.body)
            tests = [each for each in conjuncts(parent.test) if last_name(each) not in ("training", "requires_grad")]
            own = (
                model.own_store().values.get(each.attr) if isinstance(each, ast.Attribute) else None for each in tests
            )
            answers += [switch(value, False) if value and is_in_body else None for value in own]
    return False if False in answers else None if None in answers else True


def _is_of_own_layer(code: Code, call: ast.Call) -> bool:
    """A method, or a variable, may stand for another layer each time."""
    layer = call.args[0] if call.args else None
    return isinstance(layer, ast.Attribute) and last_name(layer.value) == "self" and not code.members(layer.attr)


def _repeats(code: Code, call: ast.Call, calls: list[ast.Call]) -> bool:
    if not _is_of_own_layer(code, call):
        return False
    syntax = code.syntax(call)
    block = syntax.place(syntax.statement(call))[0]
    others = (each for each in calls if each is not call and each.args and syntax.statement(each) in block)
    in_loop = any(isinstance(parent, ast.For | ast.While) for _, parent in syntax.lineage(call))
    return in_loop or any(same_code(each.args[0], call.args[0]) for each in others)
