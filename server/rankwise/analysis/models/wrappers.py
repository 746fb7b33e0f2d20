"""Wrapped models: what a wrapper hides, and what it passes on."""

from __future__ import annotations

import ast
from typing import TypeGuard, cast

from rankwise.analysis import limits
from rankwise.analysis.domain import join
from rankwise.analysis.domain.conditions import NEVER, Condition
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.taint import Taint, Topic
from rankwise.analysis.domain.unions import alternatives, atoms, objects, sequence, taint_of, where
from rankwise.analysis.domain.values import (
    FALSE,
    TRUE,
    TUPLE,
    AbstractObject,
    Class,
    Const,
    External,
    GuardedUnion,
    Instance,
    Parameter,
    Value,
    Wrapper,
    unknown,
)
from rankwise.analysis.facts import (
    DistributedEvidence,
    Forward,
    HiddenAttribute,
    LibraryCall,
    ModuleAttribute,
    PartialState,
    Rebinding,
    Site,
)
from rankwise.analysis.interpreter import attributes, decisions, expressions, syntax
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import distributed, precautions
from rankwise.analysis.models.registry import add_traits, handles
from rankwise.libraries import index, pytorch, types
from rankwise.libraries.vocabulary import Role, Strategies, Trait

WRAPPERS = (types.DDP, types.DATA_PARALLEL, types.FSDP, types.ENGINE)
_MODEL_METHODS = frozenset({"train", "eval", "parameters", "named_parameters"})
_WRAPS_WITH = {types.DDP: Strategies.DDP, types.FSDP: Strategies.FSDP, types.ENGINE: Strategies.DEEPSPEED}


def is_wrapper(atom: Value) -> TypeGuard[Wrapper]:
    return type(atom) is Wrapper and atom.type in WRAPPERS


def is_prepared(wrapper: AbstractObject) -> bool:
    """Whether a library chose the wrapper, by the strategy that the job is launched with."""
    return wrapper.made is not None and wrapper.made.spec.role is Role.PREPARE


def may_be_ruled_out(wrapper: AbstractObject, use: Site) -> bool:
    """Whether it is made on some paths or launches only, and the program asks for its strategy before this use."""
    if wrapper.made is None or not use.topics & Topic.STRATEGY:
        return False
    if is_prepared(wrapper):
        return any(each.decision.is_open and each.decision.truth.taint.topics & Topic.STRATEGY for each in use.guards)
    return any(each.decision.is_open and each not in use.guards for each in wrapper.made.site.guards)


def note_model(obj: AbstractObject) -> None:
    """Notes that something was used as only a model is."""
    if is_wrapper(obj):
        obj.certain = True
    elif not obj.type and type(obj) is not Instance:
        obj.type = types.MODULE


def wrap(state: State, made: LibraryCall, model: Value, type_name: str, traits: Trait) -> Wrapper:
    wrapper = Wrapper(type_name, model)
    wrapper.made, wrapper.traits = made, traits
    state.facts.wrappers.append(wrapper)
    for inner in objects(model):
        inner.update(state.memory, wrapper=wrapper)
        changed = inner.changed
        if changed is not None and state.live & RANKS & ~changed.lanes and type_name != types.DATA_PARALLEL:
            name = syntax.last_name(changed.node) if not isinstance(changed.node, ast.Call) else ""
            state.facts.partial_state.append(PartialState(made.site, name, changed.lanes & RANKS, "changed", changed))
    return wrapper


@handles(Role.WRAP)
def _wrap(state: State, made: LibraryCall) -> Value:
    receiver = made.value("self")
    if receiver is not None:
        return receiver  # A subclass of a wrapper, which may well forward attributes.
    model = made.value("module") or made.value("model") or AbstractObject()
    for inner in objects(model):
        note_model(inner)
    unit = state.unit
    # A helper's wrapping says nothing of a script that never starts the group which that needs.
    may_succeed = (
        state.scope.module.is_entry
        or unit.start
        or unit.is_started_by_name
        or not unit.is_script
        or made.spec.makes == types.ENGINE
    )
    if made.spec.makes != types.DATA_PARALLEL and may_succeed:
        state.saw(DistributedEvidence.DISTRIBUTED)
    if made.spec.traits & Trait.SHARDED:
        state.unit.shards = made
    wrapper = wrap(state, made, model, made.spec.makes, made.spec.traits)
    if wrapper.type == types.ENGINE:
        distributed.begin(state, made)
        return sequence(TUPLE, (wrapper, AbstractObject(), AbstractObject(), AbstractObject()))
    return wrapper


@handles(Role.SHARD)
def _shard(state: State, made: LibraryCall) -> Value:
    state.saw(DistributedEvidence.DISTRIBUTED)
    state.unit.shards = made
    for obj in objects(made.first):
        note_model(obj)
        add_traits(state, obj, Trait.SHARDED)
        state.facts.wrappers.append(obj)
    return made.first


@handles(Role.UNWRAP)
def _unwrap(state: State, made: LibraryCall) -> Value:
    return unwrapped(state, made.first)


def unwrapped(state: State, value: Value) -> Value:
    return join.mapped(
        value, state.live, lambda atom: unwrapped(state, state.narrow(atom.inner)) if is_wrapper(atom) else atom
    )


def annotated(state: State, value: AbstractObject, type_name: str, is_exact: bool) -> Value:
    if type_name == types.DDP and type(value) is Parameter and is_exact:
        state.facts.wrappers.append(Wrapper(type_name, AbstractObject()))
        return state.facts.wrappers[-1]
    if type_name and not value.type:
        # A wrapper that a known caller does not pass, or that is one choice of several, may be the bare model.
        value.type = types.MODULE if type_name in WRAPPERS else type_name
    return value


def _hides(wrapper: Wrapper, name: str) -> bool:
    if wrapper.traits & Trait.FORWARDS_ATTRIBUTES or wrapper.is_dynamic or name in pytorch.PRIVATE_ATTRIBUTES:
        return False
    own = pytorch.DDP_ATTRIBUTES if wrapper.type == types.DDP else pytorch.WRAPPER_ATTRIBUTES
    is_set = wrapper.store is not None and name in wrapper.store.values
    # `torch.compile` may be around the wrapper, and has the other.
    return name not in own and name != "_orig_mod" and not is_set and not name.startswith("__")


def _hiding(state: State, model: Value, name: str) -> tuple[Wrapper | None, Condition]:
    """A wrapper among the alternatives that hides an attribute here, and the condition under which one does."""
    first, hidden = None, NEVER
    for when, atom in alternatives(model, state.live):
        if is_wrapper(atom) and _hides(atom, name):
            # The wrappers of the other strategies pass attributes on.
            when = when & state.facts.uses(Strategies.DDP) if is_prepared(atom) else when
            if (when & state.when).lanes:
                first, hidden = first or atom, hidden | when
    return first, hidden


def notice_question(obj: AbstractObject, question: object, holds: Condition) -> None:
    """Where a program has found an unknown to be a wrapper, it is one."""
    is_class = isinstance(question, str) and index.type_of_class(question) in (types.DDP, types.DATA_PARALLEL)
    if obj.derived is not None and not is_wrapper(obj) and (is_class or question == "module"):
        obj.derived[Wrapper] = obj.derived.get(Wrapper, NEVER) | holds


def _as_found(state: State, owner: Value) -> Value:
    found = owner.derived.get(Wrapper) if isinstance(owner, AbstractObject) and owner.derived else None
    if found is None or not isinstance(owner, AbstractObject) or not state.when.implies(found):
        return owner
    return owner.remembered(types.DDP, lambda: Wrapper(types.DDP, AbstractObject()))


def attribute_read(state: State, owner: Value, name: str, node: ast.expr, value: Value) -> Value:
    """Records an attribute that a wrapper hides, and `.module` of a model that has no wrapper."""
    owner = _as_found(state, owner)
    if type(owner) is not GuardedUnion and not (
        isinstance(owner, AbstractObject) and (owner.wrapper or type(owner) is Wrapper)
    ):
        return value
    expression = node.value if isinstance(node, ast.Attribute) else node.args[0] if isinstance(node, ast.Call) else None
    if expression is None:
        return value
    wrapper, when = _hiding(state, owner, name)
    if wrapper is None:
        _read_from_bare(state, owner, name, node, expression)
    if wrapper is None or precautions.is_checked(state, expression, name):
        return value
    hidden = HiddenAttribute(state.site(node), expression, owner, wrapper, name, when)
    state.facts.hidden_attributes.append(hidden)
    may_be_layer = all(join.is_plain(atom) or objects(atom, types.MODULE) for atom in atoms(value))
    if not may_be_layer or name == "config" or any(type(atom) is Instance for atom in atoms(value)):
        return value
    part = unknown(Taint(hidden=hidden))  # So that it shows if it is called later.
    part.name = name
    return part


def _read_from_bare(state: State, owner: Value, name: str, node: ast.expr, expression: ast.expr) -> None:
    around = [obj.wrapper for obj in objects(owner, lanes=state.live) if obj.wrapper and is_wrapper(obj.wrapper)]
    if state.facts.rebindings and any(_hides(wrapper, name) for wrapper in around):
        state.facts.bare_uses.append(state.site(expression))
    if (
        name == "module"
        and around
        and isinstance(node, ast.Attribute)
        and not precautions.is_checked(state, expression, name)
    ):
        bare = where(
            owner,
            lambda atom: isinstance(atom, AbstractObject) and bool(atom.wrapper) and has_attribute(atom, name) is False,
        )
        if (bare & state.when).lanes:
            state.facts.module_attributes.append(ModuleAttribute(state.site(node), owner, around[0], bare))


def returned(state: State, node: ast.Call, callee: Value, result: Value) -> Value:
    """The result of calling something that a wrapper hides, tainted so that it shows if it reaches `backward`."""
    hidden = callee.taint.hidden
    for recent in state.facts.hidden_attributes[-limits.ALTERNATIVES :]:
        if recent.site.frame is state.frame and _leads_to(node.func, recent.site.node):
            hidden = recent
    if (
        hidden is None
        or hidden.attribute == "generate"
        or hidden.site.within(Trait.NO_GRAD)
        or objects(result, types.MODULE)
    ):
        return result
    hidden.forward = hidden.forward or Forward(hidden.site, hidden.model, None)
    return unknown(taint_of(result)._replace(hidden=None) | Taint(forwards=(hidden.forward,)))


def _leads_to(callee: ast.AST, attribute: ast.AST) -> bool:
    """Whether the callee is that attribute, or is reached through it."""
    while callee is not attribute and isinstance(callee, ast.Attribute | ast.Subscript):
        callee = callee.value
    return callee is attribute


def check_arguments(state: State, made: LibraryCall) -> None:
    wanted = made.spec.needs_bare.split()
    for parameter, (value, node) in made.named.items():
        if node is not None and (wanted == ["*"] or parameter in wanted):
            wrapper, when = _hiding(state, value, "config")
            if wrapper is not None:
                state.facts.hidden_attributes.append(
                    HiddenAttribute(state.site(node), node, value, wrapper, "", when, made)
                )


def notice_rebinding(state: State, target: ast.expr, value: Value) -> None:
    """Records it if a name for a wrapper is given the model inside."""
    if state.facts.wrappers and isinstance(target, ast.Name | ast.Attribute):
        around = [obj.wrapper for obj in objects(value) if obj.wrapper is not None]
        for earlier in atoms(expressions.peek(state, target)) if around else ():
            if type(earlier) is Wrapper and earlier in around and earlier not in atoms(value):
                state.facts.rebindings.append(Rebinding(state.site(state.statement), earlier))


def through_wrapper(state: State, owner: Wrapper, name: str, node: ast.expr) -> Value | None:
    """An attribute of a wrapper that comes from the model inside, or would if the wrapper did not hide it."""
    if owner.type not in WRAPPERS:
        return None
    if name in _MODEL_METHODS:
        owner.certain = True
    inner = state.narrow(owner.inner)
    if name in ("module", "forward"):
        return inner if name == "module" else owner
    method = index.method(owner.type, name)
    if (
        name in pytorch.DDP_ATTRIBUTES
        or index.attribute(owner.type, name)
        or (method and method[0] == f"{owner.type}.{name}")
    ):
        return None
    return attributes.read(state, inner, name, ast.copy_location(ast.Constant(None), node))


def is_instance(state: State, atom: Value, cls: Value) -> Value | None:
    if type(cls) is Class:
        return FALSE if is_wrapper(atom) and cls.type not in WRAPPERS else None
    wanted = index.type_of_class(cls.name) if type(cls) is External else ""
    if not wanted or not isinstance(atom, AbstractObject):
        return FALSE if wanted and type(atom) is Const else None
    if is_wrapper(atom) and is_prepared(atom) and atom.type == types.DDP and wanted in _WRAPS_WITH:
        return decisions.predicate(state.facts.uses(_WRAPS_WITH[wanted]))
    if atom.is_a(wanted) and (atom.certain or is_wrapper(atom) or wanted not in WRAPPERS):
        is_whole_family = index.canonical(cast(External, cls).name) == wanted
        return TRUE if is_whole_family else None
    # A model that was seen being wrapped is taken not to be a wrapper itself.
    if is_wrapper(atom) or (wanted in WRAPPERS and (atom.certain or atom.wrapper is not None)):
        return FALSE
    return FALSE if atom.certain and atom.type and not atom.is_a(types.MODULE) and type(atom) is not Instance else None


def has_attribute(obj: AbstractObject, name: str) -> bool | None:
    if obj.store is not None and name in obj.store.values:
        return True if name == "module" or is_wrapper(obj) else None
    if is_wrapper(obj):
        return True if name == "module" else False if _hides(obj, name) else None
    if type(obj) is Instance and attributes.find(obj.cls, "__getattr__") is not None:
        return None
    is_bare = obj.wrapper is not None or (obj.certain and obj.is_a(types.MODULE) and not obj.is_dynamic)
    return False if name == "module" and is_bare else None
