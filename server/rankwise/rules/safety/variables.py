"""Claims that a variable or an attribute is given the same values on all ranks."""

from __future__ import annotations

import ast
from bisect import bisect_left
from typing import cast

from rankwise.analysis.queries import heuristics, last_name
from rankwise.fixes.scopes import Variable
from rankwise.fixes.syntax import COMPREHENSIONS, DEFINITIONS, FUNCTIONS, called_name
from rankwise.libraries import purity
from rankwise.libraries.vocabulary import Role
from rankwise.rules.safety import changes, control, process, replicas, values
from rankwise.rules.safety.aspects import Aspect
from rankwise.rules.safety.callers import callers_of, default_of, passed, references, takes_receiver
from rankwise.rules.safety.claims import Doubt, Grounds, claim
from rankwise.rules.safety.code import Code, Definition, arguments_of

Position = tuple[int, int]
_OF_LIBRARY = ("args", "state", "hparams", "trainer")
"""What a library gives the methods that it calls back, or sets on their object, and is the same on all ranks."""


def start_of(node: ast.AST) -> Position:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def end_of(node: ast.AST) -> Position:
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)


class History:
    """A variable's bindings and uses in order, and the statements after which its earlier values do not matter."""

    def __init__(self, code: Code, found: Variable) -> None:
        syntax = self._syntax = code.syntax(found.scope)
        mentions = [*found.bindings, *references(code, found)]
        own = {each for each in mentions if code.syntax(each) is syntax and code.frame(each) is found.scope}
        self.bindings = sorted((each for each in found.bindings if each in own), key=start_of)
        self.uses = sorted((each for each in found.uses if each in own), key=start_of)
        self.elsewhere = [each for each in mentions if each not in own]
        """Those in other functions and files, which may run at any time."""
        self._resets: dict[int, list[ast.stmt]] = {}
        self._headers: set[ast.AST] = set()
        for each in sorted(own, key=start_of):
            statement = syntax.statement(each)
            is_target = isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
            if is_target and isinstance(statement, ast.For | ast.With):
                self._headers.add(statement)
            elif (is_target and _assigns(code, statement, each)) or replicas.is_synchronised(code, statement, each):
                self._resets.setdefault(id(syntax.place(statement)[0]), []).append(statement)

    def last_reset(self, use: ast.AST) -> ast.stmt | None:
        """The nearest such statement that has surely run before a use."""
        for child, parent in self._syntax.lineage(use):
            if isinstance(child, ast.stmt):
                resets = self._resets.get(id(self._syntax.place(child)[0]), [])
                if index := bisect_left(resets, start_of(child), key=start_of):
                    return resets[index - 1]
                if parent in self._headers and child not in getattr(parent, "orelse", ()):
                    return cast(ast.stmt, parent)
        return None

    def ends(self, reset: ast.stmt) -> tuple[Position, Position | None]:
        """Up to where bindings can reach a use after a reset; and up to where its value is used, if that is known."""
        if reset in self._headers:
            return end_of(reset), None
        block = self._syntax.place(reset)[0]
        resets = self._resets[id(block)]
        index = bisect_left(resets, end_of(reset), key=start_of)
        if index < len(resets) and isinstance(resets[index], ast.Assign):
            return start_of(resets[index]), end_of(resets[index])
        return end_of(block[-1]), None


def _assigns(code: Code, statement: ast.stmt, target: ast.AST) -> bool:
    return isinstance(statement, ast.Assign) and code.syntax(target).within(target, statement.targets)


def history_of(code: Code, found: Variable) -> History:
    return code.kept((History, found), lambda: History(code, found))


def read(code: Code, node: ast.expr, found: Variable, aspect: Aspect) -> Grounds:
    if found.name in ("__name__", "__file__"):
        return
    if not found.bindings:
        # Pasted code does not run as it stands. Its `args` and `tokenizer` are taken for what they seem.
        is_pasted = not code.stars(code.syntax(node)) and not heuristics.may_be_rank(found.name)
        if not is_pasted or aspect.of_container is not Aspect.OBJECT:
            yield code.differs(node)
        return
    is_local = code.syntax(node) is code.syntax(found.scope) and code.frame(node) is found.scope
    yield _since(found, history_of(code, found).last_reset(node) if is_local else None, aspect)


@claim
def _since(code: Code, found: Variable, reset: ast.stmt | None, aspect: Aspect) -> Grounds:
    history = history_of(code, found)
    bindings, first, last = history.bindings, 0, len(history.uses)
    if reset is not None:
        bound_until, used_until = history.ends(reset)
        bounds = (bisect_left(bindings, each, key=start_of) for each in (start_of(reset), bound_until))
        bindings = bindings[slice(*bounds)]
        first = bisect_left(history.uses, start_of(reset) if hasattr(reset, "body") else end_of(reset), key=start_of)
        last = bisect_left(history.uses, used_until, key=start_of) if used_until else last
    for binding in bindings:
        yield bound(binding, aspect)
        # Where a reset has surely run, it does not matter how the ranks got to it.
        if not isinstance(binding, ast.arg) and not (reset and code.syntax(binding).statement(binding) is reset):
            yield control.reached(binding)
    yield _bound_elsewhere(found, aspect)
    if aspect is not Aspect.SCALAR and not code.holds(changes.holds_scalar(found)):
        yield changes.unchanged_between(found, first, last, aspect)
        yield changes.unchanged_elsewhere(found, aspect)


@claim
def _bound_elsewhere(code: Code, found: Variable, aspect: Aspect) -> Grounds:
    if isinstance(found.scope, ast.Module) and not all(isinstance(each, DEFINITIONS) for each in found.bindings):
        for call in (*code.calls_named("exec"), *code.calls_named("globals")):
            if code.syntax(call).tree is found.scope and isinstance(call.func, ast.Name):
                yield Doubt(f"that {code.quoted(call)} does the same on all ranks")
    for each in history_of(code, found).elsewhere:
        if not isinstance(getattr(each, "ctx", None), ast.Load):
            yield bound(each, aspect)
            if not isinstance(found.scope, COMPREHENSIONS):
                yield control.runs_everywhere(each)


@claim
def bound(code: Code, target: ast.AST, aspect: Aspect) -> Grounds:
    """The value that a binding or a store gives."""
    if isinstance(target, ast.arg):
        yield from _parameter(code, target, aspect)
        return
    if isinstance(target, FUNCTIONS) and aspect is not Aspect.SCALAR:
        yield values.returns(target, Aspect.VALUE)  # Whoever is given it may call it.
    if isinstance(target, DEFINITIONS) or isinstance(getattr(target, "ctx", None), ast.Del):
        return
    positions: list[int] = []
    node, parent = target, code.parent(target)
    while isinstance(parent, ast.Tuple | ast.List | ast.Starred):
        is_plain = not isinstance(parent, ast.Starred) and not any(type(one) is ast.Starred for one in parent.elts)
        positions.insert(0, cast(list[ast.AST], getattr(parent, "elts", [])).index(node) if is_plain else -1)
        node, parent = parent, code.parent(parent)
    match parent:
        case ast.AnnAssign(value=None):
            pass
        case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value) | ast.NamedExpr(value=value):
            others = [each for each in getattr(parent, "targets", ()) if each is not node]
            yield from (changes.unchanged_under(each, aspect) for each in others if aspect is not Aspect.SCALAR)
            if not positions:
                yield values.same(value, aspect)
            elif len(positions) == 1 and positions[0] >= 0:
                yield values.same_item(value, positions[0], aspect)
            else:
                yield values.same(value, aspect.of_container)
        case ast.AugAssign():
            yield values.same(parent.value, aspect if aspect is Aspect.SCALAR else Aspect.VALUE)
        case ast.For() | ast.comprehension():
            if positions[:1] != [0] or not counts(code, parent.iter):
                yield values.same(parent.iter, aspect.of_container)
            else:
                yield from (
                    values.same(each, Aspect.SCALAR) for each in arguments_of(_without_bar(code, parent.iter))[1:]
                )
        case ast.withitem() if called_name(parent.context_expr) in ("open", "tqdm", "trange"):
            yield values.same(parent.context_expr, aspect)
        case _:
            yield code.differs(target)


def _without_bar(code: Code, iterable: ast.expr) -> ast.Call:
    while isinstance(iterable, ast.Call) and iterable.args and code.qualified(iterable.func).startswith("tqdm."):
        iterable = iterable.args[0]
    return cast(ast.Call, iterable)


def counts(code: Code, iterable: ast.expr) -> bool:
    """Whether the first of each pair that it gives is a counter."""
    inner: ast.expr = _without_bar(code, iterable)
    return isinstance(inner, ast.Call) and code.qualified(inner.func) == "builtins.enumerate"


def _parameter(code: Code, parameter: ast.arg, aspect: Aspect) -> Grounds:
    function = code.parent(code.parent(parameter))
    callers = callers_of(code, function)
    doubt = Doubt(f"that `{parameter.arg}` is the same on all ranks")
    if callers.doubt or not isinstance(function, FUNCTIONS) or parameter in (function.args.vararg, function.args.kwarg):
        yield doubt
        return
    is_first = [*function.args.posonlyargs, *function.args.args][:1] == [parameter]
    if is_first and takes_receiver(code, function):
        yield from _receiver(function, callers.calls, aspect, doubt)
        return
    is_rank = (is_first and Role.SPAWN in callers.launches) or heuristics.may_be_rank(parameter.arg)
    if (callers.launches and is_rank) or (callers.is_called_back and parameter.arg not in _OF_LIBRARY):
        yield doubt
    if Role.SPAWN in callers.launches and process.has_channels(code):
        yield doubt
    if not (callers.calls or callers.launches or callers.is_called_back):
        yield doubt
    default = default_of(function, parameter)
    if default is not None:
        yield values.same(default, aspect)
    for call in callers.calls:
        given = passed(code, call, function)
        if given is None:
            yield doubt
        elif parameter in given:
            yield values.same(given[parameter], aspect)


def _receiver(method: Definition, calls: list[ast.Call], aspect: Aspect, doubt: Doubt) -> Grounds:
    if aspect not in (Aspect.OWNER, Aspect.HOLDER):
        yield doubt
    for call in calls:
        if method.name == "__init__":
            yield values.same(call, aspect)
        elif isinstance(call.func, ast.Attribute):
            yield values.same(call.func.value, aspect)


def member(code: Code, node: ast.expr, owner: ast.expr, name: str, aspect: Aspect) -> Grounds:
    """Objects are not told apart: whatever the program stores under this name, in any object, has to be the same."""
    is_set = code.kept(("is set", name), lambda: any(map(is_set_on_self, code.attributes(name))))
    if name in purity.OWN_ATTRIBUTES or (heuristics.may_be_rank(name) and not is_set):
        yield code.differs(node)
    yield _stores(name, aspect)
    yield defaults(name)
    yield _set_by_name(name, last_name(owner))
    if name in ("__dict__", "data", "T"):
        yield values.same(owner, Aspect.OBJECT if name == "__dict__" else aspect.of_container)
    elif is_set or name not in purity.SHARED_ATTRIBUTES:
        yield values.same(owner, Aspect.HOLDER if is_set or _is_method(code, name) else Aspect.OWNER)
        if not is_set and not code.members(name) and last_name(owner) == "self" and name not in _OF_LIBRARY:
            yield code.differs(node)


def _is_method(code: Code, name: str) -> bool:
    return bool(code.members(name)) and all(isinstance(each, FUNCTIONS) for each in code.members(name))


def is_set_on_self(node: ast.Attribute) -> bool:
    return isinstance(node.ctx, ast.Store) and isinstance(node.value, ast.Name) and node.value.id == "self"


@claim
def _stores(code: Code, name: str, aspect: Aspect) -> Grounds:
    found = code.attributes(name)
    stores = [each for each in found if not isinstance(each.ctx, ast.Load)]
    for each in stores:
        yield bound(each, aspect)
        is_in_initialiser = getattr(code.frame(each), "name", "") in ("__init__", "__post_init__")
        yield control.reached(each) if is_in_initialiser and is_set_on_self(each) else control.runs_everywhere(each)
    for binding in code.members(name):
        if not isinstance(binding, FUNCTIONS):
            yield bound(binding, aspect)
        elif binding.decorator_list:
            yield values.returns(binding, aspect)
    if aspect is not Aspect.SCALAR and not (stores and all(code.holds(changes.gives_scalar(each)) for each in stores)):
        # What the program has not stored itself is a library's, or an option.
        lenient = aspect if stores or aspect.of_container is Aspect.OBJECT else Aspect.OBJECT
        yield from (changes.unchanged(each, lenient) for each in found if isinstance(each.ctx, ast.Load))


@claim
def _set_by_name(code: Code, name: str, owner: str) -> Grounds:
    for call in code.calls_named("setattr"):
        if len(call.args) != 3:
            continue
        target, key, value = call.args
        is_passed = isinstance(target, ast.Name) and any(type(one) is ast.arg for one in code.variable(target).bindings)
        if key.value == name if isinstance(key, ast.Constant) else is_passed or last_name(target) == owner:
            yield from (values.same(key, Aspect.VALUE), values.same(value, Aspect.VALUE), control.runs_everywhere(call))


@claim
def defaults(code: Code, option: str | None) -> Grounds:
    """Of one option of the command line, or of all."""
    for call in code.calls_named("add_argument"):
        spelled = [*call.args, *(each.value for each in call.keywords if each.arg == "dest")]
        names = {str(each.value).lstrip("-").replace("-", "_") for each in spelled if isinstance(each, ast.Constant)}
        is_launchers = bool(names & heuristics.FROM_LAUNCHER)
        if (option is None and not is_launchers) or option in names or not names:
            for each in call.keywords:
                if each.arg in ("default", "const", None):
                    yield values.same(each.value, Aspect.VALUE)
                elif each.arg == "type" and option and not code.qualified(each.value):
                    yield from _converted(code, each.value)
    for call in code.calls_named("set_defaults"):
        wanted = (each for each in call.keywords if option is None or each.arg in (option, None))
        yield from (values.same(each.value, Aspect.VALUE) for each in wanted)


def _converted(code: Code, converter: ast.expr) -> Grounds:
    if "bool" not in last_name(converter).lower():
        yield code.differs(converter)
