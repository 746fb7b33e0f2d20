"""Which variable a name means, where it is bound, and which uses a binding reaches."""

import ast
import builtins
import keyword
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

from rankwise.fixes.syntax import (
    COMPREHENSIONS,
    DEFINITIONS,
    FUNCTIONS,
    JUMPS,
    LOOPS,
    Syntax,
    names_bound_by,
    walk,
)


@dataclass(eq=False)
class Variable:
    """A name in the scope that owns it. One that nothing binds belongs to the module."""

    name: str
    scope: ast.AST
    bindings: list[ast.AST] = field(default_factory=list)
    uses: list[ast.Name] = field(default_factory=list)
    _places: "_Places | None" = None
    _outside: dict[ast.AST, list[ast.Name]] | None = None


def scope_of(syntax: Syntax, node: ast.AST) -> ast.AST:
    """The module, definition, lambda or comprehension in which the node is evaluated or bound."""
    if isinstance(node, ast.arg):
        return syntax.parents[syntax.parents[node]]
    holder = syntax.parents.get(node)
    leaks = isinstance(holder, ast.NamedExpr) and holder.target is node
    previous = node
    for child, parent in syntax.lineage(node):
        if isinstance(parent, DEFINITIONS) and isinstance(child, ast.stmt):
            return parent
        if isinstance(parent, ast.Lambda) and child is parent.body:
            return parent
        if isinstance(parent, COMPREHENSIONS) and not leaks and previous is not parent.generators[0].iter:
            return parent
        previous = child
    return syntax.tree


def frame_of(syntax: Syntax, node: ast.AST) -> ast.AST:
    """The function, lambda or module whose run evaluates the node."""
    scope = scope_of(syntax, node)
    while isinstance(scope, (ast.ClassDef, *COMPREHENSIONS)):
        scope = scope_of(syntax, scope)
    return scope


class _Homonyms:
    """All the variables of one name."""

    def __init__(self, syntax: Syntax, name: str) -> None:
        self._syntax = syntax
        self._name = name
        mentions = [(node, scope_of(syntax, node)) for node in syntax.mentions.get(name, ())]
        self._globals = {scope for node, scope in mentions if isinstance(node, ast.Global)}
        nonlocals = {scope for node, scope in mentions if isinstance(node, ast.Nonlocal)}
        self._owners = {scope for node, scope in mentions if names_bound_by(node)} - nonlocals
        self._variables: dict[ast.AST, Variable] = {}
        for node, scope in mentions:
            if names_bound_by(node):
                self.seen_from(scope).bindings.append(node)
            if isinstance(node, ast.Name) and reads(syntax, node):
                self.seen_from(scope).uses.append(node)

    def seen_from(self, start: ast.AST) -> Variable:
        scope = start
        while scope is not self._syntax.tree:
            if scope is start or not isinstance(scope, ast.ClassDef):
                if scope in self._globals:
                    scope = self._syntax.tree
                    break
                if scope in self._owners:
                    break
            scope = scope_of(self._syntax, scope)
        return self._variables.setdefault(scope, Variable(self._name, scope))


def variable(syntax: Syntax, name: str, at: ast.AST) -> Variable:
    if name not in syntax.variables:
        syntax.variables[name] = _Homonyms(syntax, name)
    homonyms: _Homonyms = syntax.variables[name]
    return homonyms.seen_from(scope_of(syntax, at))


def reads(syntax: Syntax, name: ast.Name) -> bool:
    return not isinstance(name.ctx, ast.Store) or isinstance(syntax.parents[name], ast.AugAssign)


def bound_in(syntax: Syntax, nodes: Sequence[ast.AST]) -> set[Variable]:
    """The variables that the code binds, less those that live only inside it."""
    found = {variable(syntax, name, node) for node in walk(nodes) for name in names_bound_by(node)}
    return {each for each in found if not syntax.within(each.scope, nodes)}


def used_in(syntax: Syntax, nodes: Sequence[ast.AST]) -> set[Variable]:
    """The variables that the code reads, less those that live only inside it."""
    names = (node for node in walk(nodes) if isinstance(node, ast.Name) and reads(syntax, node))
    found = {variable(syntax, name.id, name) for name in names}
    return {each for each in found if not syntax.within(each.scope, nodes)}


def is_bound(syntax: Syntax, name: str, at: ast.AST) -> bool:
    """Whether reading the name at the node cannot raise NameError, as far as one file tells."""
    found = variable(syntax, name, at)
    if not found.bindings:
        return hasattr(builtins, name) or name == "__file__"
    if any(isinstance(binding, ast.arg) for binding in found.bindings) or isinstance(found.scope, COMPREHENSIONS):
        return True
    frame = frame_of(syntax, at)
    if frame is not found.scope and syntax.within(frame, [found.scope]):
        return not all(is_for_type_checkers(syntax, binding) for binding in found.bindings)
    return any(_binds_on_the_way(syntax, found, child, parent) for child, parent in _path(syntax, at, found.scope))


def is_for_type_checkers(syntax: Syntax, node: ast.AST) -> bool:
    return any(
        isinstance(parent, ast.If) and child in parent.body and ast.unparse(parent.test).endswith("TYPE_CHECKING")
        for child, parent in syntax.lineage(node)
    )


def _path(syntax: Syntax, node: ast.AST, scope: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
    for child, parent in syntax.lineage(node):
        yield child, parent
        if parent is scope:
            return


class _Places:
    """The nodes that hold some others, and where those of them that are statements stand in their blocks."""

    def __init__(self, syntax: Syntax, nodes: Iterable[ast.AST]) -> None:
        self._syntax = syntax
        self.holders = {each for node in nodes for pair in syntax.lineage(node) for each in pair}
        self._indices: dict[int, list[int]] = {}
        for block, index in (syntax.place(each) for each in self.holders if isinstance(each, ast.stmt)):
            self._indices.setdefault(id(block), []).append(index)
        for indices in self._indices.values():
            indices.sort()

    def before(self, node: ast.AST) -> Iterator[ast.stmt]:
        """Those that precede the node in its block, nearest first."""
        if isinstance(node, ast.stmt):
            block, index = self._syntax.place(node)
            indices = self._indices.get(id(block), [])
            for position in reversed(range(bisect_left(indices, index))):
                yield block[indices[position]]


def _bindings(syntax: Syntax, found: Variable) -> _Places:
    found._places = found._places or _Places(syntax, found.bindings)
    return found._places


def last_binding(syntax: Syntax, found: Variable, before: ast.stmt) -> ast.stmt | None:
    """The nearest earlier statement of the same block that may bind the variable."""
    return next(_bindings(syntax, found).before(before), None)


def _binds_on_the_way(syntax: Syntax, found: Variable, child: ast.AST, parent: ast.AST) -> bool:
    places = _bindings(syntax, found)
    return _header_binds(places.holders, found, child, parent) or any(
        _surely_binds(places.holders, statement, found) for statement in places.before(child)
    )


def _header_binds(holders: set[ast.AST], found: Variable, child: ast.AST, parent: ast.AST) -> bool:
    match parent:
        case ast.For() | ast.AsyncFor():
            return child in parent.body and parent.target in holders
        case ast.With() | ast.AsyncWith():
            return child in parent.body and any(item in holders for item in parent.items)
        case ast.ExceptHandler():
            return parent.name == found.name
        case ast.Try():
            return child in parent.orelse and any(_surely_binds(holders, each, found) for each in parent.body)
    return False


def _surely_binds(holders: set[ast.AST], statement: ast.stmt, found: Variable) -> bool:
    def settles(block: list[ast.stmt]) -> bool:
        binds = any(_surely_binds(holders, each, found) for each in block if each in holders)
        return binds or (bool(block) and isinstance(block[-1], JUMPS))

    match statement:
        case ast.If():
            return settles(statement.body) and settles(statement.orelse)
        case ast.With() | ast.AsyncWith():
            return any(item in holders for item in statement.items) or settles(statement.body)
        case ast.Try():
            tried = settles(statement.body + statement.orelse) and all(settles(h.body) for h in statement.handlers)
            return tried or settles(statement.finalbody)
        case ast.Assign() | ast.AnnAssign(value=ast.expr()) | ast.Import() | ast.ImportFrom():
            return True
    return statement in found.bindings


def sees(syntax: Syntax, use: ast.AST, found: Variable, statements: Sequence[ast.stmt]) -> bool:
    """Whether a use outside the statements may read what they bound to the variable."""
    if frame_of(syntax, use) is not found.scope or frame_of(syntax, statements[0]) is not found.scope:
        return True
    inside, places = _Places(syntax, statements), _bindings(syntax, found)
    holders = places.holders
    for child, parent in _path(syntax, use, found.scope):
        nearest = next(inside.before(child), None)
        for earlier in places.before(child):
            if nearest is not None and syntax.place(earlier)[1] <= syntax.place(nearest)[1]:
                break
            if _surely_binds(holders, earlier, found):
                return False
        if nearest is not None:
            return True
        if _header_binds(holders, found, child, parent):
            return False
        # A loop comes round again, and a handler or `finally` follows any part of the body.
        repeats = isinstance(parent, LOOPS) or hasattr(parent, "handlers")
        if repeats and parent in inside.holders:
            return True
    return False


def uses_after(syntax: Syntax, found: Variable, statements: Sequence[ast.stmt]) -> list[ast.Name]:
    """The uses outside the statements that may read what they bound to the variable."""
    inside = set(statements)
    around = {parent for _, parent in syntax.lineage(statements[0])}
    groups = _by_header(syntax, found)
    candidates = [use for header in (syntax.tree, *around) for use in groups.get(header, ())]
    unseen = (use for use in dict.fromkeys(candidates) if not syntax.within(use, inside))
    return [use for use in unseen if sees(syntax, use, found, statements)]


def _by_header(syntax: Syntax, found: Variable) -> dict[ast.AST, list[ast.Name]]:
    """The uses, by the innermost `with` or `for` that binds them anew. They see no binding from outside that."""
    if found._outside is None:
        found._outside, holders = {}, _bindings(syntax, found).holders
        for use in found.uses:
            path = _path(syntax, use, found.scope) if frame_of(syntax, use) is found.scope else ()
            headers = (
                parent
                for child, parent in path
                if isinstance(parent, ast.With | ast.For) and _header_binds(holders, found, child, parent)
            )
            found._outside.setdefault(next(headers, syntax.tree), []).append(use)
    return found._outside


def jumps_out(syntax: Syntax, statements: Sequence[ast.stmt]) -> bool:
    """Whether the statements return, yield, await, or break or continue a loop that is around them."""
    frame = frame_of(syntax, statements[0])
    exits = (ast.Return, ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncFor, ast.AsyncWith)
    for node in walk(statements):
        if isinstance(node, exits) and frame_of(syntax, node) is frame:
            return True
        if isinstance(node, ast.Break | ast.Continue):
            loop = loop_of(syntax, node)
            if loop is None or not syntax.within(loop, statements):
                return True
    return False


def loop_of(syntax: Syntax, node: ast.AST) -> ast.stmt | None:
    for child, parent in syntax.lineage(node):
        if isinstance(parent, FUNCTIONS):
            break
        if isinstance(parent, LOOPS) and child in parent.body:
            return parent
    return None


def fresh_name(syntax: Syntax, wanted: str, taken: Collection[str] = ()) -> str:
    """A name like the wanted one that the file does not mention."""
    names = (wanted if number == 1 else f"{wanted}_{number}" for number in count(1))
    return next(
        name
        for name in names
        if not (name in syntax.mentions or name in taken or hasattr(builtins, name) or keyword.iskeyword(name))
    )
