"""Gives a fix its verdict."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from rankwise.analysis.facts import Facts, LibraryCall, Site
from rankwise.fixes.fix import Fix
from rankwise.rules.safety.callers import all_seen, entrances
from rankwise.rules.safety.claims import Claim, Doubt
from rankwise.rules.safety.code import code_of


def unless(fix: Fix | None, doubt: Doubt | None) -> Fix | None:
    return replace(fix, safe=False, check=doubt.check) if fix and fix.safe and doubt else fix


def judged(facts: Facts, site: Site, fix: Fix | None, *grounds: Claim | Doubt | None) -> Fix | None:
    """A fix that is right only for some ways to a site. It is safe if all ways are known, and the grounds hold."""
    if fix is None or not fix.safe:
        return fix
    code = code_of(site, facts)
    for ground in (*grounds, all_seen(code.frame(code.index(site.source).statement(site.node)))):
        if doubt := code.doubt(ground) if isinstance(ground, Claim) else ground:
            return unless(fix, doubt)
    return replace(fix, entrances=entrances(code, site.node))


def for_every_visit(
    facts: Facts, call: LibraryCall, fix: Fix | None, is_right: Callable[[LibraryCall], bool], check: str
) -> Fix | None:
    """A fix of a library's call. It is safe if it is right each time that the program comes to the call."""
    if not isinstance(call.site.node, ast.Call):
        return unless(fix, Doubt(check))
    code = code_of(call.site, facts)
    visits = code.library_calls.get(call.site.node, [call])
    is_always_right = code.kept((check, call.site.node), lambda: all(map(is_right, visits)))
    return judged(facts, call.site, fix, None if is_always_right else Doubt(check))
