"""Fixes that reach the model inside a wrapper."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from rankwise.fixes.expressions import PRIMARIES, can_replace, can_write, is_bare, shares_parentheses, write_expression
from rankwise.fixes.fix import Fix
from rankwise.fixes.literals import has_comment
from rankwise.fixes.names import is_usable, means_the_same
from rankwise.fixes.offer import offer
from rankwise.fixes.patch import Patch
from rankwise.fixes.syntax import Syntax, is_reference, same_code, syntax_of
from rankwise.source.source import Source


@dataclass(frozen=True)
class Unwrapper:
    """How to unwrap: through the accelerator if there is one, else by `.module` if it is sure to exist."""

    accelerator: str | None = None
    always_wrapped: bool = False

    @property
    def title(self) -> str:
        if self.accelerator:
            return f"Unwrap with {self.accelerator}.unwrap_model"
        return "Unwrap with .module" if self.always_wrapped else "Unwrap with getattr"

    def around(self, syntax: Syntax, model: ast.expr) -> tuple[str, str] | None:
        """The text to put before and after the model."""
        if is_bare(syntax, model):
            return None
        if self.accelerator:
            affixes = f"{self.accelerator}.unwrap_model(", ")"
        elif self.always_wrapped:
            affixes = ("", ".module") if isinstance(model, PRIMARIES) else ("(", ").module")
        elif is_reference(model):
            affixes = "getattr(", f', "module", {ast.unparse(model)})'.replace("'", '"')
        else:
            return None
        fits = can_write(syntax, model, "".join(affixes)) and not shares_parentheses(syntax, model)
        return affixes if fits and not _has_odd_key(model, affixes[0]) else None

    def write(self, patch: Patch, model: ast.expr) -> None:
        if affixes := self.around(patch.syntax, model):
            patch.wrap(model, patch.spelled(affixes[0], model), patch.spelled(affixes[1], model))


def _has_odd_key(model: ast.expr, prefix: str) -> bool:
    """Whether repeating the model with other quotes would change a key in it."""
    keys = (node.value for node in ast.walk(model) if isinstance(node, ast.Constant))
    return prefix == "getattr(" and any(isinstance(key, str) and ("'" in key or '"' in key) for key in keys)


def unwrap(source: Source, model: ast.expr, unwrapper: Unwrapper, *, safe: bool = True) -> Fix | None:
    """`model` becomes `accelerator.unwrap_model(model)`, `model.module` or `getattr(model, "module", model)`."""
    syntax = syntax_of(source)
    if unwrapper.around(syntax, model) is None:
        return None
    return offer(syntax, unwrapper.title, safe, lambda patch: unwrapper.write(patch, model))


def replace_module(source: Source, node: ast.Attribute, unwrapper: Unwrapper, *, safe: bool = True) -> Fix | None:
    """`model.module` becomes a spelling that also works when the model is not wrapped."""
    syntax = syntax_of(source)
    unwrapper = Unwrapper(unwrapper.accelerator)
    model = node.value
    affixes = unwrapper.around(syntax, model)
    if affixes is None or not can_write(syntax, node, ""):
        return None

    def write(patch: Patch) -> None:
        start, end = syntax.start(node), syntax.end(node)
        prefix, suffix = (patch.spelled(affix, node) for affix in affixes)
        before, after = syntax.text[start : syntax.start(model)], syntax.text[syntax.end(model) : end]
        if "#" in before + after:
            dot = syntax.text.rindex(".", start, end)
            patch.substitute(node, prefix + syntax.text[start:dot] + suffix)
        else:
            patch.substitute(node, prefix + syntax.code(model) + suffix)

    between = syntax.text[syntax.end(model) : syntax.end(node)]
    if "#" in between and not between.endswith("." + node.attr):
        return None
    return offer(syntax, unwrapper.title, safe, write)


def unwrap_at_uses(source: Source, assignment: ast.stmt, uses: Sequence[ast.expr], *, safe: bool = True) -> Fix | None:
    """Removes `model = unwrap(model)`, so that the name keeps the wrapper, and unwraps at the given uses instead."""
    syntax = syntax_of(source)
    if not isinstance(assignment, ast.Assign) or len(assignment.targets) != 1 or not syntax.is_plain(assignment):
        return None
    target, value = assignment.targets[0], assignment.value
    if has_comment(syntax, value) or not any(same_code(part, target) for part in ast.walk(value)):
        return None
    text = syntax.code(value) if value.lineno == value.end_lineno else ast.unparse(value)
    for use in uses:
        carries_over = means_the_same(source, text, value, use) or is_usable(source, text, use)
        if not same_code(use, target) or not can_replace(syntax, use, text) or not carries_over:
            return None
        if syntax.within(use, [assignment]):
            return None

    def write(patch: Patch) -> None:
        patch.remove(assignment)
        for use in uses:
            write_expression(patch, use, text)

    return offer(syntax, "Keep the wrapper, and unwrap only where needed", safe, write)
