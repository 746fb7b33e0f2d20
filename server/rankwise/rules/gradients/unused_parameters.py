"""DDP waits for the gradient of a parameter that never gets one."""

import ast
from collections.abc import Iterator
from typing import cast

from rankwise.analysis.facts import Facts, Freezing
from rankwise.analysis.queries import (
    AbstractObject,
    Class,
    Instance,
    can_both_run,
    has_weights,
    last_name,
    layers_of,
    mentions_of,
    objects,
)
from rankwise.fixes.scopes import frame_of
from rankwise.fixes.statements import insert_after, remove_statement
from rankwise.libraries import pytorch, types
from rankwise.rules.finding import Finding
from rankwise.rules.gradients.replication import Replication, classes_in, replications
from rankwise.rules.reporting import call_chain, finding, here
from rankwise.rules.safety.code import Code, code_of

_FAILURE = 'DDP waits for those gradients, and the next step fails with "Expected to have finished reduction".'
# With these, code can reach a layer without naming it.
_REFLECTION = {"children", "named_children", "_modules", "_parameters", "__dict__", "get_submodule", "__getattr__"}
_EXEMPTING = ("_ddp_params_and_buffers_to_ignore", "_set_params_and_buffers_to_ignore_for_model")


def check(facts: Facts) -> Iterator[Finding]:
    for replica in replications(facts):
        if replica.searches is not False or not _is_trained(facts, replica):
            continue
        layers = set(layers_of(replica.wrapper or replica.model))
        freezings = [each for each in facts.freezings if _may_concern(each, layers)]
        code = code_of(replica.site, facts)
        if any(map(code.mentions, _EXEMPTING)):
            continue
        early = [each for each in freezings if each.site.order < replica.site.order and each.freezes is not False]
        parts = (next((part for part in _ancestry(each.owner) if part in layers), replica.model) for each in early)
        yield from _never_used(code, replica, may_be_frozen={layer for part in parts for layer in layers_of(part)})
        if not early:
            yield from _frozen_late(facts, replica, layers, freezings)


def _is_trained(facts: Facts, replica: Replication) -> bool:
    return replica.wrapper is None or any(
        replica.wrapper in each.through or not each.through for each in facts.backwards
    )


def _ancestry(obj: AbstractObject | None) -> Iterator[AbstractObject]:
    while obj is not None:
        yield obj
        obj = obj.parent


def _may_concern(freezing: Freezing, layers: set[AbstractObject]) -> bool:
    return not layers.isdisjoint(_ancestry(freezing.owner)) or not any(
        each.certain for each in _ancestry(freezing.owner)
    )


def _never_used(code: Code, replica: Replication, may_be_frozen: set[AbstractObject]) -> Iterator[Finding]:
    if not all(type(each) is Instance or each.made for each in objects(replica.model)):
        return  # What unseen code builds from the layers may be a mere table of them, which `prepare` leaves alone.
    classes = classes_in(replica.model)
    # A method that was not followed may freeze anything.
    methods = (each for cls in classes for each in cls.node.body if not code.facts.entered[each])
    if any({"requires_grad", "requires_grad_"} & mentions_of(each).attributes for each in methods):
        return
    for model in layers_of(replica.model):
        if type(model) is not Instance or model in may_be_frozen or not _names_its_layers(model):
            continue
        forwards = (
            each for cls in model.cls.lineage for each in cls.node.body if getattr(each, "name", "") == "forward"
        )
        plainly_used = {name for each in forwards for name in mentions_of(each).attributes}  # That spares a search.
        for cls in model.cls.lineage:
            for target, statement in _assignments(cls):
                held = model.own_store().values.get(target.attr)
                if target.attr in plainly_used or held is None or not may_be_frozen.isdisjoint(layers_of(held)):
                    continue
                code.index(cls.scope.module.source)
                if _is_weighted(code, model, target, statement.value) and not _is_used(code, model, target, classes):
                    yield _unused(replica, cls, target, statement)


def _names_its_layers(model: Instance) -> bool:
    """Whether all of its code is in sight, and uses a layer only by its name."""
    is_own = model.cls.base in (types.MODULE, types.LIGHTNING_MODULE) and model.is_a(types.MODULE)
    members = [member for cls in model.cls.lineage for member in cls.node.body]
    is_reflective = any(
        _REFLECTION & mentions_of(each).attributes or {("getattr",), ("vars",)} & mentions_of(each).chains
        for each in members
    )
    return is_own and not is_reflective and model.cls.defines("forward", "training_step")


def _assignments(cls: Class) -> Iterator[tuple[ast.Attribute, ast.Assign]]:
    for method in (each for each in cls.node.body if getattr(each, "name", "") == "__init__"):
        for statement in ast.walk(method):
            match statement:
                case ast.Assign(targets=[ast.Attribute(value=ast.Name(id="self")) as target], value=ast.Call()):
                    yield target, statement


def _is_weighted(code: Code, model: Instance, target: ast.Attribute, value: ast.expr) -> bool:
    held = model.own_store().values.get(target.attr)
    call = cast(ast.Call, value)
    if held is not None and code.qualified(call.func) == types.PARAMETER:
        return len(call.args) == 1 and not call.keywords
    # What it is given may be used by whoever gave it.
    others = (each for name, each in model.own_store().values.items() if name != target.attr)
    shared = {layer for each in others for layer in layers_of(each)}
    made = model.own_store().born
    return has_weights(held) and not any(each in shared or each.born < made for each in layers_of(held))


def _is_used(code: Code, model: Instance, target: ast.Attribute, classes: list[Class]) -> bool:
    name, own = target.attr, {cls.node for cls in model.cls.lineage}
    for use in code.attributes(name):
        syntax = code.syntax(use)
        is_on_self = last_name(use.value) == "self"
        if use is target or (is_on_self and syntax.class_of(use) not in own):
            continue
        method = frame_of(syntax, use)
        if not is_on_self or not (_only_initialises(code, use) or _is_never_called(code, model, method)):
            return True
    sources = {cls.scope.module.source for cls in classes} - set(code.sources)
    return bool(code.strings(name)) or any(name in each.text for each in sources)


def _only_initialises(code: Code, use: ast.Attribute) -> bool:
    """As in `nn.init.zeros_(self.head.weight)` and `self.token.data.normal_()`."""
    statement = code.syntax(use).statement(use)
    call = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(call, ast.Call) and pytorch.INITIALISERS.fullmatch(last_name(call.func)) is not None


def _is_never_called(code: Code, model: Instance, method: ast.AST) -> bool:
    name = getattr(method, "name", "__")
    if name == "forward" or name.startswith("__") or model.type != types.MODULE:
        return False
    is_decorated = bool(getattr(method, "decorator_list", None))
    return not (code.attributes(name) or code.strings(name) or is_decorated)


def _unused(replica: Replication, cls: Class, target: ast.Attribute, statement: ast.Assign) -> Finding:
    source, name = cls.scope.module.source, f"self.{target.attr}"
    return finding(
        "unused-parameters",
        replica.site,
        f"`{name}` has parameters, and nothing uses it. {_FAILURE} Freeze it, or remove it.",
        node=target,
        source=source,
        related=[here("DDP gets the model here", replica.site)],
        fixes=[
            insert_after(source, statement, f"{name}.requires_grad_(False)", title="Freeze it", safe=False),
            remove_statement(source, statement, title="Remove it", safe=False),
            replica.turn_search_on(),
        ],
    )


def _frozen_late(
    facts: Facts, replica: Replication, layers: set[AbstractObject], freezings: list[Freezing]
) -> Iterator[Finding]:
    """With all of a model frozen, as a GAN's critic is while the generator learns, DDP expects nothing."""
    wholes = {replica.wrapper, *objects(replica.model)}
    for freezing in freezings if replica.wrapper else ():
        site = freezing.site
        is_part = freezing.owner not in wholes or not freezing.is_whole
        if not (freezing.freezes and is_part) or layers.isdisjoint(_ancestry(freezing.owner)):
            continue
        later = (each for each in facts.backwards if each.site.order > site.order and replica.wrapper in each.through)
        backward = next((each.site for each in later if can_both_run(each.site, site)), None)
        if backward and not any(
            site.order < each.site.order < backward.order and not each.freezes for each in freezings
        ):
            yield finding(
                "unused-parameters",
                site,
                f"These parameters are frozen after the model was wrapped. {_FAILURE} Freeze them before wrapping.",
                related=[here("wrapped here", replica.site), here("trained here", backward), *call_chain(site)],
                fixes=[replica.turn_search_on()],
            )
