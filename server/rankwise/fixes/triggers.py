"""Makes all ranks leave a loop together when one of them wants to."""

import ast

from rankwise.fixes.fix import Fix
from rankwise.fixes.offer import offer
from rankwise.fixes.patch import Patch
from rankwise.fixes.scopes import jumps_out
from rankwise.fixes.syntax import called_name, syntax_of
from rankwise.source.source import Source


def use_trigger(source: Source, branch: ast.If, accelerator: str, *, safe: bool = True) -> Fix | None:
    """`if c: ...; break` sets the trigger instead, and a new `if accelerator.check_trigger():` breaks or continues."""
    syntax = syntax_of(source)
    *earlier, jump = branch.body
    if not isinstance(jump, ast.Break | ast.Continue) or branch.orelse or syntax.is_elif(branch):
        return None
    if not syntax.is_plain(branch) or (earlier and jumps_out(syntax, earlier)):
        return None
    # Such as `optimizer.zero_grad()`: the ranks that follow the trigger would skip it.
    reports = ("print", "warn", "warning", "info", "error", "debug", "write")
    if not all(isinstance(each, ast.Expr) and called_name(each.value) in reports for each in earlier):
        return None

    def write(patch: Patch) -> None:
        name = patch.spelled(accelerator, branch)
        patch.substitute(jump, f"{name}.set_trigger()")
        patch.insert_after(branch, [f"if {name}.check_trigger():", syntax.unit(jump) + syntax.code(jump)])
        patch.claim(syntax.start(branch), syntax.end(branch))

    return offer(syntax, "Decide on all ranks with set_trigger and check_trigger", safe, write)
