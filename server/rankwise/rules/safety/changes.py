"""Claims that whatever changes an object in place does the same on all ranks, under any name that the object gets."""

from __future__ import annotations

import ast

from rankwise.fixes.scopes import Variable, variable
from rankwise.fixes.syntax import COMPREHENSIONS, FUNCTIONS, root_of
from rankwise.libraries import purity
from rankwise.libraries.vocabulary import Role
from rankwise.rules.safety import control, replicas, values, variables
from rankwise.rules.safety.aspects import Aspect
from rankwise.rules.safety.callers import callers_of, default_of, initialiser_of, passed
from rankwise.rules.safety.claims import Claim, Doubt, Grounds, claim
from rankwise.rules.safety.code import Code, arguments_of, method_of

_ONLY_READ = (ast.Expr, ast.Compare, ast.UnaryOp, ast.FormattedValue, ast.If, ast.While, ast.Assert, ast.Slice)
_PASSED_ON = (ast.BoolOp, ast.IfExp, ast.BinOp, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Starred, *COMPREHENSIONS)
_GIVE_COPIES = ("clone", "tolist", "to_dict", "mean", "sum", "max", "min", "split", "keys", "read", "readlines")
_GIVE_PARTS = ("parameters", "named_parameters", "buffers", "named_buffers", "modules", "named_modules", "state_dict")
_GROW_BY_ONE = ("append", "appendleft")
_NOT_A_SCALAR = Doubt("")


@claim
def holds_scalar(code: Code, found: Variable) -> Grounds:
    """A variable holds only numbers, strings and paths, which nothing can change in place."""
    yield from map(gives_scalar, found.bindings) if found.bindings else [_NOT_A_SCALAR]


@claim
def gives_scalar(code: Code, target: ast.AST) -> Grounds:
    parent = code.parent(target)
    if isinstance(parent, ast.Assign | ast.AnnAssign | ast.AugAssign) and parent.value is not None:
        yield _is_scalar(parent.value)
    elif isinstance(parent, ast.For | ast.comprehension):
        calls = (each for each in ast.walk(parent.iter) if isinstance(each, ast.Call))
        outer = next((each for each in calls if not code.qualified(each.func).endswith(".tqdm")), None)
        is_range = outer is not None and code.qualified(outer.func).endswith((".range", ".trange", "itertools.count"))
        items = parent.iter.elts if isinstance(parent.iter, ast.Tuple | ast.List) else None
        if not (is_range and isinstance(parent.iter, ast.Call)):
            yield from [_NOT_A_SCALAR] if items is None else map(_is_scalar, items)
    elif isinstance(parent, ast.Tuple):
        outer_node = code.parent(parent)
        position = [*parent.elts].index(target)  # type: ignore[arg-type]
        if isinstance(outer_node, ast.Assign) and len(getattr(outer_node.value, "elts", ())) == len(parent.elts):
            yield _is_scalar(outer_node.value.elts[position])  # type: ignore[attr-defined]
        elif position or not isinstance(outer_node, ast.For) or not variables.counts(code, outer_node.iter):
            yield _NOT_A_SCALAR
    elif isinstance(target, ast.arg) and isinstance(function := code.parent(parent), FUNCTIONS):
        callers = callers_of(code, function)
        given = [(passed(code, call, function) or {}).get(target) for call in callers.calls]
        for each in given if given and not (callers.doubt or callers.launches) else [None]:
            value = each or default_of(function, target)
            yield _is_scalar(value) if value else _NOT_A_SCALAR
    else:
        yield _NOT_A_SCALAR


@claim
def _is_scalar(code: Code, node: ast.expr) -> Grounds:
    match node:
        case ast.Constant() | ast.JoinedStr():
            pass
        case ast.BinOp(op=ast.Mod() | ast.FloorDiv() | ast.Div(), left=ast.Constant()):
            pass
        case ast.Name():
            yield holds_scalar(code.variable(node))
        case ast.BinOp():
            yield from (_is_scalar(node.left), _is_scalar(node.right))
        case ast.UnaryOp():
            yield _is_scalar(node.operand)
        case ast.IfExp():
            yield from (_is_scalar(node.body), _is_scalar(node.orelse))
        case ast.Call() if _gives_scalar(code, node):
            pass
        case ast.Attribute() if _is_scalar_option(code, node.attr):
            stores = (each for each in code.attributes(node.attr) if isinstance(each.ctx, ast.Store))
            yield from map(gives_scalar, stores)
        case _:
            yield _NOT_A_SCALAR


def _gives_scalar(code: Code, call: ast.Call) -> bool:
    name = code.qualified(call.func)
    return name in purity.GIVE_SCALARS or name in purity.OF_PATHS or method_of(call) in purity.METHODS_GIVING_SCALARS


def _is_scalar_option(code: Code, name: str) -> bool:
    def find() -> set[str]:
        plain = (each for each in code.calls_named("add_argument") if not any(_collects(one) for one in each.keywords))
        spelled = (argument.value for call in plain for argument in call.args if isinstance(argument, ast.Constant))
        return {str(each).lstrip("-").replace("-", "_") for each in spelled}

    return name in code.kept(_is_scalar_option, find)


def _collects(keyword: ast.keyword) -> bool:
    text = ast.unparse(keyword.value)
    return (
        keyword.arg in ("nargs", None)
        or (keyword.arg == "action" and "store" not in text)
        or (keyword.arg == "type" and text not in ("int", "float", "str", "Path"))
        or (keyword.arg == "default" and isinstance(keyword.value, ast.List | ast.Dict))
    )


@claim
def unchanged_between(code: Code, found: Variable, first: int, last: int, aspect: Aspect) -> Grounds:
    """By the uses of a variable in its own function, from one index to another."""
    if first < last:
        yield unchanged(variables.history_of(code, found).uses[first], aspect)
        yield unchanged_between(found, first + 1, last, aspect)


@claim
def unchanged_elsewhere(code: Code, found: Variable, aspect: Aspect) -> Grounds:
    for each in variables.history_of(code, found).elsewhere:
        if isinstance(each, ast.Name | ast.Attribute) and isinstance(each.ctx, ast.Load):
            yield unchanged(each, aspect)


@claim
def unchanged_under(code: Code, target: ast.AST, aspect: Aspect) -> Grounds:
    """By the name, the attribute or the container that an object is put in."""
    if isinstance(target, ast.Name | ast.arg):
        found = variable(code.syntax(target), target.id if isinstance(target, ast.Name) else target.arg, target)
        yield unchanged_between(found, 0, len(variables.history_of(code, found).uses), aspect)
        yield unchanged_elsewhere(found, aspect)
    elif isinstance(target, ast.Attribute):
        yield unchanged_as(target.attr, aspect)
    elif isinstance(target, ast.Subscript | ast.Starred):
        yield unchanged_under(target.value, aspect)
    elif isinstance(target, ast.Tuple | ast.List):
        yield from (unchanged_under(each, aspect) for each in target.elts)
    else:
        yield _may_change(code, target)


@claim
def unchanged_under_any_name(code: Code, name: ast.Name) -> Grounds:
    """A library's object, by this name and by those that it had in the callers."""
    yield unchanged_under(name, Aspect.OBJECT)
    for parameter in code.variable(name).bindings:
        if isinstance(parameter, ast.arg) and isinstance(function := code.parent(code.parent(parameter)), FUNCTIONS):
            given = ((passed(code, call, function) or {}).get(parameter) for call in callers_of(code, function).calls)
            for each in filter(None, given):
                yield replicas.kept_equal(each)


@claim
def unchanged_as(code: Code, attribute: str, aspect: Aspect) -> Grounds:
    yield from (unchanged(each, aspect) for each in code.attributes(attribute) if isinstance(each.ctx, ast.Load))


def _may_change(code: Code, node: ast.AST) -> Doubt:
    return Doubt(f"that {code.quoted(node)} does the same on all ranks")


def _on_all_ranks(code: Code, node: ast.expr, use: ast.expr) -> Claim:
    """A change of what a function made itself needs only the ranks that run the function."""
    root = root_of(use)
    found = code.variable(root) if isinstance(root, ast.Name) else None
    made = [getattr(code.parent(each), "value", None) for each in found.bindings] if found else [None]
    is_own = found and found.scope is code.frame(node) and all(isinstance(one, _PASSED_ON[3:]) for one in made)
    return control.reached(node) if is_own else control.runs_everywhere(node)


@claim
def unchanged(code: Code, use: ast.expr, aspect: Aspect) -> Grounds:
    """By what is done with an expression that gives the object, a part of it, or something that holds it."""
    parent = code.parent(use)
    is_lenient = aspect.of_container is Aspect.OBJECT
    match parent:
        case ast.Attribute() if isinstance(call := code.parent(parent), ast.Call) and call.func is parent:
            yield from _method(code, call, use, aspect)
        case ast.Attribute() if aspect in (Aspect.OWNER, Aspect.HOLDER) and parent.attr != "__dict__":
            pass
        case ast.Attribute(attr="requires_grad"):
            pass
        case ast.Subscript() if use is parent.slice:
            pass
        case ast.Attribute(ctx=ast.Load()) | ast.Subscript(ctx=ast.Load()):
            if aspect is not Aspect.LENGTH:
                yield unchanged(parent, aspect)
        case ast.Attribute() | ast.Subscript():
            yield variables.bound(parent, aspect.of_container)
            yield from [values.same(parent.slice, Aspect.VALUE)] if isinstance(parent, ast.Subscript) else []
            yield _on_all_ranks(code, parent, use)
        case ast.AugAssign() if use is parent.target:
            yield from (values.same(parent.value, Aspect.VALUE), _on_all_ranks(code, use, use))
        case ast.AugAssign():
            pass
        case ast.Call() if use is parent.func:
            if not is_lenient:
                yield _may_change(code, parent)
        case ast.Call():
            yield from _argument(code, parent, use, aspect)
        case ast.keyword() if isinstance(call := code.parent(parent), ast.Call):
            yield from _argument(code, call, use, aspect)
        case ast.Assign():
            yield from (unchanged_under(each, aspect) for each in parent.targets)
        case ast.AnnAssign() | ast.NamedExpr():
            yield unchanged_under(parent.target, aspect)
        case ast.For() | ast.comprehension():
            if use is parent.iter and aspect is not Aspect.LENGTH and not _holds_scalars(code, use):
                yield unchanged_under(parent.target, aspect)
        case ast.Return():
            callers = callers_of(code, code.frame(parent))
            yield from [callers.doubt] if callers.doubt and not is_lenient else []
            yield from (unchanged(each, aspect) for each in callers.calls)
        case ast.IfExp() if use is parent.test:
            pass
        case _ if isinstance(parent, _PASSED_ON):
            yield unchanged(parent, aspect)
        case _ if not isinstance(parent, _ONLY_READ) and not is_lenient:
            yield _may_change(code, parent)


def _holds_scalars(code: Code, iterable: ast.expr) -> bool:
    """Whether a variable is only ever bound to a display of constants, and so its items cannot be changed."""
    bindings = code.variable(iterable).bindings if isinstance(iterable, ast.Name) else []
    made = [getattr(getattr(code.parent(each), "value", None), "elts", None) for each in bindings]
    return bool(made) and all(items and all(type(each) is ast.Constant for each in items) for items in made)


def _method(code: Code, call: ast.Call, use: ast.expr, aspect: Aspect) -> Grounds:
    name, spec = method_of(call), values.entry_of(code, call)
    if values.is_pure(code, call) or name in _GIVE_PARTS:
        if not _gives_scalar(code, call) and name not in _GIVE_COPIES and aspect is not Aspect.LENGTH:
            yield unchanged(call, aspect)
    elif spec is not None and (spec.writes or spec.reads or spec.role in (Role.EXISTS, Role.OPEN)):
        pass
    elif code.callees(call) is not None and aspect in (Aspect.OWNER, Aspect.HOLDER):
        pass  # What the project's own methods store is checked attribute by attribute.
    elif purity.CHANGING_METHODS.fullmatch(name) and not code.callees(call) and not name.endswith(_DRAWS):
        if aspect is not Aspect.LENGTH or name not in _GROW_BY_ONE:
            yield from (values.same(each, aspect.of_container) for each in arguments_of(call))
        yield _on_all_ranks(code, call, use)
    elif aspect.of_container is not Aspect.OBJECT or name.endswith(_DRAWS):
        yield _may_change(code, call)


_DRAWS = ("normal_", "uniform_", "random_", "bernoulli_", "exponential_")


def _argument(code: Code, call: ast.Call, use: ast.expr, aspect: Aspect) -> Grounds:
    name, spec = code.qualified(call.func), values.entry_of(code, call)
    is_lenient = aspect.of_container is Aspect.OBJECT
    if (callees := code.callees(call)) is not None:
        for callee in callees:
            function = initialiser_of(callee) if isinstance(callee, ast.ClassDef) else callee
            given = passed(code, call, function) if function else None
            if given is not None:
                yield from (unchanged_under(each, aspect) for each, value in given.items() if value is use)
            elif not is_lenient:
                yield _may_change(code, call)
    elif name == "builtins.setattr":
        if aspect not in (Aspect.OWNER, Aspect.HOLDER):
            yield from (values.same(each, Aspect.VALUE) for each in call.args[1:])
            yield control.runs_everywhere(call)
    elif values.is_pure(code, call) or purity.PROGRESS_BARS.fullmatch(name) or name == "builtins.getattr":
        if not _gives_scalar(code, call) and name != "copy.deepcopy":
            yield unchanged(call, aspect)
    elif spec is not None and spec.role is Role.UNWRAP:
        yield unchanged(call, aspect)
    elif replicas.only_shares(code, call):
        pass
    elif purity.CHANGE_ARGUMENTS.match(name) and not (is_lenient and not name.startswith(_AT_RANDOM)):
        yield _may_change(code, call)
    elif is_lenient:
        pass
    elif method_of(call) in ("append", "extend", "add", "insert", "update", "setdefault") and not name:
        yield unchanged_under(call.func.value, aspect)  # type: ignore[attr-defined]
    elif any(each.arg == "out" for each in call.keywords) or not (
        spec or values.is_tabled(name) or method_of(call) in (*purity.LOGGING_METHODS, "write", "writerow", "writerows")
    ):
        yield _may_change(code, call)


_AT_RANDOM = ("random.", "numpy.random.", "torch.nn.init.", "omegaconf.", "torch.distributed.recv")
