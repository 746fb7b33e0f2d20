"""Finds every call of a function, and what each gives a parameter."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from rankwise.analysis.queries import last_name
from rankwise.fixes.scopes import Variable, variable
from rankwise.fixes.syntax import FUNCTIONS
from rankwise.libraries import index, purity
from rankwise.libraries.vocabulary import Role
from rankwise.rules.safety.claims import Doubt, Grounds, claim
from rankwise.rules.safety.code import Code, Definition

_LAUNCHES = (Role.SPAWN, Role.NOTEBOOK_LAUNCH, Role.INVOKE)


class Callers(NamedTuple):
    calls: list[ast.Call]
    launches: list[Role]
    """The ways in which it is started once on every rank, with arguments that one process made for all."""
    is_called_back: bool
    """A library calls it on all ranks."""
    doubt: Doubt | None
    """There may be other callers."""


def callers_of(code: Code, function: ast.AST) -> Callers:
    if not isinstance(function, FUNCTIONS):
        return Callers([], [], False, Doubt(f"who calls {code.quoted(function)}"))
    return code.kept((Callers, function), lambda: _find(code, function))


def _find(code: Code, function: Definition) -> Callers:
    owner = code.parent(function)
    calls, launches, is_open = [], [], False
    for mention in _mentions(code, function, owner):
        call = code.parent(mention)
        call = code.parent(call) if isinstance(call, ast.keyword) else call
        entry = index.function(code.qualified(call.func)) if isinstance(call, ast.Call) else None
        if isinstance(call, ast.Call) and call.func is mention:
            calls.append(call)
        elif entry is not None and entry[1].role in _LAUNCHES:
            launches.append(entry[1].role)
        else:
            is_open = True
    for decorator in function.decorator_list:
        named = decorator.func if isinstance(decorator, ast.Call) else decorator
        if purity.COMMAND_DECORATORS.fullmatch(code.qualified(named)):
            launches.append(Role.INVOKE)
        elif last_name(named) not in purity.PLAIN_DECORATORS:
            is_open = True
    is_called_back = isinstance(owner, ast.ClassDef) and any(
        index.override(index.type_of_class(code.qualified(base)), function.name) is not None for base in owner.bases
    )
    if isinstance(owner, ast.ClassDef) and function.name != "__init__" and not is_called_back:
        is_open = is_open or function.name.startswith("__") or function.name == "forward" or _has_driver(code, owner)
    known = set(calls)
    seen = [each.site for each in code.invocations.get(function, ()) if each.site.node is not function]
    is_open = is_open or any(site.node not in known and site.node not in code.library_calls for site in seen)
    is_open = is_open or any(_looks_up(code, each) for each in code.strings(function.name))
    doubt = Doubt(f"that it suits every caller of `{function.name}`") if is_open else None
    return Callers(calls, launches, is_called_back, doubt)


def _has_driver(code: Code, cls: ast.ClassDef) -> bool:
    """Whether a base class out of sight may call its methods."""
    bases = (code.qualified(base) for base in cls.bases)
    return any(name and not name.startswith(("builtins.", "abc.", "typing.", "torch.nn.Module")) for name in bases)


def _looks_up(code: Code, name: ast.Constant) -> bool:
    holder = code.parent(name)
    callee = holder.value if isinstance(holder, ast.Subscript) else holder
    return isinstance(callee, ast.Call) and last_name(callee.func) in ("getattr", "globals", "locals", "methodcaller")


def _mentions(code: Code, function: Definition, owner: ast.AST) -> Iterator[ast.AST]:
    if not isinstance(owner, ast.ClassDef):
        yield from references(code, variable(code.syntax(function), function.name, function))
    elif function.name == "__init__":
        for each in references(code, variable(code.syntax(owner), owner.name, owner)):
            if not _only_names_class(code, each):
                yield each
    else:
        for each in code.attributes(function.name):
            call = code.parent(each)
            seen = [one.function.node for one in code.invocations.get(call, ())]
            is_other = code.meanings(each) or (function not in seen and (seen or call in code.library_calls))
            if not is_other:
                yield each


def _only_names_class(code: Code, mention: ast.AST) -> bool:
    parent = code.parent(mention)
    is_test = isinstance(parent, ast.Call) and last_name(parent.func) in ("isinstance", "super")
    return is_test or isinstance(parent, ast.arg | ast.Attribute | ast.AnnAssign | ast.FunctionDef)


def references(code: Code, found: Variable) -> list[ast.expr]:
    """Where the program reads a variable, in its own file and through imports."""
    if not isinstance(found.scope, ast.Module):
        return [*found.uses]
    renamed = [use for alias in code.imports_of(found.name) if alias.asname for use in code.bound_by(alias).uses]
    named = [each for each in code.names(found.name) if isinstance(each, ast.Name) and type(each.ctx) is ast.Load]
    others = (each for each in (*named, *renamed, *code.attributes(found.name)) if found in (code.meanings(each) or ()))
    return list(dict.fromkeys([*found.uses, *others]))


def takes_receiver(code: Code, function: Definition) -> bool:
    is_static = any(last_name(each) == "staticmethod" for each in function.decorator_list)
    return isinstance(code.parent(function), ast.ClassDef) and not is_static


def passed(code: Code, call: ast.Call, function: Definition) -> dict[ast.arg, ast.expr] | None:
    """The argument of each parameter that has one, without the receiver. None if they cannot be paired."""
    signature = function.args
    positional = [*signature.posonlyargs, *signature.args][takes_receiver(code, function) :]
    by_name = {each.arg: each for each in (*positional, *signature.kwonlyargs)}
    is_through_class = (
        isinstance(call.func, ast.Attribute) and function.name != "__init__" and _is_class(code, call.func)
    )
    if len(call.args) > len(positional) or any(isinstance(each, ast.Starred) for each in call.args):
        return None
    if any(each.arg not in by_name for each in call.keywords) or (is_through_class and not function.decorator_list):
        return None
    return dict(zip(positional, call.args, strict=False)) | {
        by_name[str(each.arg)]: each.value for each in call.keywords
    }


def _is_class(code: Code, method: ast.Attribute) -> bool:
    found = (each for each in code.meanings(method.value) or () if isinstance(each, Variable))
    return any(isinstance(binding, ast.ClassDef) for each in found for binding in each.bindings)


def default_of(function: Definition, parameter: ast.arg) -> ast.expr | None:
    signature = function.args
    pairs = [
        *zip([*signature.posonlyargs, *signature.args][::-1], signature.defaults[::-1], strict=False),
        *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
    ]
    return next((default for each, default in pairs if each is parameter), None)


def initialiser_of(cls: ast.ClassDef) -> Definition | None:
    return next((each for each in cls.body if isinstance(each, FUNCTIONS) and each.name == "__init__"), None)


@claim
def all_seen(code: Code, frame: ast.AST) -> Grounds:
    """The analysis has run every call of a function, so what it recorded there is all that can happen."""
    if isinstance(frame, ast.Module):
        return
    callers = callers_of(code, frame)
    if callers.doubt:
        yield callers.doubt
    seen = code.invocations.get(frame, ())
    followed = {each.site.node for each in seen} - {each.site.node for each in seen if each.frame is None}
    for call in callers.calls:
        if call not in followed and Role.INVOKE not in callers.launches:
            yield Doubt(f"that it suits the call {code.quoted(call)}")
        yield all_seen(code.frame(call))


def entrances(code: Code, node: ast.AST) -> tuple[str, ...]:
    """The names by which other programs can import their way to a node. `*` means that importing its file is enough."""
    syntax = code.syntax(node)

    def find(top: ast.stmt) -> tuple[str, ...]:
        tops, names = {top: None}, []
        waiting = [top]
        for each in waiting:
            if not isinstance(each, (*FUNCTIONS, ast.ClassDef)):
                is_script_only = isinstance(each, ast.If) and "__name__" in ast.unparse(each.test)
                names += [] if is_script_only else ["*"]
                continue
            names.append(each.name)
            users = {syntax.top_statement(use): None for use in variable(syntax, each.name, syntax.tree).uses}
            waiting += [user for user in users if user not in tops]
            tops |= users
        return tuple(dict.fromkeys(names))

    top = syntax.top_statement(node)
    return code.kept((entrances, top), lambda: find(top))
