"""Wrapped models: what a wrapper hides, and what it passes on."""

from __future__ import annotations

import ast

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.paths import guards, regions
from rankwise.analysis.domain.taint import Taint, Topic
from rankwise.analysis.domain.values import (
    AbstractObject,
    Value,
    alternatives,
    atoms,
    instance,
    objects,
    sequence,
    taint_of,
    unknown,
)
from rankwise.analysis.facts import (
    DistributedEvidence,
    Forward,
    HiddenAttribute,
    LibraryCall,
    ModuleAttribute,
    PartialState,
)
from rankwise.analysis.interpreter import attributes, syntax
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import distributed, library_calls, networks
from rankwise.libraries import index, pytorch, types
from rankwise.libraries.vocabulary import Role, Trait

WRAPPERS = (types.DDP, types.DATA_PARALLEL, types.FSDP, types.ENGINE)
_MODEL_METHODS = frozenset({"train", "eval", "parameters", "named_parameters"})


def is_wrapper(obj: AbstractObject) -> bool:
    return obj.inner is not None and obj.type in WRAPPERS and obj.cls is None


def is_prepared(wrapper: AbstractObject) -> bool:
    return wrapper.made is not None and wrapper.made.spec.role is Role.PREPARE


def wrap(state: State, made: LibraryCall, model: Value, type_name: str, traits: Trait) -> AbstractObject:
    wrapper = instance(type_name)
    wrapper.made, wrapper.inner, wrapper.traits = made, model, traits
    state.wrappers.append(wrapper)
    for inner in objects(model):
        inner.wrapper = wrapper
        changed = inner.changed
        if changed is not None and state.live & RANKS & ~changed.lanes and type_name != types.DATA_PARALLEL:
            name = syntax.last_name(changed.node) if not isinstance(changed.node, ast.Call) else ""
            state.facts.partial_state.append(PartialState(made.site, name, changed.lanes & RANKS, "changed", changed))
    return wrapper


def _wrap(state: State, made: LibraryCall) -> Value:
    receiver = made.value("self")
    if receiver is not None:
        return receiver  # A subclass of a wrapper, which may well forward attributes.
    model = made.value("module") or made.value("model") or AbstractObject()
    for inner in objects(model):
        networks.is_model(inner)
    if made.spec.makes != types.DATA_PARALLEL and state.scope.module.is_entry:
        state.saw(DistributedEvidence.DISTRIBUTED)
    if made.spec.traits & Trait.SHARDED:
        state.unit.shards = made
    wrapper = wrap(state, made, model, made.spec.makes, made.spec.traits)
    if wrapper.type == types.ENGINE:
        distributed.begin(state, made)
        return sequence(types.TUPLE, (wrapper, AbstractObject(), AbstractObject(), AbstractObject()))
    return wrapper


def _shard(state: State, made: LibraryCall) -> Value:
    state.saw(DistributedEvidence.DISTRIBUTED)
    state.unit.shards = made
    model = library_calls.first(made)
    for obj in objects(model):
        networks.is_model(obj)
        obj.traits |= Trait.SHARDED
        if not any(each is obj for each in state.wrappers):
            state.wrappers.append(obj)
    return model


def unwrapped(state: State, model: Value) -> Value:
    def inner(atom: Value) -> Value:
        return (
            unwrapped(state, state.narrow(atom.inner))
            if isinstance(atom, AbstractObject) and is_wrapper(atom) and atom.inner
            else atom
        )

    return join.mapped(model, state.live, inner)


def hides(wrapper: AbstractObject, name: str) -> bool:
    if (
        not is_wrapper(wrapper)
        or wrapper.traits & Trait.FORWARDS_ATTRIBUTES
        or wrapper.is_dynamic
        or (name.startswith("_") and name in pytorch.PRIVATE_ATTRIBUTES)
    ):
        return False
    own = pytorch.DDP_ATTRIBUTES if wrapper.type == types.DDP else pytorch.WRAPPER_ATTRIBUTES
    is_set = wrapper.store is not None and name in wrapper.store.values
    return name not in own and not is_set and not name.startswith("__")


def check_attribute(state: State, owner: Value, name: str, node: ast.expr) -> HiddenAttribute | None:
    if isinstance(node, ast.Attribute):
        expression = node.value
    elif isinstance(node, ast.Call) and node.args:
        expression = node.args[0]
    else:
        return None
    hiding = [obj for obj in objects(owner, lanes=state.live) if obj.inner is not None and hides(obj, name)]
    if (
        state.facts.rebindings
        and any(obj.wrapper and hides(obj.wrapper, name) for obj in objects(owner))
        and not hiding
    ):
        state.facts.bare_uses.append(state.site(expression))
    bare = 0
    if name == "module" and isinstance(node, ast.Attribute):
        for each in alternatives(owner, state.live):
            atom = each.atom
            if isinstance(atom, AbstractObject) and atom.wrapper is not None and has_attribute(atom, name) is False:
                bare |= each.lanes & state.live
    if not (hiding or bare) or _is_checked(state, expression) or (hiding and may_be_bare(state, owner)):
        return None
    if not hiding:
        state.facts.module_attributes.append(ModuleAttribute(state.site(node), owner, bare))
        return None
    state.facts.hidden_attributes.append(HiddenAttribute(state.site(node), expression, owner, hiding[0], name))
    return state.facts.hidden_attributes[-1]


def may_be_bare(state: State, model: Value) -> bool:
    """It is wrapped only under some test, and here another test speaks of parallelism: they may well be the same."""
    found = objects(model, lanes=state.live & RANKS)
    if not any(obj.wrapper in found for obj in found):
        return False
    tests = (each.decision for each in guards(state.guard) if each.decision.undecided and not each.decision.only_raises)
    return any(test.truth.taint.topics & Topic.PARALLELISM and not test.truth.taint.ranked for test in tests)


def part_of(hidden: HiddenAttribute, value: Value) -> Value:
    """Marks what may be a layer, so that it shows if it is called later."""
    may_be_layer = all(
        join.is_plain(atom) or (isinstance(atom, AbstractObject) and atom.type == types.MODULE) for atom in atoms(value)
    )
    if not may_be_layer or hidden.attribute == "config":
        return value
    part = unknown(Taint(hidden=hidden))
    part.name = hidden.attribute
    return part


def _is_checked(state: State, model: ast.expr) -> bool:
    """Whether the error is caught, or the model has passed a test that is not understood, such as `is_compiled(m)`."""
    if any(region.catches_attribute_error for region in regions(state.region)):
        return True
    tests = (
        each.decision for each in guards(state.guard) if each.decision.frame is state.frame and each.decision.undecided
    )
    asked = (inner for each in tests for inner in ast.walk(each.test) if isinstance(inner, ast.Call))
    return any(
        syntax.last_name(call.func).lstrip("_").startswith(("is_", "has_"))
        and any(ast.dump(each) == ast.dump(model) for each in call.args)
        for call in asked
    )


def around_wrapper(state: State, hidden: HiddenAttribute, result: Value) -> Value:
    """The result of calling something that a wrapper hides, marked so that it shows if it reaches `backward`."""
    if (
        hidden.attribute == "generate"
        or hidden.site.within(Trait.NO_GRAD)
        or any(obj.is_a(types.MODULE) for obj in objects(result))
    ):
        return result
    hidden.forward = hidden.forward or Forward(hidden.site, hidden.model, None)
    return unknown(taint_of(result)._replace(hidden=None) | Taint(forwards=(hidden.forward,)))


def check_arguments(state: State, made: LibraryCall) -> None:
    wanted = made.spec.needs_bare.split()
    for parameter, argument in made.named.items():
        if argument.node is not None and (wanted == ["*"] or parameter in wanted):
            for wrapper in objects(argument.value):
                if hides(wrapper, "config"):
                    site = state.site(argument.node)
                    state.facts.hidden_attributes.append(
                        HiddenAttribute(site, argument.node, argument.value, wrapper, "", made)
                    )


def through_wrapper(state: State, owner: AbstractObject, name: str, node: ast.expr) -> Value | None:
    """An attribute of a wrapper that comes from the model inside, or would if the wrapper did not hide it."""
    if not is_wrapper(owner) or owner.inner is None:
        return None
    if name in _MODEL_METHODS:
        owner.certain = True
    inner = state.narrow(owner.inner)
    if name == "module":
        return inner
    if name == "forward":
        return owner
    if (
        name in pytorch.DDP_ATTRIBUTES
        or index.attribute(owner.type, name)
        or f"{owner.type}.{name}" == (index.method(owner.type, name) or [""])[0]
    ):
        return None
    return attributes.read(state, inner, name, ast.copy_location(ast.Constant(None), node))


def is_instance(obj: AbstractObject, wanted: str) -> bool | None:
    if obj.is_a(wanted) and (obj.certain or is_wrapper(obj) or wanted not in WRAPPERS):
        return True
    # A model that was seen being wrapped is taken not to be a wrapper itself.
    if is_wrapper(obj) or (wanted in WRAPPERS and (obj.certain or obj.wrapper is not None)):
        return False
    return False if obj.certain and obj.type and not obj.is_a(types.MODULE) and not obj.cls else None


def has_attribute(obj: AbstractObject, name: str) -> bool | None:
    if obj.store is not None and name in obj.store.values:
        return True if name == "module" or is_wrapper(obj) else None
    if is_wrapper(obj):
        return True if name == "module" else False if hides(obj, name) else None
    if obj.cls is not None and attributes.find(obj.cls, name) is not None:
        return True
    if obj.cls is not None and attributes.find(obj.cls, "__getattr__") is not None:
        return None
    return False if name == "module" and (obj.wrapper is not None or (obj.certain and obj.is_a(types.MODULE))) else None


HANDLERS: dict[Role, library_calls.Handler] = {
    Role.WRAP: _wrap,
    Role.SHARD: _shard,
    Role.UNWRAP: lambda state, made: unwrapped(state, library_calls.first(made)),
}
