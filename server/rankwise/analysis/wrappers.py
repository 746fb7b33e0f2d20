"""Wrapped models: what a wrapper hides, and what it passes on."""

from __future__ import annotations

import ast

from rankwise.analysis import (
    attributes,
    job,
    library_calls,
    mixing,
    models,
    syntax,
)
from rankwise.analysis import marks as marking
from rankwise.analysis.facts import Forward, HiddenAttribute, LibraryCall, ModuleAttribute, PartialState, Sign
from rankwise.analysis.lanes import RANKS
from rankwise.analysis.marks import Marks
from rankwise.analysis.paths import guards, regions
from rankwise.analysis.run import Run
from rankwise.analysis.values import (
    Thing,
    Value,
    alternatives,
    atoms,
    instance,
    marks_of,
    sequence,
    things,
    unknown,
)
from rankwise.libraries import index, pytorch, types
from rankwise.libraries.vocabulary import Role, Trait

WRAPPERS = (types.DDP, types.DATA_PARALLEL, types.FSDP, types.ENGINE)
_MODEL_METHODS = frozenset({"train", "eval", "parameters", "named_parameters"})


def is_wrapper(thing: Thing) -> bool:
    return thing.inner is not None and thing.type in WRAPPERS and thing.cls is None


def is_prepared(wrapper: Thing) -> bool:
    return wrapper.made is not None and wrapper.made.spec.role is Role.PREPARE


def wrap(run: Run, made: LibraryCall, model: Value, type_name: str, traits: Trait) -> Thing:
    wrapper = instance(type_name)
    wrapper.made, wrapper.inner, wrapper.traits = made, model, traits
    run.wrappers.append(wrapper)
    for inner in things(model):
        inner.wrapper = wrapper
        changed = inner.changed
        if changed is not None and run.live & RANKS & ~changed.lanes and type_name != types.DATA_PARALLEL:
            name = syntax.last_name(changed.node) if not isinstance(changed.node, ast.Call) else ""
            run.facts.partial_state.append(PartialState(made.site, name, changed.lanes & RANKS, "changed", changed))
    return wrapper


def _wrap(run: Run, made: LibraryCall) -> Value:
    receiver = made.value("self")
    if receiver is not None:
        return receiver  # A subclass of a wrapper, which may well forward attributes.
    model = made.value("module") or made.value("model") or Thing()
    for inner in things(model):
        models.is_model(inner)
    if made.spec.makes != types.DATA_PARALLEL and run.scope.module.is_entry:
        run.saw(Sign.DISTRIBUTED)
    if made.spec.traits & Trait.SHARDED:
        run.unit.shards = made
    wrapper = wrap(run, made, model, made.spec.makes, made.spec.traits)
    if wrapper.type == types.ENGINE:
        job.begin(run, made)
        return sequence(types.TUPLE, (wrapper, Thing(), Thing(), Thing()))
    return wrapper


def _shard(run: Run, made: LibraryCall) -> Value:
    run.saw(Sign.DISTRIBUTED)
    run.unit.shards = made
    model = library_calls.first(made)
    for thing in things(model):
        models.is_model(thing)
        thing.traits |= Trait.SHARDED
        if not any(each is thing for each in run.wrappers):
            run.wrappers.append(thing)
    return model


def unwrapped(run: Run, model: Value) -> Value:
    def inner(atom: Value) -> Value:
        return (
            unwrapped(run, run.narrow(atom.inner))
            if isinstance(atom, Thing) and is_wrapper(atom) and atom.inner
            else atom
        )

    return mixing.mapped(model, run.live, inner)


def hides(wrapper: Thing, name: str) -> bool:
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


def check_attribute(run: Run, owner: Value, name: str, node: ast.expr) -> HiddenAttribute | None:
    if isinstance(node, ast.Attribute):
        expression = node.value
    elif isinstance(node, ast.Call) and node.args:
        expression = node.args[0]
    else:
        return None
    hiding = [thing for thing in things(owner, lanes=run.live) if thing.inner is not None and hides(thing, name)]
    if (
        run.facts.rebindings
        and any(thing.wrapper and hides(thing.wrapper, name) for thing in things(owner))
        and not hiding
    ):
        run.facts.bare_uses.append(run.site(expression))
    bare = 0
    if name == "module" and isinstance(node, ast.Attribute):
        for each in alternatives(owner, run.live):
            atom = each.atom
            if isinstance(atom, Thing) and atom.wrapper is not None and has_attribute(atom, name) is False:
                bare |= each.lanes & run.live
    if not (hiding or bare) or _is_checked(run, expression) or (hiding and may_be_bare(run, owner)):
        return None
    if not hiding:
        run.facts.module_attributes.append(ModuleAttribute(run.site(node), owner, bare))
        return None
    run.facts.hidden_attributes.append(HiddenAttribute(run.site(node), expression, owner, hiding[0], name))
    return run.facts.hidden_attributes[-1]


def may_be_bare(run: Run, model: Value) -> bool:
    """It is wrapped only under some test, and here another test speaks of parallelism: they may well be the same."""
    found = things(model, lanes=run.live & RANKS)
    if not any(thing.wrapper in found for thing in found):
        return False
    tests = (each.decision for each in guards(run.guard) if each.decision.undecided and not each.decision.only_raises)
    return any(test.truth.marks.topics & marking.PARALLELISM and not test.truth.marks.ranked for test in tests)


def part_of(hidden: HiddenAttribute, value: Value) -> Value:
    """Marks what may be a layer, so that it shows if it is called later."""
    may_be_layer = all(
        mixing.is_plain(atom) or (isinstance(atom, Thing) and atom.type == types.MODULE) for atom in atoms(value)
    )
    if not may_be_layer or hidden.attribute == "config":
        return value
    part = unknown(Marks(hidden=hidden))
    part.name = hidden.attribute
    return part


def _is_checked(run: Run, model: ast.expr) -> bool:
    """Whether the error is caught, or the model has passed a test that is not understood, such as `is_compiled(m)`."""
    if any(region.catches_attribute_error for region in regions(run.region)):
        return True
    tests = (
        each.decision for each in guards(run.guard) if each.decision.frame is run.frame and each.decision.undecided
    )
    asked = (inner for each in tests for inner in ast.walk(each.test) if isinstance(inner, ast.Call))
    return any(
        syntax.last_name(call.func).lstrip("_").startswith(("is_", "has_"))
        and any(ast.dump(each) == ast.dump(model) for each in call.args)
        for call in asked
    )


def around_wrapper(run: Run, hidden: HiddenAttribute, result: Value) -> Value:
    """The result of calling something that a wrapper hides, marked so that it shows if it reaches `backward`."""
    if (
        hidden.attribute == "generate"
        or hidden.site.within(Trait.NO_GRAD)
        or any(thing.is_a(types.MODULE) for thing in things(result))
    ):
        return result
    hidden.forward = hidden.forward or Forward(hidden.site, hidden.model, None)
    return unknown(marking.combined(marks_of(result)._replace(hidden=None), Marks(forwards=(hidden.forward,))))


def check_arguments(run: Run, made: LibraryCall) -> None:
    wanted = made.spec.needs_bare.split()
    for parameter, argument in made.named.items():
        if argument.node is not None and (wanted == ["*"] or parameter in wanted):
            for wrapper in things(argument.value):
                if hides(wrapper, "config"):
                    site = run.site(argument.node)
                    run.facts.hidden_attributes.append(
                        HiddenAttribute(site, argument.node, argument.value, wrapper, "", made)
                    )


def through_wrapper(run: Run, owner: Thing, name: str, node: ast.expr) -> Value | None:
    """An attribute of a wrapper that comes from the model inside, or would if the wrapper did not hide it."""
    if not is_wrapper(owner) or owner.inner is None:
        return None
    if name in _MODEL_METHODS:
        owner.certain = True
    inner = run.narrow(owner.inner)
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
    return attributes.read(run, inner, name, ast.copy_location(ast.Constant(None), node))


def is_instance(thing: Thing, wanted: str) -> bool | None:
    if thing.is_a(wanted) and (thing.certain or is_wrapper(thing) or wanted not in WRAPPERS):
        return True
    # A model that was seen being wrapped is taken not to be a wrapper itself.
    if is_wrapper(thing) or (wanted in WRAPPERS and (thing.certain or thing.wrapper is not None)):
        return False
    return False if thing.certain and thing.type and not thing.is_a(types.MODULE) and not thing.cls else None


def has_attribute(thing: Thing, name: str) -> bool | None:
    if thing.store is not None and name in thing.store.values:
        return True if name == "module" or is_wrapper(thing) else None
    if is_wrapper(thing):
        return True if name == "module" else False if hides(thing, name) else None
    if thing.cls is not None and attributes.find(thing.cls, name) is not None:
        return True
    if thing.cls is not None and attributes.find(thing.cls, "__getattr__") is not None:
        return None
    return (
        False
        if name == "module" and (thing.wrapper is not None or (thing.certain and thing.is_a(types.MODULE)))
        else None
    )


HANDLERS: dict[Role, library_calls.Handler] = {
    Role.WRAP: _wrap,
    Role.SHARD: _shard,
    Role.UNWRAP: lambda run, made: unwrapped(run, library_calls.first(made)),
}
