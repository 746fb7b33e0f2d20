"""Claims about the disk: that no rank reads what another may be writing."""

from __future__ import annotations

import ast
from bisect import bisect_left, bisect_right

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import MAIN, RANKS, heuristics, last_name, mentions_of
from rankwise.fixes.scopes import loop_of
from rankwise.fixes.syntax import DEFINITIONS, FUNCTIONS, LOOPS, called_name
from rankwise.libraries import purity
from rankwise.libraries.vocabulary import Call, Role
from rankwise.rules.safety import control, replicas, values
from rankwise.rules.safety.callers import callers_of, initialiser_of
from rankwise.rules.safety.claims import Doubt, Grounds, claim
from rankwise.rules.safety.code import Code, arguments_of, method_of

_NEED_THE_FILE = (*purity.REMOVE_FILES, "symlink")
_TAKE_ITEMS = ("list", "tuple", "dict", "next", "sum", "sorted", "min", "max", "any", "all", "extend")
_OFF_THE_DISK = (Role.STOP, Role.UNWRAP, Role.GATHER, Role.BACKWARD, Role.STEP, Role.CLIP, Role.REGION, Role.MOVE)


def mode_of(call: ast.Call) -> str | None:
    """Of a call of `open`. None if it is not a constant."""
    is_method = isinstance(call.func, ast.Attribute) and ast.unparse(call.func.value) not in ("io", "gzip", "codecs")
    given = [
        *call.args[not is_method : 1 + (not is_method)],
        *(one.value for one in call.keywords if one.arg == "mode"),
    ]
    return "r" if not given else str(given[0].value) if isinstance(given[0], ast.Constant) else None


def looks_at_disk(code: Code, call: ast.Call) -> bool:
    """Whether a call only reads a file or a folder."""
    name, spec = code.qualified(call.func), values.entry_of(code, call)
    if called_name(call) == "open" and (not name or (spec and spec.role is Role.OPEN)):
        return mode_of(call) in ("r", "rb", "rt")
    is_reader = spec is not None and bool(spec.reads) and not spec.writes and not spec.makes
    return is_reader or name in purity.LOOK_AT_DISK or (not name and method_of(call) in purity.METHODS_LOOKING_AT_DISK)


def _orders(facts: Facts) -> tuple[list[int], list[int]]:
    """When something is written, and when all ranks meet."""
    writes = [each.site.order for each in facts.files if each.action != "read" and not each.is_tolerant]
    meetings = [each.site.order for each in facts.collectives if each.is_certain and each.site.sure_ranks == RANKS]
    prepared = [each.made.site.order for each in facts.wrappers if each.made and each.made.spec.role is Role.PREPARE]
    return sorted(writes), sorted([*meetings, *prepared])


@claim
def undisturbed(code: Code, look: ast.Call) -> Grounds:
    """All ranks see the same, since they meet between this look at the disk and any write."""
    writes, meetings = code.kept(_orders, lambda: _orders(code.facts))
    visits = [each.site for each in code.library_calls.get(look, ())]
    doubt = Doubt(f"that all ranks see the same with {code.quoted(look)}")
    if not visits:
        yield doubt
    for site in visits:
        index = bisect_left(writes, site.order)
        nearest = [sorted((site.order, each)) for each in writes[max(index - 1, 0) : index + 1]]
        is_apart = all(bisect_right(meetings, first) < bisect_left(meetings, second) for first, second in nearest)
        if (site.loops or not is_apart) and not _is_input(code, look):
            yield doubt


def _is_input(code: Code, look: ast.Call) -> bool:
    """Whether it loads settings, which a job is given and does not write."""
    statement = code.syntax(look).statement(look)
    loads = (code.qualified(each.func) for each in ast.walk(statement) if isinstance(each, ast.Call))
    return called_name(look) != "exists" and any(each.startswith(("yaml.", "omegaconf.")) for each in loads)


@claim
def unread_after(code: Code, statement: ast.stmt, is_folder: bool) -> Grounds:
    """From the end of a statement to the next barrier, no other rank may use the file or the folder that it wrote."""
    syntax = code.syntax(statement)
    block, index = syntax.place(statement)
    if index + 1 < len(block):
        following = block[index + 1]
        if not _is_barrier(code, following):
            yield _reads_nothing(following, is_folder)
            yield unread_after(following, is_folder)
            is_jump = isinstance(following, ast.Return | ast.Break | ast.Continue)
            for jump in [following] if is_jump else control.jumps_out_of(code, following):
                left = code.frame(jump) if isinstance(jump, ast.Return) else loop_of(syntax, jump)
                yield _unread_beyond(left or syntax.tree, is_folder)
        return
    yield _unread_beyond(syntax.parents[statement], is_folder)


@claim
def _unread_beyond(code: Code, parent: ast.AST, is_folder: bool) -> Grounds:
    """The same, from the end of a block that belongs to this node."""
    syntax = code.syntax(parent)
    if isinstance(parent, LOOPS):
        yield _reads_nothing(parent, is_folder)
    if isinstance(parent, FUNCTIONS):
        for call in callers_of(code, parent).calls:
            caller = code.syntax(call).statement(call)
            yield from [] if getattr(caller, "value", None) is call else [_reads_nothing(caller, is_folder)]
            yield unread_after(caller, is_folder)
    elif not isinstance(parent, ast.Module):
        owner = syntax.statement(parent)
        for later in (*getattr(owner, "finalbody", ()), *(owner.orelse if isinstance(owner, ast.Try) else ())):
            yield _reads_nothing(later, is_folder)
        yield unread_after(owner, is_folder)
    elif syntax.source is not code.facts.entry:
        yield Doubt("that no other rank uses the file once the module is imported")
    elif code.imports_of("atexit") or any(code.qualified(each) == "atexit.register" for each in code.names("register")):
        yield Doubt("that no other rank uses the file as it exits")


def _is_barrier(code: Code, statement: ast.stmt) -> bool:
    """Under NCCL, a rank does not wait for any other collective until it needs the result."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call) or called_name(call) not in ("barrier", "monitored_barrier", "wait_for_everyone"):
        return False
    return values.entry_of(code, call) is not None and replicas.is_of_all_ranks(code, call)


@claim
def _reads_nothing(code: Code, node: ast.AST, is_folder: bool) -> Grounds:
    """On ranks other than 0."""
    main_only = code.kept(_main_only, lambda: _main_only(code.facts))
    waiting = [node]
    for each in waiting:
        if isinstance(each, ast.If) and each.test in main_only:
            waiting += [each.test, *each.orelse]
        elif each is node or not isinstance(each, DEFINITIONS):
            waiting += ast.iter_child_nodes(each)
        if isinstance(each, ast.Call | ast.JoinedStr):
            yield _texts_read_nothing(is_folder)
        if isinstance(each, ast.Call):
            yield from _call_reads_nothing(code, each, is_folder)
            if called_name(each) in _TAKE_ITEMS or each in _passes(code):
                yield _nothing_loads_later()
        elif isinstance(each, ast.For | ast.comprehension | ast.Subscript | ast.With) or _takes_items(each):
            yield _unseen_calls_read_nothing(is_folder)
        elif isinstance(each, ast.Attribute):
            members = (one for one in code.members(each.attr) if getattr(one, "decorator_list", None))
            yield from (_reads_nothing(one, is_folder) for one in members)
        elif isinstance(each, ast.alias) and not values.is_tabled(
            getattr(code.parent(each), "module", each.name) or ""
        ):
            yield Doubt("that no other rank imports the file before it is there")


def _takes_items(node: ast.AST) -> bool:
    """As `a, b = items`, `*items` and `a in items` do."""
    if isinstance(node, ast.Compare):
        return any(isinstance(each, ast.In | ast.NotIn) for each in node.ops)
    return isinstance(node, ast.Starred) or (isinstance(node, ast.Tuple | ast.List) and type(node.ctx) is ast.Store)


@claim
def _texts_read_nothing(code: Code, is_folder: bool) -> Grounds:
    yield from (_reads_nothing(each, is_folder) for name in purity.MAKE_TEXT for each in code.members(name))


def _main_only(facts: Facts) -> set[ast.AST]:
    """The tests that no rank but 0 passes."""
    others = {each.test for each, _ in facts.decisions if each.truth.yes.lanes & RANKS & ~MAIN}
    return {each.test for each, _ in facts.decisions} - others


def _call_reads_nothing(code: Code, call: ast.Call, is_folder: bool) -> Grounds:
    name, spec, called = code.qualified(call.func), values.entry_of(code, call), called_name(call) or ""
    doubt = Doubt(f"that {code.quoted(call)} does not need the file on other ranks")
    callees: list[ast.AST] = [*(code.callees(call) or (each.function.node for each in code.invocations.get(call, ())))]
    if callees and call not in code.library_calls:
        functions = [initialiser_of(each) if isinstance(each, ast.ClassDef) else each for each in callees]
        yield from (_reads_nothing(each, is_folder) if each else doubt for each in functions)
    elif (spec and spec.writes) or (called == "open" and mode_of(call) in ("w", "wb", "wt")):
        is_main_only = spec is not None and (spec.main_only or spec.action == "upload")
        if (is_folder and not is_main_only) or (spec and spec.reads) or called in _NEED_THE_FILE:
            yield doubt
    elif not _is_off_the_disk(code, call, name, spec) or (is_folder and "save" in called):
        yield doubt


def _is_off_the_disk(code: Code, call: ast.Call, name: str, spec: Call | None) -> bool:
    if values.calls_back(code, call) or opens_log(code, call) or _may_take_path(code, call):
        return False
    if values.is_pure(code, call) or name in purity.WRITE_TO_FILE or values.is_logged(code, call):
        return True
    if spec is not None and (spec.gives or spec.role in _OFF_THE_DISK or (spec.collective and not spec.role)):
        return not spec.if_sharded and spec.collective != "train"
    if name:
        return purity.READ_NO_FILE.match(name) is not None
    return call in _passes(code) or (
        method_of(call) in purity.METHODS_READING_NO_FILE and not code.members(method_of(call))
    )


def opens_log(code: Code, call: ast.Call) -> bool:
    """Whether a call of `logging` opens a file."""
    package, name = code.qualified(call.func).partition(".")[0], code.qualified(call.func).rpartition(".")[2]
    is_to_console = name == "basicConfig" and not any(each.arg in ("filename", None) for each in call.keywords)
    return package == "logging" and name in purity.OPEN_LOGS and not is_to_console


def _may_take_path(code: Code, call: ast.Call) -> bool:
    """Whether a method with a harmless name may be another library's, and go to the disk."""
    method = method_of(call)
    if method in ("add", "write"):
        return any(code.imports_of(each) for each in ("tarfile", "zipfile", "TarFile", "ZipFile"))
    is_given = any(not isinstance(getattr(each, "value", None), int) for each in arguments_of(call))
    is_trainer = method == "train" and heuristics.is_trainer(last_name(getattr(call.func, "value", None)))
    return method in purity.MAY_TAKE_A_PATH and (is_given or is_trainer)


def _passes(code: Code) -> set[ast.AST]:
    return code.kept(_passes, lambda: {each.site.node for each in code.facts.forwards})


@claim
def _nothing_loads_later(code: Code) -> Grounds:
    """As a generator, a collator, a `forward` or `map(torch.load, ...)` may, with no call of it in sight."""
    for name in sorted(purity.LOADS):
        for each in (*code.attributes(name), *code.names(name)):
            user = code.parent(each)
            if isinstance(user, ast.Call) and user.func is each and mode_of(user) not in ("w", "wb", "wt", "a"):
                yield _runs_when_called(code.frame(each))
            elif isinstance(user, ast.Call) and user.func is not each and code.qualified(each):
                yield Doubt(f"that {code.quoted(user)} does not need the file on other ranks")


@claim
def _runs_when_called(code: Code, frame: ast.AST) -> Grounds:
    if not isinstance(frame, ast.Module):
        callers = callers_of(code, frame)
        if callers.doubt or mentions_of(frame).yields:
            yield Doubt(f"that {code.quoted(frame)} does not need the file on other ranks")
        yield from (_runs_when_called(code.frame(call)) for call in callers.calls)


@claim
def _unseen_calls_read_nothing(code: Code, is_folder: bool) -> Grounds:
    yield _nothing_loads_later()
    for name in purity.CALLED_UNSEEN:
        yield from (_reads_nothing(each, is_folder) for each in code.members(name))
