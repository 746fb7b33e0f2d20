"""Claims that an expression has the same value on all ranks."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from rankwise.analysis.queries import heuristics, last_name, mentions_of, taint_of
from rankwise.fixes.scopes import Variable
from rankwise.fixes.syntax import COMPREHENSIONS, called_name
from rankwise.libraries import index, purity, standard
from rankwise.libraries.vocabulary import Call, Meaning, Role
from rankwise.rules.safety import changes, control, process, readers, replicas, variables
from rankwise.rules.safety.aspects import Aspect
from rankwise.rules.safety.callers import initialiser_of
from rankwise.rules.safety.claims import Doubt, Grounds, claim
from rankwise.rules.safety.code import Code, Definition, arguments_of, method_of

_SHARED = (Meaning.WORLD_SIZE, Meaning.IS_DISTRIBUTED, Meaning.IS_STARTED, Meaning.TRUE)
_PARSES = re.compile(r"parse_(known_)?args|parse_args_into_dataclasses|parse_(json|yaml)_file")
_MAKES_SETTINGS = re.compile(
    r"(transformers|trl|peft|accelerate|diffusers)\.(\w+\.)*\w*(Arguments|Config\w*|Tokenizer\w*)"
)
_ROOT = ("'/'", "os.sep", "os.path.sep")
_OWNERS = (Aspect.OWNER, Aspect.HOLDER)


@claim
def same(code: Code, node: ast.expr, aspect: Aspect) -> Grounds:
    if aspect is Aspect.LENGTH and replicas.is_even_loader(code, node):
        return
    if aspect is not Aspect.LENGTH and replicas.is_replica(code, node):
        yield replicas.kept_equal(node)
        yield from [replicas.same_settings(node)] if aspect in _OWNERS else []
        return
    if aspect not in (Aspect.LENGTH, *_OWNERS) and any(taint_of(each).may_differ for each in code.values.get(node, ())):
        yield code.differs(node)
    match node:
        case ast.Constant(value=str(text)) if purity.NODE_LOCAL_PATH.match(text):
            yield Doubt(f"that all nodes share {code.quoted(node)}")
        case ast.Constant():
            pass
        case ast.Name() | ast.Attribute():
            yield from _named(code, node, aspect)
        case ast.Call():
            yield from _result(code, node, aspect)
        case ast.Subscript() if code.qualified(node.value) == "os.environ":
            yield from _variable(code, node, node.slice)
        case ast.Subscript():
            yield same(node.value, aspect.of_container)
            yield same(node.slice, Aspect.VALUE)
        case ast.Compare() if _asks_for_launcher(code, node):
            pass
        case ast.IfExp():
            yield from (same(node.test, Aspect.VALUE), same(node.body, aspect), same(node.orelse, aspect))
        case ast.BinOp() if any(called_name(each) in ("keys", "items") for each in _parts(node)):
            yield code.differs(node)  # It makes a set.
        case ast.BoolOp() | ast.BinOp() if aspect is Aspect.SCALAR and not isinstance(node.op, ast.Mod):
            yield from (same(each, aspect) for each in _parts(node))
        case ast.List() | ast.Tuple() if aspect is Aspect.LENGTH:
            yield from (same(each.value, aspect) for each in node.elts if isinstance(each, ast.Starred))
        case ast.Lambda() | ast.Await() | ast.Yield() | ast.YieldFrom() | ast.SetComp():
            yield code.differs(node)
        case ast.Set() if not isinstance(code.parent(node), ast.Compare):
            yield code.differs(node)  # Each process has its own order of strings.
        case ast.GeneratorExp() if not isinstance(code.parent(node), ast.Call):
            yield code.differs(node)  # Reading it uses it up.
        case ast.NamedExpr():
            yield from (same(node.value, aspect), changes.unchanged_under(node.target, aspect.of_container))
        case _ if isinstance(node, COMPREHENSIONS):
            made = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
            yield control.reached(made[0])
            yield from (same(each, Aspect.VALUE) for each in made)
        case _:
            yield from (same(each, aspect.of_container) for each in _parts(node))


def _parts(node: ast.AST) -> Iterator[ast.expr]:
    return (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))


def _named(code: Code, node: ast.Name | ast.Attribute, aspect: Aspect) -> Grounds:
    name = last_name(node)
    if aspect is Aspect.SCALAR and purity.NODE_LOCAL_NAME.search(name):
        yield Doubt(f"that all nodes share {code.quoted(node)}")
    meanings = code.meanings(node)
    if isinstance(node, ast.Attribute) and meanings is None:
        yield from variables.member(code, node, node.value, node.attr, aspect)
    for each in meanings or ():
        if isinstance(each, Variable):
            yield from variables.read(code, node, each, aspect)
        elif each == "sys.argv":
            yield from [code.differs(node)] if process.is_started_by_hand(code) else []
            yield process.same_command_line()
        elif not isinstance(each, str) or not _is_constant(each):
            yield code.differs(node)


def _is_constant(qualified: str) -> bool:
    """Whether a library's name is a constant or a type, or a function that whoever is given it can call freely."""
    name = qualified.rpartition(".")[2]
    is_pure_value = qualified in purity.PURE or name[:1].isupper() or qualified.startswith(purity.HAVE_CONSTANTS)
    return is_tabled(qualified) and is_pure_value and (qualified in purity.PURE or index.function(qualified) is None)


def is_tabled(qualified: str) -> bool:
    return qualified.partition(".")[0] in index.PACKAGES


def _variable(code: Code, node: ast.expr, key: ast.expr | None) -> Grounds:
    """A launcher or a job's script may give each rank its own environment."""
    if not isinstance(key, ast.Constant) or key.value not in purity.SHARED_VARIABLES:
        yield code.differs(node)
    else:
        yield process.same_variable(str(key.value))


def _asks_for_launcher(code: Code, test: ast.Compare) -> bool:
    """As `"RANK" in os.environ` and `local_rank != -1` do, which come out the same on all ranks."""
    left, right = test.left, test.comparators[0]
    if len(test.ops) > 1:
        return False
    if code.qualified(right) == "os.environ":
        return isinstance(left, ast.Constant) and left.value in standard.VARIABLES
    asked = [each.value for each in ast.walk(left) if isinstance(each, ast.Constant) and isinstance(each.value, str)]
    is_read = called_name(left) in ("int", "get", "getenv") and not any(
        type(one) is ast.BinOp for one in ast.walk(left)
    )
    is_rank = (is_read and len(asked) == 1 and asked[0] in standard.VARIABLES) or last_name(left) == "local_rank"
    return is_rank and (type(test.ops[0]), ast.unparse(right)) in {
        *((kind, "-1") for kind in (ast.Eq, ast.NotEq, ast.Gt)),
        *((kind, "None") for kind in (ast.Is, ast.IsNot) if is_read),
        *((kind, "0") for kind in (ast.GtE, ast.Lt)),
    }


def entry_of(code: Code, call: ast.Call) -> Call | None:
    """What the tables say of a call."""
    seen = {each.spec for each in code.library_calls.get(call, ())}
    found = index.function(code.qualified(call.func))
    return found[1] if found else seen.pop() if len(seen) == 1 and call not in code.invocations else None


def calls_back(code: Code, call: ast.Call) -> bool:
    """Whether it is given a function that may do anything, as in `max(paths, key=os.path.getmtime)`."""
    keys = (each.value for each in call.keywords if each.arg == "key")
    return code.qualified(call.func).startswith("builtins.") and any(
        not isinstance(each, ast.Lambda) and code.qualified(each) not in purity.PURE and last_name(each) != "get"
        for each in keys
    )


def is_pure(code: Code, call: ast.Call) -> bool:
    """Whether it changes nothing, and its result follows from its arguments."""
    name = code.qualified(call.func)
    if any(each.arg == "out" for each in call.keywords) or calls_back(code, call):
        return False
    if name:
        return name in purity.PURE or (name in ("yaml.dump", "yaml.safe_dump") and len(call.args) == 1)
    method = method_of(call)
    is_queue = method == "get" and not call.args
    return method in purity.PURE_METHODS and not is_queue and not code.members(method)


def is_logged(code: Code, call: ast.Call) -> bool:
    """Whether it gives a library's logger a message. A logger of the project's own may do anything."""
    return method_of(call) in purity.LOGGING_METHODS and not code.members(method_of(call))


def _result(code: Code, call: ast.Call, aspect: Aspect) -> Grounds:
    name, spec, given = code.qualified(call.func), entry_of(code, call), arguments_of(call)
    receiver = call.func.value if isinstance(call.func, ast.Attribute) and not code.meanings(call.func) else None
    if (callees := code.callees(call)) is not None:
        yield from same_callee(code, call)
        for callee in callees:
            yield from (
                _made(code, call, callee, aspect) if isinstance(callee, ast.ClassDef) else [returns(callee, aspect)]
            )
    elif spec and spec.role is Role.ENVIRONMENT:
        yield from _variable(code, call, given[0] if given else None)
    elif spec and (spec.gives in _SHARED or "return" in spec.syncs.split()):
        if not replicas.is_of_all_ranks(code, call):
            yield code.differs(call)
    elif spec and spec.role in (Role.STATE_DICT, Role.PARAMETERS) and receiver is not None:
        yield same(receiver, Aspect.OBJECT) if replicas.is_replica(code, receiver) else code.differs(call)
    elif _PARSES.fullmatch(called_name(call) or ""):
        yield from (same(each, Aspect.VALUE) for each in given)
        yield process.same_command_line()
        if aspect not in _OWNERS:
            yield variables.defaults(None)
    elif name == "builtins.len" and given:
        yield same(given[0], Aspect.OBJECT if last_name(given[0]).endswith("tokenizer") else Aspect.LENGTH)
    elif name == "builtins.getattr" and len(given) > 1 and isinstance(given[1], ast.Constant):
        yield from variables.member(code, call, given[0], str(given[1].value), aspect)
        yield from (same(each, aspect) for each in given[2:])
    elif purity.PROGRESS_BARS.fullmatch(name) and call.args:
        yield from (same(each, Aspect.SCALAR if name.endswith("trange") else aspect) for each in call.args)
    elif name in purity.ITERATORS and _is_kept(code, call):
        yield code.differs(call)  # Reading it uses it up.
    elif name in purity.ITERATORS and aspect is Aspect.LENGTH:
        yield from (same(each, aspect) for each in call.args)
    elif is_pure(code, call):
        of_scalars = name in purity.OF_PATHS
        if of_scalars and given and ast.unparse(given[0]) in _ROOT:
            yield Doubt(f"that all nodes share {code.quoted(call)}")
        if called_name(call) in ("expanduser", "home"):
            yield process.same_variable("HOME")
        inner = Aspect.OBJECT if name in ("builtins.vars", "dataclasses.asdict") else aspect.of_container
        yield from (same(each, Aspect.SCALAR if of_scalars else inner) for each in given)
        if receiver is not None:
            yield same(receiver, Aspect.OBJECT if method_of(call).startswith(("to_", "get_")) else inner)
    elif _is_loaded(code, call, name, aspect):
        yield from (same(each.value, Aspect.OBJECT) for each in call.keywords if each.arg not in _PLACEMENT)
        yield from (same(each, Aspect.OBJECT) for each in call.args)
    elif readers.looks_at_disk(code, call):
        yield from looked_at(code, call)
        yield readers.undisturbed(call)
    else:
        yield code.differs(call)


def _is_kept(code: Code, call: ast.Call) -> bool:
    """Whether its result gets a name."""
    parent = code.parent(call)
    parent = code.parent(parent) if isinstance(parent, ast.keyword) else parent
    return (
        code.callees(parent) is not None
        if isinstance(parent, ast.Call)
        else isinstance(parent, ast.Assign | ast.Return)
    )


_PLACEMENT = ("device_map", "device", "map_location", "torch_dtype", "dtype", "token", "local_rank", "cache_dir")


def same_callee(code: Code, call: ast.Call) -> Grounds:
    """All ranks call the same one of the project's functions."""
    if isinstance(call.func, ast.Attribute) and not code.meanings(call.func):
        yield same(call.func.value, Aspect.HOLDER)
    else:
        yield same(call.func, Aspect.SCALAR)


def looked_at(code: Code, call: ast.Call) -> Grounds:
    """All ranks look at the same path."""
    receiver = [call.func.value] if isinstance(call.func, ast.Attribute) and not code.meanings(call.func) else []
    given = [*receiver, *call.args[:1], *(each.value for each in call.keywords if each.arg not in _PLACEMENT)]
    yield from (same(each, Aspect.SCALAR) for each in given)


def _is_loaded(code: Code, call: ast.Call, name: str, aspect: Aspect) -> bool:
    """Whether it makes a library's object that follows from the arguments, and that no training changes."""
    if heuristics.may_be_rank(called_name(call) or "") or replicas.may_be_trained_apart(code, call):
        return False
    is_state = name == "accelerate.Accelerator" and aspect in _OWNERS
    return is_state or (bool(name) and method_of(call) == "from_pretrained") or bool(_MAKES_SETTINGS.fullmatch(name))


def _made(code: Code, call: ast.Call, cls: ast.ClassDef, aspect: Aspect) -> Grounds:
    """An instance of one of the project's classes. Each of its attributes is checked where it is read."""
    has_code = initialiser_of(cls) is not None or any(getattr(each, "name", "") == "__post_init__" for each in cls.body)
    if aspect is Aspect.HOLDER and initialiser_of(cls):
        return
    methods = {each.name for each in cls.body if isinstance(each, ast.FunctionDef)} - {"__init__", "__post_init__"}
    is_special = any(each.startswith("__") for each in methods) and aspect is not Aspect.HOLDER
    if cls.bases or is_special or (has_code and aspect not in _OWNERS):
        yield code.differs(call)
    yield from (same(each, aspect.of_container) for each in arguments_of(call))
    for each in () if aspect in _OWNERS else cls.body:
        if isinstance(each, ast.Assign | ast.AnnAssign) and each.value is not None:
            yield same(each.value, Aspect.VALUE)
        elif isinstance(each, ast.FunctionDef) and mentions_of(each).assigned:
            yield code.differs(call)


def returned_by(code: Code, function: Definition) -> list[ast.Return]:
    found = (each for each in ast.walk(function) if isinstance(each, ast.Return))
    return code.kept((returned_by, function), lambda: [each for each in found if code.frame(each) is function])


@claim
def returns(code: Code, function: Definition, aspect: Aspect, position: int | None = None) -> Grounds:
    """What a function returns is the same on all ranks, or the item at a position of it."""
    decorators = {last_name(each.func if isinstance(each, ast.Call) else each) for each in function.decorator_list}
    if mentions_of(function).yields or decorators - purity.PLAIN_DECORATORS - {"property"}:
        yield Doubt(f"that `{function.name}` gives the same on all ranks")
    for each in returned_by(code, function):
        yield control.reached(each)
        if each.value is not None:
            yield same(each.value, aspect) if position is None else same_item(each.value, position, aspect)


@claim
def same_item(code: Code, node: ast.expr, position: int, aspect: Aspect) -> Grounds:
    """Of a value that is unpacked."""
    callees = code.callees(node) if isinstance(node, ast.Call) else None
    items = node.elts if isinstance(node, ast.Tuple | ast.List) else []
    if position < len(items) and not any(isinstance(each, ast.Starred) for each in items):
        yield same(items[position], aspect)
    elif callees and not any(isinstance(each, ast.ClassDef) for each in callees):
        yield from (returns(each, aspect, position) for each in callees if not isinstance(each, ast.ClassDef))
    elif isinstance(node, ast.Call) and _PARSES.fullmatch(called_name(node) or ""):
        yield same(node, aspect)
    else:
        yield same(node, aspect.of_container)
