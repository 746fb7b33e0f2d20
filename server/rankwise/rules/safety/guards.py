"""The claims behind a guard that lets only rank 0 run some statements, and behind a barrier."""

from __future__ import annotations

import ast

from rankwise.analysis.facts import Site
from rankwise.analysis.queries import RANKS, heuristics, is_wrapper, last_name, matching, mentions_of, objects
from rankwise.fixes.syntax import FUNCTIONS, called_name, conjuncts, walk
from rankwise.libraries import purity, types
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules.safety import control, process, readers, replicas, values
from rankwise.rules.safety.aspects import Aspect
from rankwise.rules.safety.callers import all_seen
from rankwise.rules.safety.claims import Doubt, Grounds, claim
from rankwise.rules.safety.code import Code, arguments_of, method_of

_WITHOUT_EFFECT = (Role.STATE_DICT, Role.UNWRAP, Role.PATH, Role.ENVIRONMENT, Role.EXISTS)
_SAVE_THEMSELVES = ("save_pretrained", "push_to_hub")
_PAIR_RANKS = ("send", "recv", "isend", "irecv", "send_object_list", "recv_object_list", "acquire", "flock", "lockf")
_CAST_IN_PLACE = ("cpu", "float", "half", "double")
_MAKE_STATE = ("state_dict", "get_extra_state", "_save_to_state_dict")
_STATE_HOOKS = ("register_state_dict_pre_hook", "register_state_dict_post_hook", "_register_state_dict_hook")


@claim
def only_rank_0_needs(code: Code, run: tuple[ast.stmt, ...], trackers: frozenset[str]) -> Grounds:
    """The statements do on every rank just what they do on rank 0. `trackers` are the expressions that hold one."""
    yield control.runs_everywhere(run[0])
    yield all_seen(code.frame(run[0]))
    yield _same_folder()
    files = {*trackers}
    for node in walk(run):
        if isinstance(node, ast.withitem) and node.optional_vars and called_name(node.context_expr) == "open":
            files.add(ast.unparse(node.optional_vars))
        elif isinstance(node, ast.Assign) and called_name(node.value) in ("open", "writer", "DictWriter"):
            files.add(ast.unparse(node.targets[0]))
    for statement in run:
        yield from _enclosed(code, statement, files)


@claim
def _same_folder(code: Code) -> Grounds:
    """A relative path means the same on all ranks."""
    for call in code.calls_named("chdir"):
        yield from (values.same(each, Aspect.SCALAR) for each in arguments_of(call))
        yield control.runs_everywhere(call)
    if code.names("hydra") or code.mentions("chroot") or code.mentions("fchdir"):
        yield Doubt("that all ranks have the same working folder")


def _enclosed(code: Code, statement: ast.stmt, files: set[str]) -> Grounds:
    match statement:
        case ast.Expr(value=value) | ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
            yield from _done(code, value, files)
        case ast.With():
            for item in statement.items:
                yield from _done(code, item.context_expr, files)
        case ast.If():
            tests = [each for each in conjuncts(statement.test) if not _asks_for(each, files)]
            yield from (ground for each in tests for ground in _test(code, each))
            if statement.orelse and len(tests) < len(conjuncts(statement.test)):
                yield Doubt(f"that other ranks may run {code.quoted(statement.orelse[0])}")
        case ast.For():
            yield from _value(statement.iter, Aspect.VALUE)
        case ast.Pass():
            pass
        case _:
            yield Doubt(f"that other ranks can do without {code.quoted(statement)}")
    for inner in (*getattr(statement, "body", ()), *getattr(statement, "orelse", ())):
        yield from _enclosed(code, inner, files)


def _asks_for(test: ast.expr, holders: set[str]) -> bool:
    return ast.unparse(test).removesuffix(" is not None") in holders


def _value(node: ast.expr, aspect: Aspect) -> Grounds:
    yield without_effect(node)
    yield values.same(node, aspect)


def _test(code: Code, test: ast.expr) -> Grounds:
    """Under the guard, it is rank 0 alone that looks at the disk."""
    if isinstance(test, ast.UnaryOp | ast.BoolOp):
        for each in test.values if isinstance(test, ast.BoolOp) else [test.operand]:
            yield from _test(code, each)
    elif isinstance(test, ast.Call) and readers.looks_at_disk(code, test):
        yield without_effect(test)
        yield from values.looked_at(code, test)
    else:
        yield from _value(test, Aspect.VALUE)


def _done(code: Code, node: ast.expr, files: set[str]) -> Grounds:
    """An expression that may be a write."""
    if not isinstance(node, ast.Call):
        yield from _value(node, Aspect.VALUE)
        return
    name, spec, method = code.qualified(node.func), values.entry_of(code, node), method_of(node)
    receiver = node.func.value if isinstance(node.func, ast.Attribute) and not code.meanings(node.func) else None
    given = [each for each in arguments_of(node) if not isinstance(each, ast.Name) or each.id not in files]
    for opened in (each for each in (*given, receiver) if each is not None and called_name(each) == "open"):
        yield from _done(code, opened, files)
    given = [each for each in given if called_name(each) != "open"]
    is_to_file = len(given) < len(arguments_of(node))
    if receiver is not None and (ast.unparse(receiver) in files or called_name(receiver) == "open"):
        receiver = None
    elif (name == "builtins.print" and not any(each.arg == "file" for each in node.keywords)) or (
        values.is_logged(code, node) and not any(each.arg == "in_order" for each in node.keywords)
    ):
        yield from map(without_effect, filter(None, (*given, receiver)))
        if not all(isinstance(each, ast.Constant) for each in given):
            yield from (without_effect(each) for special in purity.MAKE_TEXT for each in code.members(special))
        return
    elif spec is not None and spec.role is Role.OPEN:
        if readers.mode_of(node) not in ("w", "wb", "wt", "r", "rb", "rt"):
            yield Doubt("that what the other ranks add to the file is not needed")
    elif not (is_to_file and name in purity.WRITE_TO_FILE) and not (
        spec and (spec.writes or spec.role in (Role.TRACKER, Role.TRACK))
    ):
        yield from _value(node, Aspect.VALUE)
        return
    modes = (each.value for each in node.keywords if each.arg == "mode" and spec and spec.writes)
    if any(isinstance(each, ast.Constant) and str(each.value).startswith("a") for each in modes):
        yield Doubt("that what the other ranks add to the file is not needed")
    if method == "savefig" or (spec and spec.if_sharded and _may_be_sharded(code, node)):
        yield Doubt(f"that rank 0 has all that {code.quoted(node)} saves")
    paths = {
        argument.node
        for visit in code.library_calls.get(node, ())
        for parameter, argument in visit.named.items()
        if parameter in (*visit.spec.writes.split(), *visit.spec.reads.split()) or visit.spec.role is Role.OPEN
    }
    if receiver is not None:
        is_library = method in _SAVE_THEMSELVES or (spec is not None and spec.action == "upload")
        yield from _value(
            receiver, Aspect.SCALAR if receiver in paths else Aspect.OBJECT if is_library else Aspect.VALUE
        )
    for each in given:
        yield from _value(each, Aspect.SCALAR if each in paths else Aspect.VALUE)


def _may_be_sharded(code: Code, call: ast.Call) -> bool:
    return any(each.sharded for each in code.facts.strategies) or any(
        each.site.unit.shards for each in code.library_calls.get(call, ())
    )


@claim
def without_effect(code: Code, node: ast.AST) -> Grounds:
    """Nothing is lost if a rank leaves out this expression, or a call of this function."""
    for each in walk(node.body if isinstance(node, FUNCTIONS) else [node]):
        if isinstance(each, ast.Call):
            yield from _call_without_effect(code, each)
        elif isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Load):
            yield _read_without_effect(each.attr)
        elif isinstance(
            each, ast.NamedExpr | ast.Await | ast.Yield | ast.YieldFrom | ast.AugAssign | ast.With
        ) or _adds_key(code, each):
            yield Doubt(f"that other ranks can do without {code.quoted(each)}")
    if isinstance(node, FUNCTIONS) and (mentions_of(node).assigned or _is_wrapped(node)):
        yield Doubt(f"that other ranks can do without calling `{node.name}`")


def _adds_key(code: Code, node: ast.AST) -> bool:
    """Reading from a `defaultdict` does."""

    def holders() -> set[str]:
        statements = (code.syntax(each).statement(each) for each in code.calls_named("defaultdict"))
        return {last_name(target) for each in statements for target in getattr(each, "targets", ())}

    return isinstance(node, ast.Subscript) and last_name(node.value) in code.kept(_adds_key, holders)


def _is_wrapped(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    named = (each.func if isinstance(each, ast.Call) else each for each in function.decorator_list)
    return any(last_name(each) not in (*purity.PLAIN_DECORATORS, "property") for each in named)


@claim
def _read_without_effect(code: Code, attribute: str) -> Grounds:
    for each in code.members(attribute):
        if isinstance(each, FUNCTIONS) and any("property" in last_name(one) for one in each.decorator_list):
            yield without_effect(each)


def _call_without_effect(code: Code, call: ast.Call) -> Grounds:
    name, spec, callees = code.qualified(call.func), values.entry_of(code, call), code.callees(call)
    if callees is not None and not any(isinstance(each, ast.ClassDef) for each in callees):
        yield from map(without_effect, callees)
    elif spec is not None and spec.role is Role.STATE_DICT:
        yield from (without_effect(each) for name in _MAKE_STATE for each in code.members(name))
        if replicas.may_shard(code) or any(map(code.calls_named, _STATE_HOOKS)):
            yield Doubt(f"that {code.quoted(call)} is no collective")
    elif _casts_model(code, call) or not (
        values.is_pure(code, call)
        or readers.looks_at_disk(code, call)
        or name == "builtins.getattr"
        or (spec is not None and not spec.collective and (spec.role in _WITHOUT_EFFECT or spec.gives is not None))
    ):
        yield Doubt(f"that other ranks can do without {code.quoted(call)}")


def _casts_model(code: Code, call: ast.Call) -> bool:
    """`half()` copies a tensor, but changes a model."""
    if method_of(call) not in _CAST_IN_PLACE or not isinstance(call.func, ast.Attribute):
        return False
    found = [each for node in (call, call.func.value) for value in code.values.get(node, ()) for each in objects(value)]
    return (
        any(each.is_a(types.MODULE) or is_wrapper(each) for each in found)
        or heuristics.type_by_name(last_name(call.func.value)) == types.MODULE
        or last_name(code.parent(call)) in ("state_dict", *_SAVE_THEMSELVES)
    )


def all_arrive(site: Site) -> bool:
    """Whether the analysis saw nothing that keeps a rank from a site, on this way there."""
    parts = any(each.decision.parts_ranks for each in site.guards) or any(
        loop.uneven or loop.left_by for loop in site.loops
    )
    is_staggered = site.within(Trait.MAIN_FIRST | Trait.JOIN | Trait.LOCKED)
    return site.sure_ranks == RANKS and not parts and not site.pending and not is_staggered


@claim
def can_wait(code: Code, statement: ast.stmt) -> Grounds:
    """A barrier beside a statement cannot hang."""
    yield control.runs_everywhere(statement)
    yield all_seen(code.frame(statement))
    yield _never_wait_for_one()


@claim
def _never_wait_for_one(code: Code) -> Grounds:
    """Where one rank waits for another by other means, a barrier may come between the two."""
    facts = code.facts
    is_partial = any(
        each.kind == "plain" and each.is_certain and each.site.ranks not in (0, RANKS) for each in facts.collectives
    )
    is_paired = any(map(code.calls_named, _PAIR_RANKS)) or process.has_channels(code)
    if is_partial or facts.polls or matching(facts).staggered or is_paired:
        yield Doubt("that no rank waits here for one that has yet to act")
