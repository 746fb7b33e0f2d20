"""Puts statements under a rank guard."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from rankwise.fixes.fix import Fix
from rankwise.fixes.imports import QUALIFIED
from rankwise.fixes.names import free_names, is_usable, means_the_same
from rankwise.fixes.offer import offer
from rankwise.fixes.patch import Patch, indented
from rankwise.fixes.runs import Predicate, Runs, looks_at_disk, never
from rankwise.fixes.scopes import bound_in, jumps_out, uses_after, variable
from rankwise.fixes.syntax import Syntax, conjuncts, parse_expression, root_of, same_code, syntax_of, walk
from rankwise.fixes.unwrap import Unwrapper
from rankwise.source.source import Source

Conditioned = tuple[ast.AST, str]
"""A node, and the guard's condition as it is spelled there."""


@dataclass(frozen=True)
class _Guard:
    run: list[ast.stmt]
    condition: str


def guard(
    source: Source,
    node: ast.AST,
    condition: str,
    *,
    joinable: Predicate = never,
    must_run_everywhere: Predicate = never,
    barrier: str | None = None,
    unwrap: Sequence[ast.expr] = (),
    unwrapper: Unwrapper | None = None,
    also: Sequence[Conditioned] = (),
    enclosed: list[list[ast.stmt]] | None = None,
) -> Fix | None:
    """Puts the statement that holds the node under `if condition:`, with its `joinable` neighbours.

    `joinable` is asked of simple statements and of `with open(...)` blocks, `must_run_everywhere` of any statement.
    `barrier` follows the guard. Those of `unwrap` that land under a guard are unwrapped. `also` is guarded too.
    The statements under each guard are added to `enclosed`.
    """
    syntax = syntax_of(source)
    guards = _plan(syntax, [(node, condition), *also], joinable, must_run_everywhere)
    if guards is None:
        return None
    main = next(each for each in guards if syntax.within(node, each.run))
    if barrier and not can_follow(source, main.run[0]):
        return None
    if enclosed is not None:
        enclosed += [each.run for each in guards]
    guarded = {statement for each in guards for statement in each.run}
    models = [model for model in dict.fromkeys(unwrap) if syntax.within(model, guarded)]
    how = unwrapper or Unwrapper()
    if any(how.around(syntax, model) is None for model in models):
        return None

    def write(patch: Patch) -> None:
        for model in models:
            how.write(patch, model)
        for each in guards:
            _write(patch, each, barrier=barrier if each is main else None)

    title = f"{'Unwrap and guard' if models else 'Guard'} with {_shown(condition)}"
    return offer(syntax, title + (", then wait for all ranks" if barrier else ""), True, write)


def run_around(
    source: Source, node: ast.AST, condition: str, joinable: Predicate, must_run_everywhere: Predicate
) -> list[ast.stmt] | None:
    """The statements that `guard` would enclose."""
    return Runs(syntax_of(source), condition, joinable, must_run_everywhere).around(node)


def can_follow(source: Source, statement: ast.stmt) -> bool:
    """Whether a barrier can. Ranks may disagree about what is on disk, and only the writer can go to a handler."""
    syntax = syntax_of(source)
    is_tried = bool(getattr(syntax.parents[statement], "handlers", None))
    return not is_tried and not any(looks_at_disk(parent) for _, parent in syntax.lineage(statement))


def guard_tracker(
    source: Source,
    node: ast.AST,
    condition: str,
    *,
    must_run_everywhere: Predicate = never,
    also: Sequence[Conditioned] = (),
    enclosed: list[list[ast.stmt]] | None = None,
) -> Fix | None:
    """Guards the making of a tracker and each call on the name or attribute that holds it, which is None elsewhere.

    None if the tracker is passed on, or if the result of a call on it is used. `enclosed` also gets each `if` that
    tests for the tracker, since the other ranks then skip it.
    """
    syntax = syntax_of(source)
    made = syntax.statement(node)
    targets = made.targets if isinstance(made, ast.Assign) else [made.target] if isinstance(made, ast.AnnAssign) else []
    wanted = [(node, condition), *also]
    uses: list[ast.expr] = []
    if targets:
        holder = targets[0]
        if len(targets) > 1 or not isinstance(holder, ast.Name | ast.Attribute):
            return guard(source, node, condition, must_run_everywhere=must_run_everywhere, also=also, enclosed=enclosed)
        found = _uses_of(syntax, holder)
        if found is None:
            return None
        uses = found
    tested: list[ast.stmt] = []
    for use in uses:
        if _is_guarded(syntax, use, condition):
            continue
        if test := _test_for_none(syntax, use, must_run_everywhere):
            tested.append(test)
            continue
        if not _is_only_called_on(syntax, use):
            return None
        carries_over = means_the_same(source, condition, node, use) and is_usable(source, condition, use)
        wanted.append((use, condition if carries_over else f"{syntax.code(use)} is not None"))
    guards = _plan(syntax, wanted, never, must_run_everywhere, settled=[made] if targets else [])
    if guards is None:
        return None

    def write(patch: Patch) -> None:
        for each in guards:
            needs_default = made in each.run and not all(syntax.within(use, each.run) for use in uses)
            _write(patch, each, first=f"{syntax.code(targets[0])} = None" if needs_default else None)

    if targets and not any(made in each.run for each in guards):
        return None
    if enclosed is not None:
        enclosed += [*(each.run for each in guards), *([each] for each in dict.fromkeys(tested))]
    return offer(syntax, f"Guard the tracker and its uses with {_shown(condition)}", True, write)


def _uses_of(syntax: Syntax, holder: ast.Name | ast.Attribute) -> list[ast.expr] | None:
    """None if another object has an attribute of that name, since it may or may not be the tracker."""
    if isinstance(holder, ast.Name):
        return [*variable(syntax, holder.id, holder).uses]

    def is_of_a_module(use: ast.Attribute) -> bool:
        root = root_of(use)
        bindings = variable(syntax, root.id, root).bindings if isinstance(root, ast.Name) else []
        return any(isinstance(binding, ast.alias) for binding in bindings)

    named = syntax.attributes[holder.attr]
    uses = [each for each in named if isinstance(each.ctx, ast.Load) and not is_of_a_module(each)]
    is_sure = all(same_code(use, holder) and syntax.class_of(use) is syntax.class_of(holder) for use in uses)
    return [*uses] if is_sure else None


def _is_only_called_on(syntax: Syntax, use: ast.expr) -> bool:
    match syntax.statement(use):
        case ast.Expr(value=ast.Call(func=ast.Attribute() as method)):
            return use is not method and syntax.within(use, [method])
    return False


def _is_guarded(syntax: Syntax, use: ast.expr, condition: str) -> bool:
    guarded = ast.unparse(parse_expression(_shown(condition)))
    for child, parent in syntax.lineage(use):
        tests = conjuncts(parent.test) if isinstance(parent, ast.If) and child not in parent.orelse else []
        if guarded in map(ast.unparse, tests) and (child is not getattr(parent, "test", None) or _asks(use, tests)):
            return True
    return False


def _asks(use: ast.expr, tests: Sequence[ast.expr]) -> list[ast.expr]:
    """Those tests that ask whether it is there."""
    return [each for each in tests if ast.unparse(each).removesuffix(" is not None") == ast.unparse(use)]


def _test_for_none(syntax: Syntax, use: ast.expr, must_run_everywhere: Predicate) -> ast.If | None:
    """The one around the use, if the other ranks can fail it and go on."""
    for child, parent in syntax.lineage(use):
        matching = _asks(use, conjuncts(parent.test)) if isinstance(parent, ast.If) else []
        if isinstance(parent, ast.If) and matching and (child in parent.body or syntax.within(use, matching)):
            escapes = any(uses_after(syntax, each, [parent]) for each in bound_in(syntax, [parent]))
            return None if escapes or must_run_everywhere(parent) or jumps_out(syntax, [parent]) else parent
    return None


def _shown(condition: str) -> str:
    return QUALIFIED.sub(r"\1", condition)


def _plan(
    syntax: Syntax,
    wanted: Sequence[Conditioned],
    joinable: Predicate,
    must_run_everywhere: Predicate,
    settled: Sequence[ast.stmt] = (),
) -> list[_Guard] | None:
    conditions = {syntax.statement(node): condition for node, condition in wanted}
    guards: list[_Guard] = []
    taken: set[ast.stmt] = set()
    for node, condition in wanted:
        if syntax.within(node, taken):
            continue

        def joins(statement: ast.stmt, condition: str = condition) -> bool:
            if len(conditions) > 1 and statement in conditions:
                return conditions[statement] == condition
            return joinable(statement)

        run = Runs(syntax, condition, joins, must_run_everywhere, settled).around(node)
        if run is None:
            return None
        if inner := taken.intersection(walk(run)):
            guards = [each for each in guards if not inner.issuperset(each.run)]
            if any(not inner.isdisjoint(each.run) for each in guards):
                return None
        guards.append(_Guard(run, condition))
        taken.update(run)
    return guards


def _write(patch: Patch, planned: _Guard, *, first: str | None = None, barrier: str | None = None) -> None:
    syntax, run = patch.syntax, planned.run
    condition = patch.spelled(planned.condition, run[0])
    indent = syntax.indent(run[0])
    start = syntax.start(run[0])
    above = None if first else _same_guard(syntax, run[0], -1, condition)
    below = None if first or barrier else _same_guard(syntax, run[-1], 1, condition)
    existing = above or below
    inner = syntax.indent(existing.body[0]) if existing else indent + syntax.unit(run[0])
    if above:
        patch.shift([], syntax.head(run[0]), syntax.line_start(start) - 1, indent, inner)
        patch.claim(syntax.start(above), start)
    elif below:
        header_start, header_end = syntax.start(below), syntax.line_end(syntax.start(below))
        patch.insert_before(run[0], [syntax.text[header_start:header_end]], above_comment=False)
        patch.shift([], syntax.tail(run[-1]) + 1, syntax.line_start(header_start) - 1, indent, inner)
        patch.replace(syntax.line_start(header_start), header_end + 1, "")
        patch.claim(start, syntax.tail(below))
    else:
        patch.insert_before(run[0], [*filter(None, [first]), f"if {condition}:"], above_comment=False)
    patch.indent(run, inner)
    if barrier:
        barrier = patch.spelled(barrier, run[0]).replace("\t", syntax.unit(run[0]))
        following = syntax.neighbour(run[-1], 1)
        if following is None or not same_code(following, ast.parse(barrier).body[0]):
            patch.insert(syntax.tail(run[-1]), "".join("\n" + indented(line, indent) for line in barrier.split("\n")))


def _same_guard(syntax: Syntax, statement: ast.stmt, step: int, condition: str) -> ast.If | None:
    """The `if` with this condition right above or below the statement, if the statement can join its body."""
    other = syntax.neighbour(statement, step)
    if not isinstance(other, ast.If) or other.orelse or not same_code(other.test, parse_expression(condition)):
        return None
    is_block = syntax.starts_line(other.body[0]) and syntax.indent(other.body[0]).startswith(syntax.indent(other))
    if step > 0:
        has_short_header = syntax.code(other).partition("\n")[0].partition("#")[0].rstrip().endswith(":")
        return other if is_block and has_short_header else None
    rebinds = not free_names(condition).isdisjoint(each.name for each in bound_in(syntax, [other]))
    ends = jumps_out(syntax, [other]) or isinstance(other.body[-1], ast.Raise)
    return other if is_block and not rebinds and not ends else None
