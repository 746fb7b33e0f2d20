"""Models and their wrappers."""

from __future__ import annotations

import ast
import copy

from rankwise.analysis import attributes, calls, collectives, job, library_calls, mixing, relevance, syntax
from rankwise.analysis import marks as marking
from rankwise.analysis.facts import Forward, HiddenAttribute, LibraryCall, ModuleAttribute, PartialState, Sign
from rankwise.analysis.lanes import RANKS
from rankwise.analysis.marks import Marks
from rankwise.analysis.paths import guards, regions
from rankwise.analysis.run import Run
from rankwise.analysis.values import (
    Arguments,
    Function,
    Thing,
    Value,
    alternatives,
    constants,
    instance,
    is_surely,
    marks_of,
    marks_of_all,
    sequence,
    things,
    unknown,
)
from rankwise.libraries import conventions, index, pytorch, types
from rankwise.libraries.vocabulary import Role, Trait

WRAPPERS = (types.DDP, types.DATA_PARALLEL, types.FSDP, types.ENGINE)
_MODEL_METHODS = frozenset({"train", "eval", "parameters", "named_parameters"})


def is_wrapper(thing: Thing) -> bool:
    return thing.inner is not None and thing.type in WRAPPERS and thing.cls is None


def is_prepared(wrapper: Thing) -> bool:
    return wrapper.made is not None and wrapper.made.spec.role is Role.PREPARE


def is_model(thing: Thing) -> None:
    """Notes that something was used as only a model is."""
    if is_wrapper(thing):
        thing.certain = True
    elif not thing.type and thing.cls is None:
        thing.type = types.MODULE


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
        is_model(inner)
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
        is_model(thing)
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
    if not (hiding or bare) or _is_checked(run, expression):
        return None
    if not hiding:
        run.facts.module_attributes.append(ModuleAttribute(run.site(node), owner, bare))
        return None
    run.facts.hidden_attributes.append(HiddenAttribute(run.site(node), expression, owner, hiding[0], name))
    return run.facts.hidden_attributes[-1]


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


def notice_assignment(run: Run, owner: Thing, name: str, value: Value, node: ast.expr) -> None:
    if name == "requires_grad":
        _set_frozen(run, owner, value)
    elif owner.is_a(types.MODULE) and any(thing.is_a(types.MODULE) for thing in things(value)):
        _note_change(run, owner, node)


def _note_change(run: Run, model: Thing, node: ast.AST) -> None:
    is_own = run.frame.function is not None and run.frame.scope.store.values.get("self") is model
    if run.live & RANKS not in (0, RANKS) and not is_own:
        earlier = model.changed
        site = run.site(node)
        covered = earlier.lanes | site.lanes if earlier is not None else 0
        model.changed = None if covered & RANKS == RANKS else earlier or site


def notice_escape(thing: Thing) -> None:
    """Unseen code may thaw a model."""
    if thing.traits & Trait.FROZEN:
        thing.traits &= ~Trait.FROZEN


def _set_frozen(run: Run, thing: Thing, requires_grad: Value | None) -> None:
    if is_surely(requires_grad, False):
        whole = thing.parent if thing.type == types.PARAMETER else thing
        is_conditional = thing.type == types.PARAMETER and run.region is not None and run.guard is not run.region.guard
        if whole is not None and not is_conditional:
            whole.traits |= Trait.FROZEN
    else:
        _thaw(thing)


def _thaw(thing: Thing | None) -> None:
    while thing is not None:
        notice_escape(thing)
        thing = thing.parent


def _freeze(run: Run, made: LibraryCall) -> Value | None:
    for thing in things(made.value("self")):
        _set_frozen(run, thing, made.value("requires_grad"))
    return made.value("self")


def _parameters(run: Run, made: LibraryCall) -> Value:
    result = instance(types.PARAMETER)
    result.name = made.title
    for model in things(made.value("self")):
        is_model(model)
        _thaw(model)  # Asking for a frozen model's parameters is how some of them get trained after all.
        result.parent = model
    return result


def _model(run: Run, made: LibraryCall) -> Value:
    model = library_calls.new(made)
    model.holds = tuple(argument.value for argument in made.arguments.every())
    if any(each in conventions.SPREADING_MAPS for each in constants(made.value("device_map"))):
        model.traits |= Trait.HOOKS
    return model


def _adapt(run: Run, made: LibraryCall) -> Value | None:
    """A new model built around, or copied from, another."""
    source = library_calls.first(made)
    if not made.spec.makes:
        return mixing.mapped(source, run.live, _copied)
    model = library_calls.new(made)
    model.holds = (source,)
    for base in things(source):
        model.traits |= base.traits & (Trait.HOOKS | Trait.PER_TOKEN)
    return model


def _copied(atom: Value) -> Value:
    if not isinstance(atom, Thing):
        return atom
    twin = copy.copy(atom)
    twin.wrapper, twin.derived = None, None
    if atom.store is not None:
        twin.store = copy.copy(atom.store)
        twin.store.values = dict(atom.store.values)
    return twin


def _trait(run: Run, made: LibraryCall) -> Value:
    model = made.value("module") or made.value("model") or made.value("self") or Thing()
    # A buffer that a layer only may have is most often a fallback for old versions of torch.
    is_optional = made.title == "register_buffer" and run.guard is not None and run.guard.decision.frame is run.frame
    for thing in things(model):
        is_model(thing)
        thing.traits |= Trait.NONE if is_optional else made.spec.traits
    return model


def _reshape(run: Run, made: LibraryCall) -> None:
    for model in things(made.value("self")):
        is_model(model)
        _thaw(model)
        if made.title != "register_to_config":
            _note_change(run, model, made.site.node)


def _move(run: Run, made: LibraryCall) -> Value | None:
    moved = made.value("self")
    if isinstance(moved, Thing) and mixing.is_plain(moved) and moved.marks.local:
        return unknown(moved.marks)  # A tensor's copy, which a collective may overwrite without touching the original.
    return moved


def _state_dict(run: Run, made: LibraryCall) -> Value:
    for model in things(made.value("self")):
        collectives.record_state_dict(run, made, model)
    return unknown(Marks(weights=(made,)))


def _generate(run: Run, made: LibraryCall) -> Value:
    inputs = [argument.value for argument in made.arguments.every()]
    result = unknown(marks_of_all([*inputs, made.arguments.spread or Thing()]))
    has_fixed_length = "min_new_tokens" in made.named or "min_length" in made.named
    if not has_fixed_length and any(
        thing.is_a(types.PRETRAINED) or thing.is_a(types.PEFT_MODEL) for thing in things(made.value("self"))
    ):
        result.traits = Trait.RAGGED
    return result


def has_buffers(value: Value, depth: int = 0) -> bool | None:
    """Whether a model has buffers, if that is known."""
    answers: list[bool | None] = []
    for thing in things(value):
        if thing.traits & Trait.BUFFERS:
            return True
        if thing.traits & Trait.NO_BUFFERS:
            continue
        is_transparent = thing.type in (types.MODULE, types.LIST, types.TUPLE, types.DICT) and thing.certain
        if thing.cls is not None:
            is_transparent = not thing.cls.is_open and not thing.is_dynamic
        elif thing.type == types.MODULE:
            is_transparent = thing.made is not None and thing.made.name.startswith("torch.nn.")
        if not is_transparent or depth > 5:
            answers.append(None if depth == 0 or thing.is_a(types.MODULE) else False)
            continue
        parts = [*(thing.items or thing.holds), *(thing.store.values.values() if thing.store else ())]
        answers += [has_buffers(part, depth + 1) for part in parts]
    return True if True in answers else None if None in answers else False


def forward(run: Run, model: Value, arguments: Arguments, node: ast.expr) -> Value:
    inputs = [argument.value for argument in arguments.every()]
    if arguments.spread is not None:
        inputs.append(arguments.spread)
    marks = marks_of_all(inputs)
    present = things(model, lanes=run.live & RANKS or run.live)
    for thing in present:
        is_model(thing)
    bare = things(unwrapped(run, model), lanes=run.live & RANKS or run.live)
    tracked = _record_forward(run, model, present, node) if run.wrappers else None
    method = attributes.find(bare[0].cls, "forward") if len(bare) == 1 and bare[0].cls else None
    if isinstance(method, Function) and _has_ranks(method):
        live = run.live
        inside = marks_of(calls.follow(run, method, calls.with_receiver(bare[0], arguments), node))
        run.live = live
        marks = (
            inside
            if inside.local or any(each.site.frame.call is node for each in run.facts.collectives[-1:])
            else marks
        )
    if tracked is not None:
        marks = marking.combined(marks, Marks(forwards=(tracked,)))
    result = unknown(marks._replace(length=None, uneven=None) if marks.length or marks.uneven else marks)
    is_ragged = any(thing.traits & Trait.RAGGED for value in inputs for thing in things(value))
    if is_ragged and any(thing.traits & Trait.PER_TOKEN for thing in bare):
        result.traits = Trait.RAGGED | Trait.PER_TOKEN
    return result


def _has_ranks(method: Function) -> bool:
    return isinstance(method.node, ast.FunctionDef) and relevance.has_ranks(method.scope.module.source, method.node)


def _record_forward(run: Run, model: Value, present: list[Thing], node: ast.expr) -> Forward | None:
    wrappers = [thing for thing in present if is_wrapper(thing) or thing.traits & Trait.SHARDED]
    bypassed = next(
        (thing.wrapper for thing in present if thing.wrapper is not None and thing.wrapper not in wrappers), None
    )
    if not wrappers and bypassed is None:
        return None
    for wrapper in wrappers[:1]:
        _record_communication(run, wrapper, node)
    # Where it may be either, the bare model counts only if a name for the wrapper was given it.
    if wrappers and not any(each.wrapper in wrappers and each.holds_in(run.frame) for each in run.facts.rebindings):
        bypassed = None
    elif wrappers:
        bypassed = next((thing.wrapper for thing in present if thing.wrapper in wrappers), None)
    record = Forward(run.site(node), model, bypassed)
    run.facts.forwards.append(record)
    return None if record.site.within(Trait.NO_GRAD) else record


def _record_communication(run: Run, wrapper: Thing, node: ast.expr) -> None:
    if wrapper.traits & Trait.SHARDED:
        is_certain: bool | None = True
    elif wrapper.type != types.DDP or wrapper.inner is None or _keeps_buffers_local(run, wrapper):
        return
    else:
        is_certain = has_buffers(wrapper.inner)
    if is_certain is not False and not (wrapper.made and "process_group" in wrapper.made.named):
        collective = collectives.record(run, node, "the forward pass", "forward", "forward")
        collective.is_certain, collective.model = bool(is_certain), wrapper


def _keeps_buffers_local(run: Run, wrapper: Thing) -> bool:
    settings = [wrapper.made]
    for accelerator in run.unit.accelerators if is_prepared(wrapper) else ():
        for handlers in things(accelerator.value("kwargs_handlers")):
            settings += [thing.made for handler in handlers.items or handlers.holds for thing in things(handler)]
    given = [
        made.value(name)
        for made in settings
        if made is not None
        for name in ("broadcast_buffers", "forward_sync_buffers")
    ]
    return any(value is not None and not is_surely(value, True) for value in given)


HANDLERS: dict[Role, library_calls.Handler] = {
    Role.MODEL: _model,
    Role.ADAPT: _adapt,
    Role.WRAP: _wrap,
    Role.SHARD: _shard,
    Role.UNWRAP: lambda run, made: unwrapped(run, library_calls.first(made)),
    Role.TRAIT: _trait,
    Role.FREEZE: _freeze,
    Role.PARAMETERS: _parameters,
    Role.RESHAPE: _reshape,
    Role.MOVE: _move,
    Role.STATE_DICT: _state_dict,
    Role.GENERATE: _generate,
}
