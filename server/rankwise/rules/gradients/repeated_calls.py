"""Whether one pass of a model surely runs a layer twice, as an encoder of queries and passages does."""

import ast
from collections.abc import Iterator

from rankwise.analysis.queries import AbstractObject, Instance, Value, objects

_Method = tuple[AbstractObject, str]
_CONDITIONAL = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.ListComp, ast.GeneratorExp, ast.DictComp, ast.SetComp)


def is_called_twice(model: Value, layer: AbstractObject, method: str = "forward") -> bool:
    counts: dict[_Method, int] = {(layer, method): 1}

    def count(caller: _Method) -> int:
        if caller not in counts:
            counts[caller] = 0  # For a method that calls itself.
            counts[caller] = sum(map(count, _sure_calls(*caller)))
        return counts[caller]

    return any(count((each, name)) > 1 for each in objects(model) for name in ("forward", "training_step"))


def _sure_calls(owner: AbstractObject, name: str) -> Iterator[_Method]:
    """Those of its own layers and methods that stand outside of any block."""
    if type(owner) is not Instance:
        return
    members = (each for cls in owner.cls.lineage for each in cls.node.body)
    method = next((each for each in members if isinstance(each, ast.FunctionDef) and each.name == name), None)
    for statement in method.body if method and not method.decorator_list else ():
        nodes: list[ast.AST] = [statement] if isinstance(statement, ast.Assign | ast.Return) else []
        for node in nodes:
            nodes += (each for each in ast.iter_child_nodes(node) if not isinstance(each, _CONDITIONAL))
            match node:
                case ast.Call(func=ast.Attribute(value=ast.Name(id="self"), attr=callee)):
                    held = objects(owner.own_store().values.get(callee))
                    yield (held[0], "forward") if len(held) == 1 else (owner, callee)
