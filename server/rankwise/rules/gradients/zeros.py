"""Writes a zero that gradients go back through, in the place of a new one."""

import ast

from rankwise.analysis.facts import Site
from rankwise.analysis.queries import heuristics, last_name, mentions_of, taint_of, visible_names
from rankwise.fixes.expressions import replace_expression
from rankwise.fixes.fix import Fix
from rankwise.fixes.names import is_usable
from rankwise.libraries import pytorch
from rankwise.rules.safety.code import Code

KEEP_THE_GRAPH = ("mean", "sum", "float", "to", "cuda", "requires_grad_", "squeeze", "clone")
_OF_TENSORS = {*KEEP_THE_GRAPH, *pytorch.KEEP_ROWS, *pytorch.FACTORIES, "shape", "size", "device", "dtype"}


def zero_from_output(code: Code, site: Site) -> Fix | None:
    """It takes all outputs in sight, since each may have layers of its own, and so needs all of them to be tensors."""
    whole = site.node
    while isinstance(parent := code.parent(whole), ast.Attribute) and parent.attr in KEEP_THE_GRAPH:
        whole = code.parent(parent)
    tensors = [_as_tensor(code, uses) for uses in _outputs(code, site)]
    if not tensors or not all(tensors) or not isinstance(whole, ast.expr):
        return None
    total = " + ".join(f"{each}.sum()" for each in tensors)
    text = f"({total}) * 0.0" if len(tensors) > 1 else f"{total} * 0.0"
    return replace_expression(site.source, whole, text, title=f"Take the zero from {', '.join(tensors)}", safe=False)


def _outputs(code: Code, site: Site) -> list[list[ast.Name]]:
    """The mentions of each variable that holds an output, and not just something that is computed from another."""
    names = [
        name
        for name, value in visible_names(site)
        if name.isidentifier() and taint_of(value).forwards and is_usable(site.source, name, site.node)
    ]
    found = []
    for name in names:
        local = (each for each in code.names(name) if code.frame(each) is code.frame(site.node))
        uses = [each for each in local if isinstance(each, ast.Name)]
        bindings = (code.syntax(each).statement(each) for each in uses if isinstance(each.ctx, ast.Store))
        values = [each.value for each in bindings if isinstance(each, ast.Assign)]
        read = {chain[0] for each in values for chain in mentions_of(each).chains}
        if read.isdisjoint(set(names) - {name}) and not heuristics.is_loss(name):
            found.append(uses)
    return found


def _as_tensor(code: Code, uses: list[ast.Name]) -> str:
    """Empty unless the program's own use of it shows that it is no tuple or dictionary."""
    if any(getattr(code.parent(each), "attr", "") == "logits" for each in uses):
        return f"{uses[0].id}.logits"
    return uses[0].id if any(_needs_tensor(code, code.parent(each)) for each in uses) else ""


def _needs_tensor(code: Code, use: ast.AST) -> bool:
    match use:
        case ast.Attribute(attr=name):
            return name in _OF_TENSORS
        case ast.BinOp(op=ast.Sub() | ast.Div() | ast.MatMult()) | ast.Subscript(slice=ast.Tuple()):
            return True
        case ast.Subscript(slice=ast.Name() as index):
            return heuristics.is_mask(last_name(index))
        case ast.Call(func=function):
            return code.qualified(function).startswith("torch.nn.functional.")
    return False
