"""Moves a lambda or a local function to module level, where workers can find it by name."""

import ast
from dataclasses import replace

from rankwise.fixes.fix import Fix
from rankwise.fixes.imports import qualified
from rankwise.fixes.literals import has_comment, is_in_string
from rankwise.fixes.offer import offer
from rankwise.fixes.patch import Patch, moved
from rankwise.fixes.runs import MUTATORS
from rankwise.fixes.scopes import Variable, frame_of, fresh_name, is_bound, loop_of, used_in, variable
from rankwise.fixes.syntax import COMPREHENSIONS, DEFINITIONS, FUNCTIONS, Syntax, called_name, syntax_of, walk
from rankwise.source.source import Source

Function = ast.Lambda | ast.FunctionDef
_MADE_AFRESH = (ast.Call, ast.List, ast.Dict, ast.Set, *COMPREHENSIONS)


def lift_callable(source: Source, node: ast.expr, name: str = "collate", *, safe: bool = True) -> Fix | None:
    """Lifts the lambda, or what the name holds. What it captures becomes its first parameters, bound by `partial`."""
    syntax = syntax_of(source)
    found = _definition(syntax, node)
    if found is None or is_in_string(syntax, node):
        return None
    function, holder = found
    statement = syntax.statement(function)
    top = syntax.top_statement(function)
    uses: list[ast.expr] = [*holder.uses] if holder else [node]
    if not syntax.is_plain(statement) or not syntax.is_intact(top) or not _stands_alone(syntax, function):
        return None
    captures = _captures(syntax, function, top, uses)
    if captures is None or (holder and any(syntax.within(use, [function]) for use in uses)):
        return None
    is_unique = holder is not None and (
        holder.scope is syntax.tree or len(syntax.mentions[holder.name]) == len(uses) + 1
    )
    new_name = holder.name if holder and is_unique else _name(syntax, function, holder.name if holder else name)

    def write(patch: Patch) -> None:
        unit = syntax.unit(statement)
        if isinstance(function, ast.Lambda):
            text = _from_lambda(syntax, function, new_name, captures, unit)
        else:
            text = _from_def(syntax, function, new_name, captures)
        head = syntax.head(top)
        above = syntax.text[:head] if head and syntax.same_cell(head - 1, head) else ""
        blanks = max(0, 3 - (len(above) - len(above.rstrip("\n")))) if above.strip() else 0
        patch.insert(head, "\n" * blanks + text + "\n\n\n")
        if holder:
            patch.remove(statement, keep_comments=isinstance(function, ast.Lambda))
        for use in uses:
            partial = patch.spelled(qualified("functools.partial"), use) if captures else None
            patch.substitute(use, f"{partial}({', '.join([new_name, *captures])})" if partial else new_name)

    check = _check(syntax, function, uses if captures else [])
    fix = offer(syntax, f"Move to a module-level function, {new_name}", safe and check is None, write)
    return replace(fix, check=check) if check else fix


def _check(syntax: Syntax, function: Function, partials: list[ast.expr]) -> str | None:
    """How the lifted function may differ. `partials` are the uses that each become a new `partial`."""
    if any(isinstance(syntax.parents[use], ast.Attribute | ast.Compare) for use in partials):
        return "that a `partial` can stand for the function everywhere"
    defaults = [*function.args.defaults, *filter(None, function.args.kw_defaults)]
    is_fresh = any(isinstance(each, _MADE_AFRESH) for each in walk(defaults))
    if is_fresh or any(len(each.bindings) > 1 for each in used_in(syntax, defaults)):
        return "that its defaults may be worked out once, on import"
    for each in used_in(syntax, [function]):
        if each.scope is syntax.tree and _changes_after_import(syntax, each, function):
            return f"that a worker may see `{each.name}` as it is on import"
    return None


def _changes_after_import(syntax: Syntax, read: Variable, function: Function) -> bool:
    """Whether a global is set in a function, or is changed in place by code that a spawned worker does not run."""
    if any(frame_of(syntax, each) is not syntax.tree for each in read.bindings):
        return True
    if any(_is_under_main_guard(syntax, each) for each in read.bindings):
        return False  # It is passed in.
    for use in read.uses:
        is_late = frame_of(syntax, use) is not syntax.tree or _is_under_main_guard(syntax, use)
        part: ast.AST = use
        while isinstance(outer := syntax.parents[part], ast.Attribute | ast.Subscript) and outer.value is part:
            part = outer
        is_called = isinstance(part, ast.Attribute) and getattr(outer, "func", None) is part
        is_changed = not isinstance(getattr(part, "ctx", None), ast.Load) or (
            is_called and called_name(outer) in MUTATORS
        )
        if is_late and is_changed and not syntax.within(use, [function]):
            return True
    return False


def _name(syntax: Syntax, function: Function, role: str) -> str:
    """Where the role's own name is taken, it is joined with what the function takes, or with where it stood."""
    parameters = [each.arg for each in function.args.args[:1] if len(each.arg) > 2]
    owners = [parent.name for _, parent in syntax.lineage(function) if isinstance(parent, FUNCTIONS)]
    names = [role, *(f"{role}_{each}" for each in parameters), f"apply_{role}"]
    names += [f"{role}_in_{owner.strip('_')}" for owner in owners]
    return next((name for name in names if fresh_name(syntax, name) == name), fresh_name(syntax, role))


def _definition(syntax: Syntax, node: ast.expr) -> tuple[Function, Variable | None] | None:
    if isinstance(node, ast.Lambda):
        return node, None
    if not isinstance(node, ast.Name):
        return None
    holder = variable(syntax, node.id, node)
    if len(holder.bindings) != 1 or isinstance(holder.scope, ast.ClassDef):
        return None
    binding = holder.bindings[0]
    if isinstance(binding, ast.FunctionDef):
        return (binding, holder) if syntax.parents[binding] is not syntax.tree else None
    match syntax.parents[binding]:
        case ast.Assign(targets=[ast.Name()], value=ast.Lambda() as function):
            return function, holder
    return None


def _stands_alone(syntax: Syntax, function: Function) -> bool:
    """Whether the function means the same outside its class and its enclosing function, captures apart."""
    if isinstance(function, ast.Lambda):
        if has_comment(syntax, function):
            return False
    elif function.decorator_list or getattr(function, "type_params", None):
        return False
    defaults = [*function.args.defaults, *filter(None, function.args.kw_defaults)]
    annotations = [each.annotation for each in ast.walk(function.args) if isinstance(each, ast.arg) and each.annotation]
    header = [*defaults, *annotations, *filter(None, [getattr(function, "returns", None)])]
    top = syntax.top_statement(function)
    if any(each.scope is not syntax.tree or not is_bound(syntax, each.name, top) for each in used_in(syntax, header)):
        return False
    for node in ast.walk(function):
        name = node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""
        is_mangled = name.startswith("__") and not name.endswith("__")
        if is_mangled or isinstance(node, ast.Nonlocal) or called_name(node) in ("super", "locals", "eval"):
            return False
    return True


def _captures(syntax: Syntax, function: Function, top: ast.stmt, uses: list[ast.expr]) -> list[str] | None:
    """What the function needs passed in. None if one of those may change after it is passed."""
    names = []
    for each in used_in(syntax, [function]):
        if each.scope is syntax.tree:
            # A worker imports the module without running its main guard.
            hidden = [binding for binding in each.bindings if _is_under_main_guard(syntax, binding)]
            if not hidden or (len(hidden) < len(each.bindings) and not syntax.within(hidden[0], [top])):
                continue
        # A module or another local definition would not pickle either.
        if any(isinstance(binding, (ast.alias, *DEFINITIONS)) for binding in each.bindings):
            return None
        for use in uses:
            if variable(syntax, each.name, use) is not each or not is_bound(syntax, each.name, use):
                return None
            if any(_may_follow(syntax, binding, use, each) for binding in each.bindings):
                return None
        names.append(each.name)
    return sorted(names)


def _is_under_main_guard(syntax: Syntax, node: ast.AST) -> bool:
    top = syntax.top_statement(node)
    return isinstance(top, ast.If) and "__name__" in ast.unparse(top.test)


def _may_follow(syntax: Syntax, binding: ast.AST, use: ast.expr, captured: Variable) -> bool:
    if isinstance(binding, ast.arg):
        return False
    if isinstance(captured.scope, COMPREHENSIONS) or frame_of(syntax, binding) is not frame_of(syntax, use):
        return True
    loop = loop_of(syntax, use)
    in_same_loop = False
    while loop is not None and not in_same_loop:
        in_same_loop, loop = syntax.within(binding, [loop]), loop_of(syntax, loop)
    is_same_statement = syntax.statement(binding) is syntax.statement(use)
    return in_same_loop or is_same_statement or syntax.start(binding) > syntax.start(use)


def _from_lambda(syntax: Syntax, function: ast.Lambda, name: str, captures: list[str], unit: str) -> str:
    start, end = syntax.start(function.body), syntax.end(function.body)
    before = syntax.text[syntax.start(function) + len("lambda") : start]
    parameters = " ".join(line.strip(" \t\\") for line in before[: before.rindex(":")].split("\n")).strip()
    inner = Patch(syntax)
    inner.shift([function.body], start + 1, end, syntax.margin(start), unit)
    body = inner.render(start, end)
    try:
        ast.parse(body, mode="eval")
    except SyntaxError:
        # It leaned on the brackets around the lambda.
        body = f"({body})"
    return f"def {name}({', '.join([*captures, *filter(None, [parameters])])}):\n{unit}return {body}"


def _from_def(syntax: Syntax, function: ast.FunctionDef, name: str, captures: list[str]) -> str:
    inner = Patch(syntax)
    start = syntax.text.index(function.name, syntax.start(function) + len("def"))
    opening = syntax.text.index("(", start)
    has_parameters = bool(ast.unparse(function.args))
    space = "" if syntax.text[opening + 1] == "\n" else " "
    added = ", ".join(captures) + (f",{space}" if captures and has_parameters else "")
    inner.replace(start, opening + 1, f"{name}({added}")
    return moved(syntax, function, "", patch=inner)
