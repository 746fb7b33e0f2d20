"""What the parts of a tensor or a batch, and the results of computing with it, keep of its taint and its shape."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from rankwise.analysis import heuristics
from rankwise.analysis.domain.taint import CLEAN, Length, Taint, Topic
from rankwise.analysis.domain.unions import by_rank, objects, taint_of, taint_of_all
from rankwise.analysis.domain.values import NONE, AbstractObject, Const, Predicate, Value, unknown
from rankwise.analysis.interpreter.state import State
from rankwise.libraries import pytorch
from rankwise.libraries.vocabulary import Trait

_SHAPED = Trait.RAGGED | Trait.UNEVEN_ROWS | Trait.MASK


def taint_through(owner: AbstractObject, name: str) -> Taint:
    """What an attribute or a method's result keeps of its owner's taint."""
    taint = owner.taint
    if taint is CLEAN:
        return taint
    if name in pytorch.SIZES and taint.local and owner.traits & Trait.UNEVEN_ROWS:
        return Taint(local=taint.local, doubt=taint.doubt)
    if name in pytorch.STRUCTURE:
        return taint.of_structure()
    if taint.samples and name in pytorch.REDUCTIONS:
        taint = taint._replace(samples=None)
    if (taint.forwards or taint.gathers) and name in ("detach", "item", "data", "tolist", "numpy"):
        taint = taint._replace(forwards=(), gathers=())
    return taint._replace(weights=()) if taint.weights else taint


def traits_through(owner: AbstractObject, name: object) -> Trait:
    """What an attribute, an item or a method's result keeps of its owner's shape."""
    if owner.taint.local and (name in pytorch.SELECTIONS or (name == "where" and is_mask(owner))):
        return Trait.UNEVEN_ROWS
    if name == "bool" and owner.taint.local and not owner.traits & Trait.RAGGED:
        return owner.traits & _SHAPED | Trait.MASK
    traits = owner.traits
    if not traits:
        return traits
    if name in pytorch.KEEP_ROWS and not traits & Trait.RAGGED:
        return traits & _SHAPED
    is_padded = (name == "labels" and traits & Trait.PADS_LABELS) or (name == 0 and traits & Trait.PER_TOKEN)
    return traits & Trait.RAGGED if name in pytorch.KEEP_LENGTH or is_padded else Trait.NONE


def is_mask(obj: Value) -> bool:
    return type(obj) is Predicate or (isinstance(obj, AbstractObject) and bool(obj.traits & Trait.MASK))


def selected(state: State, owner: AbstractObject, key: Value, node: ast.AST) -> Value | None:
    """Indexing by what each rank has for itself: its number, or a mask that it computed from its own data."""
    taint = owner.taint.of_element() | key.taint
    if owner.name == "partition" and key.taint.ranked:
        return unknown(taint._replace(uneven=state.origin("these shares", node), share=state.site(node)))
    if not (key.taint.local and isinstance(key, AbstractObject) and (is_mask(key) or key.traits & Trait.UNEVEN_ROWS)):
        return None
    rows = unknown(taint)
    rows.traits = Trait.UNEVEN_ROWS
    return rows


def sliced(state: State, owner: Value, bounds: Sequence[Value], node: ast.AST) -> Value:
    lower, upper, step = bounds
    taint = taint_of_all([owner, *bounds])
    result = unknown(taint._replace(uneven=None) if upper is not NONE and taint.uneven else taint)
    is_strided = by_rank(lower) == (0, 1, 2, 3) and by_rank(step) == (4, 4, 4, 4)
    if upper is not NONE:
        result.traits = Trait.TRIMMED
    elif is_strided and not any(map(divides_evenly, objects(owner))):
        result.taint = taint._replace(uneven=state.origin("this share", node))
    if is_strided or (taint_of(lower).ranked and taint_of(upper).ranked and not taint.local):
        result.taint = result.taint._replace(share=state.site(node))
    return result


def divides_evenly(whole: AbstractObject) -> bool:
    return bool(whole.traits & Trait.TRIMMED) or (whole.size is not None and whole.size % 8 == 0)


def note_rows(state: State, tensor: AbstractObject, rows: Value, node: ast.AST) -> None:
    """Notes how many rows a new tensor has."""
    sizes = by_rank(rows)
    if sizes is not None and all(type(size) is int for size in sizes):
        if len(set(sizes)) == 1:
            tensor.size = int(str(sizes[0]))
        else:
            tensor.taint = tensor.taint._replace(uneven=state.origin("this tensor", node))
            tensor.traits = Trait.UNEVEN_ROWS


def computed(op: type, a: Value, b: Value, taint: Taint) -> Value:
    if taint.length is not None:
        taint = taint._replace(length=_scaled(op, a, b))
    elif (type(a) is Const and a.world) or (type(b) is Const and b.world):
        taint = taint._replace(topics=taint.topics | Topic.PARALLELISM)
    result = unknown(taint._replace(weights=(), hidden=None) if taint.weights or taint.hidden else taint)
    if op in (ast.BitAnd, ast.BitOr, ast.Invert) and taint.local and is_mask(a):
        result.traits = Trait.MASK
    return result


def _scaled(op: type, a: Value, b: Value) -> Length | None:
    length, other = (a.taint.length, b) if a.taint.length else (b.taint.length, a)
    divides = op in (ast.Div, ast.FloorDiv)
    if length is None or (divides and other is a) or op is ast.Mod or other.taint.length:
        return None
    if isinstance(other, Const) and other.world:
        return length._replace(power=length.power + (-1 if divides else op is ast.Mult))
    is_named_so = isinstance(other, AbstractObject) and heuristics.may_be_world_size(other.name)
    return None if is_named_so or other.taint.topics & Topic.PARALLELISM else length
