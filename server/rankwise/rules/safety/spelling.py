"""Whether an expression that a fix writes means what it should, on every way to the place."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from rankwise.analysis.facts import Facts, Site
from rankwise.fixes.imports import QUALIFIED
from rankwise.fixes.names import free_names
from rankwise.fixes.scopes import variable
from rankwise.fixes.syntax import parse_expression
from rankwise.libraries.vocabulary import Role
from rankwise.rules.safety.code import Code, code_of
from rankwise.rules.safety.variables import start_of

Spellings = Callable[[Site], Iterable[str]]


def proven(facts: Facts, site: Site, spellings: Spellings) -> str | None:
    """The first spelling that is right for every call of the function that the analysis saw."""
    code = code_of(site, facts)
    ways = arrivals(code, site)
    for text in spellings(site):
        if all((way is site or text in spellings(way)) and is_settled(code, way, text) for way in ways):
            return text
    return None


def arrivals(code: Code, site: Site) -> list[Site]:
    """The site, and the same place on every other way there."""
    visits = [each.site for each in code.library_calls.get(site.node, ())]
    if not visits and site.frame.function is not None:
        visits = [
            replace(each.site, source=site.source, node=site.node, statement=site.statement, frame=each.frame)
            for each in code.invocations.get(site.frame.function.node, ())
            if each.frame is not None and each.frame is not site.frame
        ]
    return [site, *(each for each in visits if each is not site)]


def bindings_read_by(code: Code, site: Site, text: str) -> Iterator[ast.AST]:
    syntax = code.index(site.source)
    if "\n" in text:
        return  # Such a text has only qualified names.
    for name in free_names(text):
        yield from variable(syntax, name, site.node).bindings
    for node in ast.walk(parse_expression(QUALIFIED.sub("(...)", text))):
        if isinstance(node, ast.Attribute):
            yield from code.stores(node.attr)


def is_settled(code: Code, site: Site, text: str) -> bool:
    """The analysis keeps only the last value of each name. That is the value at a site if no binding is yet to come."""
    places = {}
    node: ast.AST | None = site.node
    frame = site.frame
    while node is not None:
        places[frame.function.node if frame.function else frame.scope.module.source.tree] = node
        node, frame = frame.call, frame.caller or frame
    is_spawned = site.launch is not None and site.launch.spec.role is Role.SPAWN
    for binding in bindings_read_by(code, site, text):
        owner = code.frame(binding)
        if owner in places and start_of(binding) > start_of(places[owner]):
            return False
        if owner not in places and any(each.site.order > site.order for each in code.invocations.get(owner, ())[:1]):
            return False
        top = code.syntax(binding).top_statement(binding)
        if is_spawned and isinstance(top, ast.If) and "__name__" in ast.unparse(top.test):
            return False  # A spawned rank does not run the main block.
    return True
