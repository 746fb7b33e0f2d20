"""Claims that the program keeps a process's own state the same on all ranks: command line, environment and memory."""

from __future__ import annotations

import ast

from rankwise.fixes.syntax import FUNCTIONS, walk
from rankwise.libraries import purity
from rankwise.libraries.vocabulary import Role
from rankwise.rules.safety import changes, control, values, variables
from rankwise.rules.safety.aspects import Aspect
from rankwise.rules.safety.callers import callers_of, default_of, passed
from rankwise.rules.safety.claims import Grounds, claim
from rankwise.rules.safety.code import Code, arguments_of, method_of


def _mentions(code: Code, qualified: str) -> list[ast.expr]:
    name = qualified.rpartition(".")[2]
    found = (each for each in (*code.attributes(name), *code.names(name)) if isinstance(each, ast.expr))
    return [each for each in found if code.qualified(each) == qualified]


@claim
def same_command_line(code: Code) -> Grounds:
    """Also what is parsed into options that exist already."""
    for each in _mentions(code, "sys.argv"):
        if isinstance(getattr(each, "ctx", None), ast.Load):
            yield changes.unchanged(each, Aspect.OBJECT)
        else:
            yield from (variables.bound(each, Aspect.OBJECT), control.runs_everywhere(each))
    for call in (*code.calls_named("parse_args"), *code.calls_named("parse_known_args")):
        if len(call.args) > 1 or any(each.arg == "namespace" for each in call.keywords):
            yield from (values.same(each, Aspect.OBJECT) for each in arguments_of(call))
            yield control.runs_everywhere(call)


@claim
def same_variable(code: Code, name: str) -> Grounds:
    """Of the environment, if it was the same at the start."""
    for each in _mentions(code, "os.environ"):
        use = code.parent(each)
        if isinstance(use, ast.Subscript) and isinstance(use.ctx, ast.Store) and _may_be(use.slice, name):
            yield variables.bound(use, Aspect.SCALAR)
        elif isinstance(call := code.parent(use), ast.Call) and call.func is use:
            given = [one.value for one in call.keywords if one.arg in (name, None)]
            if method_of(call) == "update":
                given += [value for one in call.args for value in _entries(one, name)]
            elif method_of(call) == "setdefault" and call.args and _may_be(call.args[0], name):
                given += call.args[1:]
            yield from (values.same(one, Aspect.SCALAR) for one in given)


def _may_be(key: ast.expr | None, name: str) -> bool:
    return not isinstance(key, ast.Constant) or key.value == name


def _entries(mapping: ast.expr, name: str) -> list[ast.expr]:
    if not isinstance(mapping, ast.Dict):
        return [mapping]
    return [value for key, value in zip(mapping.keys, mapping.values, strict=True) if _may_be(key, name)]


def is_started_by_hand(code: Code) -> bool:
    """Whether the rank comes from `sys.argv`, so that each process has a command line of its own."""
    given = [
        node for each in code.facts.calls[Role.START] if (node := each.node("rank")) and code.index(each.site.source)
    ]
    names = [each for node in given for each in ast.walk(node) if isinstance(each, ast.Name)]
    bindings = (one for each in names for one in code.variable(each).bindings if isinstance(one, ast.Name))
    places = (*given, *(code.syntax(each).statement(each) for each in bindings))
    return not set(_mentions(code, "sys.argv")).isdisjoint(walk(places))


def may_leave_rank_unset(code: Code) -> bool:
    """Whether it gives torch a rank that is -1 by default. torch then asks the launcher, and no rank holds a 0."""

    def is_unset(node: ast.expr, seen: set[ast.AST]) -> bool:
        if node in seen:
            return False
        seen.add(node)
        if isinstance(node, ast.Attribute):
            option = f"'--{node.attr}'".replace("_", "-")
            calls = (each for each in code.calls_named("add_argument") if option in ast.unparse(each).replace("_", "-"))
            defaults = (each.value for call in calls for each in call.keywords if each.arg == "default")
            return not code.stores(node.attr) and any(is_unset(each, seen) for each in defaults)
        if isinstance(node, ast.Name):
            return all(any(is_unset(one, seen) for one in sources(each)) for each in code.variable(node).bindings)
        return ast.unparse(node) == "-1"

    def sources(binding: ast.AST) -> list[ast.expr]:
        parent = code.parent(binding)
        if isinstance(binding, ast.arg) and isinstance(function := code.parent(parent), FUNCTIONS):
            calls = callers_of(code, function).calls
            given = ((passed(code, each, function) or {}).get(binding, default_of(function, binding)) for each in calls)
            return [*filter(None, given)]
        return [parent.value] if isinstance(parent, ast.Assign) else []

    starts = (each for each in code.facts.calls[Role.START] if code.index(each.site.source))
    return code.kept(
        may_leave_rank_unset, lambda: any(is_unset(node, set()) for each in starts if (node := each.node("rank")))
    )


def has_channels(code: Code) -> bool:
    """Whether it makes a store, a queue or shared memory, through which processes can affect each other."""

    def find() -> bool:
        made = (code.qualified(call.func) for name in purity.CHANNELS for call in code.calls_named(name))
        return any(not each.startswith(purity.IN_ONE_PROCESS) for each in made)

    return code.kept(has_channels, find)
