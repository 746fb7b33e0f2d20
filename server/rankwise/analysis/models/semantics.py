"""Answers the interpreter's questions (`interpreter.hooks.Models`), each from the model that it concerns."""

from __future__ import annotations

import ast

from rankwise.analysis import heuristics
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint, Topic
from rankwise.analysis.domain.unions import atoms, taint_of, taint_of_all
from rankwise.analysis.domain.values import (
    AbstractObject,
    Arguments,
    Class,
    Dictionary,
    External,
    Function,
    GuardedUnion,
    Instance,
    Value,
    Wrapper,
    instance,
    unknown,
)
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import (
    collectives,
    data,
    devices,
    distributed,
    following,
    forwards,
    guesses,
    layers,
    library_calls,
    networks,
    options,
    scores,
    tensors,
    trackers,
    unknown_calls,
    wrappers,
)
from rankwise.libraries import index, pytorch, types
from rankwise.libraries.vocabulary import Trait

should_follow = following.should_follow
result_of = following.result_of
not_followed = following.not_followed
unseen = guesses.named
named_result = guesses.result
unseen_argument = guesses.argument
type_of_class = index.type_of_class
unwrapped = wrappers.unwrapped
has_attribute = wrappers.has_attribute
asked = wrappers.notice_question
is_instance = wrappers.is_instance
annotated = wrappers.annotated
returned = wrappers.returned
attribute_read = wrappers.attribute_read
assigned = wrappers.notice_rebinding
attribute_set = networks.notice_assignment
printed = scores.printed
element = data.element
sliced = tensors.sliced
computed = tensors.computed
world_joined = distributed.learn_mode


def imported(name: str) -> External | None:
    qualified = heuristics.usual_import(name)
    return External(qualified) if qualified else None


def taint_of_text(text: str) -> Taint:
    if text.startswith("cuda:"):
        return DOUBT  # To ask for one GPU is to ask for one rank of each node.
    return Taint(topics=Topic.STRATEGY) if text.lower() == "ddp" or heuristics.may_tell_strategy(text) else CLEAN


def is_tabled(name: str) -> bool:
    return name.partition(".")[0] in index.PACKAGES or has_entry(name)


def has_entry(name: str) -> bool:
    return index.function(name) is not None


def is_closed(type_name: str) -> bool:
    return type_name == types.MODULE


def decorated(state: State, function: Function, decorator: Value, name: str) -> None:
    if isinstance(decorator, AbstractObject) and decorator.traits:
        function.region = decorator.traits
    if function.only_on is None and heuristics.may_be_rank(name):
        function.only_on = unknown(DOUBT)


def calls_as_one(callee: GuardedUnion) -> bool:
    return any(map(wrappers.is_wrapper, atoms(callee)))


def call(state: State, callee: Value, arguments: Arguments, node: ast.expr) -> Value:
    if type(callee) is External:
        found = (callee.name, callee.spec) if callee.spec is not None else index.function(callee.name)
        if found is None and "sampler" in arguments.keywords and heuristics.is_loader_class(callee.name):
            found = index.function(types.LOADER)
        if found is not None:
            return library_calls.call(state, *found, callee.receiver, arguments, node)
    elif type(callee) is GuardedUnion or (isinstance(callee, AbstractObject) and callee.is_a(types.MODULE)):
        return forwards.forward(state, callee, arguments, node)
    elif isinstance(callee, AbstractObject) and callee.type and (found := index.method(callee.type, "__call__")):
        return library_calls.call(state, *found, callee, arguments, node)
    return unknown_calls.call(state, callee, arguments, node)


def initialise(state: State, obj: Instance, arguments: Arguments, node: ast.expr) -> bool:
    found = index.function(obj.cls.base) if obj.cls.base else None
    if found is not None:
        library_calls.call(state, *found, obj, arguments, node)
    return found is not None


def inherited(cls: Class, name: str, receiver: Value | None) -> Value:
    """A method of a library's base class, through `super()` or through the class, as in `Subclass.from_pretrained`."""
    if receiver is None or name == "__init__":
        found = index.function(cls.base if name == "__init__" else f"{cls.base}.{name}") if cls.base else None
    else:
        found = index.method(cls.type, name)
    return External(found[0], receiver, found[1]) if found else AbstractObject()


def attribute(state: State, owner: AbstractObject | External, name: str, node: ast.expr) -> Value | None:
    if isinstance(owner, External):
        known = index.attribute(index.canonical(owner.name), name)
        if known is None:
            return None
        return instance(known) if isinstance(known, str) else distributed.value_of(state, known, node)
    if type(owner) is Wrapper and (through := wrappers.through_wrapper(state, owner, name, node)) is not None:
        return through
    if name == "training" and owner.is_a(types.MODULE):
        return networks.mode(state)
    if owner.type == types.TRACKER:
        trackers.notice_use(state, owner, name, node)
    known = index.attribute(owner.type, name) if owner.type else None
    if known is not None and not isinstance(known, str):
        is_guess = not owner.certain and owner.type != types.ACCELERATOR
        return state.narrow(distributed.value_of(state, known, node, is_guess))
    found = index.method(owner.type, name)
    return External(found[0], owner, found[1]) if found is not None else None


def part(state: State, owner: AbstractObject, key: object, node: ast.AST, is_item: bool) -> Value:
    question = ("[]", key) if is_item else key
    found: Value | None = owner.derived.get(question) if owner.derived else None
    return found or owner.remembered(question, lambda: _new_part(state, owner, key, node, is_item))


def _new_part(state: State, owner: AbstractObject, key: object, node: ast.AST, is_item: bool) -> Value:
    name = key if isinstance(key, str) else ""
    known = index.attribute(owner.type, name) if owner.type and not is_item else None
    goes_by_name = (
        name and not known and not (is_item and owner.taint.may_differ) and not options.is_option(owner, name)
    )
    child = guesses.named(state, name, node) if goes_by_name else AbstractObject()
    if not isinstance(child, AbstractObject):
        return child
    child.parent, child.name, child.born = owner, f"[{key}]" if is_item else name, owner.born
    if isinstance(known, str):
        child.type = known
    elif is_item and owner.type == types.DATASET and key in ("train", "validation", "test"):
        child.type = types.DATASET
    if type(owner) is Dictionary and owner.holds and owner.taint.local:
        child.taint |= taint_of_all(owner.holds).of_element()  # The entries under other keys say nothing of this one.
    elif owner.taint is not CLEAN and (is_item or type(owner) is not Instance):
        inherited = tensors.taint_through(owner, name if name in pytorch.REDUCTIONS or not is_item else "")
        child.taint |= inherited.of_element() if is_item else inherited
    if name != "type" and devices.is_own_gpu(owner):
        child.taint |= DOUBT
    if traits := tensors.traits_through(owner, key):
        child.traits = traits
    if owner.changed is not None and is_item:
        child.changed = owner.changed
    return child


def item(state: State, owner: AbstractObject, key: Value, node: ast.AST) -> Value | None:
    if owner.type == types.ENVIRONMENT:
        return distributed.variable(state, key, None, node)
    return tensors.selected(state, owner, key, node) if key.taint.may_differ else layers.any_layer(state, owner)


def item_set(state: State, owner: AbstractObject, key: Value, value: Value) -> None:
    if owner.type == types.ENVIRONMENT:
        distributed.set_variable(state, key, value)
    elif owner.taint.local and not taint_of(value).local:
        collectives.notice_replacement(state, owner)


def contains(state: State, owner: AbstractObject, key: Value) -> Value | None:
    return distributed.has_variable(state, key) if owner.type == types.ENVIRONMENT else None


def length(state: State, obj: AbstractObject, node: ast.expr) -> Value | None:
    if obj.is_a(types.LOADER):
        return data.length(state, obj, node)
    return unknown(Taint(local=obj.taint.local)) if obj.taint.local and obj.traits & Trait.UNEVEN_ROWS else None
