"""Replaces gathers by the one that gradients go back through."""

import ast
from collections.abc import Sequence

from rankwise.fixes.expressions import can_replace, write_expression
from rankwise.fixes.fix import Fix
from rankwise.fixes.imports import Import, qualified
from rankwise.fixes.offer import offer
from rankwise.fixes.patch import Patch
from rankwise.fixes.scopes import variable
from rankwise.fixes.syntax import Syntax, called_name, syntax_of
from rankwise.source.source import Source

_MODULE = "torch.distributed.nn"


def keep_gradients(source: Source, gathers: Sequence[ast.Call]) -> Fix | None:
    """For accelerate's `gather(x)`, and for torch's `all_gather(parts, x)` and `all_gather_into_tensor(whole, x)`."""
    syntax = syntax_of(source)
    if not gathers or not all(_can_rewrite(syntax, each) for each in gathers):
        return None

    def write(patch: Patch) -> None:
        # `import torch` does not load it.
        if not any(alias.name == _MODULE and not alias.asname for each in syntax.imports for alias in each.names):
            patch.imports[Import(_MODULE)] = gathers[0]
        for call in gathers:
            parts = f"{_MODULE}.all_gather({syntax.code(call.args[-1])})"
            whole = f"list({parts})" if called_name(call) == "all_gather" else f"torch.cat({parts})"
            if len(call.args) == 1:
                write_expression(patch, call, whole)
            else:
                patch.substitute(call, f"{syntax.code(call.args[0])} = {whole}")

    return offer(syntax, "Gather with torch.distributed.nn.all_gather", False, write)


def _can_rewrite(syntax: Syntax, call: ast.Call) -> bool:
    is_statement = isinstance(syntax.parents[call], ast.Expr)
    fills = len(call.args) == 2 and is_statement and isinstance(call.args[0], ast.Name)
    gives = len(call.args) == 1 and not isinstance(call.args[0], ast.Tuple | ast.List | ast.Dict | ast.Starred)
    is_free = all(isinstance(each, ast.alias) for each in variable(syntax, "torch", call).bindings)
    return (fills or gives) and is_free and not call.keywords and can_replace(syntax, call, qualified(_MODULE))
