"""The layers of a project's models, and the forward passes that may leave some of them out."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rankwise.analysis import heuristics
from rankwise.analysis.domain.unions import class_of, contents_of, objects
from rankwise.analysis.domain.values import AbstractObject, Dictionary, Function, Instance, Series, Value, Wrapper
from rankwise.analysis.interpreter import attributes, syntax
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.summaries.mentions import mentions_of
from rankwise.libraries import pytorch, types
from rankwise.libraries.vocabulary import Trait

_LOOK_AT_DATA = frozenset({"any", "all", "sum", "item", "numel", "nonzero", "rand", "random", "uniform"})


def layers_of(model: Value | None) -> list[AbstractObject]:
    """A model, what it wraps, and all the layers that were seen being put into it."""
    found = dict.fromkeys(objects(model))
    waiting = list(found)
    for obj in waiting:
        inside = (obj.inner,) if type(obj) is Wrapper else contents_of(obj)
        for part in (each for value in inside for each in objects(value)):
            is_layer = part.is_a(types.MODULE) or type(part) in (Series, Dictionary) or type(obj) is Wrapper
            if is_layer and part not in found:
                found[part] = None
                waiting.append(part)
    return waiting


def any_layer(state: State, container: AbstractObject) -> Value | None:
    """Any of the layers in a `ModuleList`, during a pass that is followed."""
    if state.forward is None or container.made is None or container.made.name != "torch.nn.ModuleList":
        return None
    inside = (each for held in container.holds for obj in objects(held) for each in contents_of(obj))
    return state.any_one(found) if (found := [each for each in inside if objects(each, types.MODULE)]) else None


def has_weights(layer: Value | None) -> bool:
    """Whether it surely has parameters, unless they were frozen."""

    def is_weighted(obj: AbstractObject) -> bool:
        made = obj.made
        if made is None or obj.traits & Trait.FROZEN or not obj.is_a(types.MODULE):
            return False
        if not made.name.startswith("torch.nn."):
            return True
        return pytorch.WEIGHTED_LAYERS.fullmatch(made.title) is not None and not any(
            "affine" in name for name in made.named
        )

    return any(map(is_weighted, layers_of(layer)))


def may_skip_layer(method: Function, is_outermost: bool = False) -> bool:
    """Whether a method has a test that may come out differently for each batch. Only such a pass is worth following."""
    found: tuple[bool, bool] | None = method.node.__dict__.get("_tests_data")
    if found is None:
        tests = [each.test for each in ast.walk(method.node) if isinstance(each, ast.If | ast.IfExp)]
        used = [mentions_of(each).chains for each in tests]
        names = {chain[0] for chains in used for chain in chains}
        found = method.node.__dict__["_tests_data"] = (
            bool(tests)
            and (
                any(isinstance(each, ast.Call) and _looks_at_data(each) for each in ast.walk(method.node))
                or any(map(heuristics.is_optional_modality, names))
            ),
            bool(names - {"self"}),
        )
    return found[0] or (is_outermost and found[1])


def may_make_zero(method: Function) -> bool:
    """Whether it returns a new tensor for some inputs, or puts one in the place of its result."""
    found: bool | None = method.node.__dict__.get("_makes_zero")
    if found is None:
        branches = (each for each in ast.walk(method.node) if isinstance(each, ast.If | ast.IfExp))
        calls = (call for each in branches for call in ast.walk(each) if isinstance(call, ast.Call))
        found = any(syntax.last_name(each.func) in pytorch.FACTORIES for each in calls)
        method.node.__dict__["_makes_zero"] = found
    return found


def _looks_at_data(call: ast.Call) -> bool:
    return syntax.last_name(call.func) in _LOOK_AT_DATA


def any_may_skip_layer(model: AbstractObject) -> bool:
    return any(map(may_skip_layer, _forward_methods(model)))


def _forward_methods(model: AbstractObject) -> Iterator[Function]:
    """The `forward` of each of its classes, and the methods that those name."""
    for cls in {class_of(each) for each in layers_of(model) if type(each) is Instance}:
        if cls is not None and isinstance(forward := attributes.find(cls, "forward"), Function):
            own = (chain[1] for chain in mentions_of(forward.node).chains if chain[0] == "self" and len(chain) == 2)
            yield from (each for name in ("forward", *own) if isinstance(each := attributes.find(cls, name), Function))
