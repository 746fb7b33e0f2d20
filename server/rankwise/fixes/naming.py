"""Puts the rank into the name of a file."""

import ast
import re

from rankwise.fixes.fix import Fix
from rankwise.fixes.offer import offer
from rankwise.fixes.patch import Patch
from rankwise.fixes.scopes import variable
from rankwise.fixes.syntax import Syntax, called_name, syntax_of
from rankwise.source.source import Source

_LITERAL = re.compile(r"""(?P<prefix>[fF]?)(?P<quote>["'])(?P<stem>[^"'\\\n]*?)(?P<suffix>(\.\w+)*)(?P=quote)""")


def last_part(source: Source, path: ast.expr) -> ast.expr | None:
    """The string in which a path ends, written here or in the one binding of a name that nothing else uses."""
    syntax = syntax_of(source)
    match path:
        case ast.Constant(value=str()) | ast.JoinedStr():
            return path if _parts(syntax, path) else None
        case ast.BinOp(op=ast.Div() | ast.Add()):
            return last_part(source, path.right)
        case ast.Call(args=[*_, last]) if called_name(path) in ("join", "joinpath", "Path", "str"):
            return last_part(source, last)
        case ast.Name():
            found = variable(syntax, path.id, path)
            binding = syntax.parents[found.bindings[0]] if len(found.bindings) == len(found.uses) == 1 else None
            return last_part(source, binding.value) if isinstance(binding, ast.Assign) else None
    return None


def _parts(syntax: Syntax, literal: ast.expr) -> re.Match[str] | None:
    match = _LITERAL.fullmatch(syntax.code(literal))
    is_usable = match and not match["stem"].endswith("/") and (match["prefix"] or not {"{", "}"} & set(match["stem"]))
    return match if is_usable else None


def put_rank_in_name(source: Source, literal: ast.expr, rank: str) -> Fix | None:
    """`"preds.json"` becomes `f"preds-rank{rank}.json"`."""
    syntax = syntax_of(source)
    match = _parts(syntax, literal)
    if match is None or any(isinstance(parent, ast.JoinedStr) for _, parent in syntax.lineage(literal)):
        return None

    def write(patch: Patch) -> None:
        quote = match["quote"]
        spelled = patch.spelled(rank, literal).replace(quote, "'" if quote == '"' else '"')
        patch.substitute(literal, f"f{quote}{match['stem']}-rank{{{spelled}}}{match['suffix']}{quote}")

    return offer(syntax, "Put the rank in the file's name", False, write)
