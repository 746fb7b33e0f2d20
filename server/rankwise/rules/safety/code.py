"""An index of one program's files, in which claims look up names, calls and callers."""

from __future__ import annotations

import ast
import builtins
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeVar, cast

from rankwise.analysis.facts import Facts, Invocation, LibraryCall, Site
from rankwise.analysis.queries import Value, heuristics, last_name
from rankwise.fixes.scopes import Variable, frame_of, variable
from rankwise.fixes.syntax import FUNCTIONS, Syntax, syntax_of
from rankwise.libraries import index
from rankwise.rules.safety.claims import Claim, Doubt, Prover
from rankwise.source.source import Source

Definition = ast.FunctionDef | ast.AsyncFunctionDef
_LONGEST_QUOTE = 32
T = TypeVar("T")


def code_of(site: Site, facts: Facts) -> Code:
    """With the site's file indexed."""
    if Code not in facts.memo:
        facts.memo[Code] = Code(facts)
    code = cast(Code, facts.memo[Code])
    code.index(site.source)
    return code


class Code:
    """A file is indexed only when it holds a word that is looked for."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._prover = Prover(self)
        self._indexed: dict[Source, Syntax] = {}
        self._latest: Syntax | None = None
        self._kept: dict[object, Any] = {}
        self.library_calls: dict[ast.AST, list[LibraryCall]] = {}
        """Each time that the analysis came to a call of a library."""
        self.values: dict[ast.AST, list[Value]] = defaultdict(list)
        """Of those calls' arguments and results."""
        for call in facts.library_calls:
            self.library_calls.setdefault(call.site.node, []).append(call)
            for value, node in (*call.named.values(), *call.arguments.positional, (call.result, call.site.node)):
                if node is not None and value is not None:
                    self.values[node].append(value)
        self.invocations: dict[ast.AST, list[Invocation]] = {}
        """By the call, and by the function that is called."""
        for each in facts.invocations:
            for key in (each.site.node, each.function.node):
                self.invocations.setdefault(key, []).append(each)

    def doubt(self, claim: Claim) -> Doubt | None:
        return self._prover.doubt(claim)

    def holds(self, claim: Claim) -> bool:
        return self._prover.doubt(claim) is None

    def kept(self, key: object, make: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = make()
        return cast(T, self._kept[key])

    @cached_property
    def sources(self) -> list[Source]:
        """The files that the analysis ran, and those that the script imports: they run whether it uses them or not."""
        entry = self.facts.entry
        found = [entry, *(module.source for module in self.facts.modules.values())]
        for statement in self.index(entry).imports:
            for alias in statement.names:
                found += filter(None, [self._module_of(entry, statement, alias)[0]])
        return list({source.path: source for source in reversed(found)}.values())[::-1]

    def index(self, source: Source) -> Syntax:
        if source not in self._indexed:
            self._indexed[source] = syntax_of(source)
        return self._indexed[source]

    def syntax(self, node: ast.AST) -> Syntax:
        found = self._latest
        if found is None or node not in found.parents:
            found = next(each for each in self._indexed.values() if node in each.parents or node is each.tree)
            self._latest = found
        return found

    def parent(self, node: ast.AST) -> ast.AST:
        return self.syntax(node).parents[node]

    def frame(self, node: ast.AST) -> ast.AST:
        return frame_of(self.syntax(node), node)

    def variable(self, name: ast.Name | ast.arg) -> Variable:
        return variable(self.syntax(name), name.id if isinstance(name, ast.Name) else name.arg, name)

    def _holding(self, word: str) -> list[Syntax]:
        return self.kept(("word", word), lambda: [self.index(each) for each in self.sources if word in each.text])

    def attributes(self, name: str) -> list[ast.Attribute]:
        return [node for syntax in self._holding(name) for node in syntax.attributes.get(name, ())]

    def stores(self, name: str) -> list[ast.Attribute]:
        """Where an attribute is set or deleted, of any object."""
        return self.kept(
            ("stores", name), lambda: [one for one in self.attributes(name) if type(one.ctx) is not ast.Load]
        )

    def names(self, name: str) -> list[ast.AST]:
        """Where the name is read or bound, in any scope."""
        return [node for syntax in self._holding(name) for node in syntax.mentions.get(name, ())]

    def calls_named(self, name: str) -> list[ast.Call]:
        """Of a function or a method, also one that is imported under another name."""

        def find() -> Iterator[ast.Call]:
            renamed = [use for alias in self.imports_of(name) if alias.asname for use in self.bound_by(alias).uses]
            for node in (*self.attributes(name), *self.names(name), *renamed):
                if isinstance(call := self.parent(node), ast.Call) and call.func is node:
                    yield call

        return self.kept(("calls", name), lambda: list(find()))

    def imports_of(self, name: str) -> list[ast.alias]:
        statements = (statement for syntax in self._holding(name) for statement in syntax.imports)
        return [alias for statement in statements for alias in statement.names if alias.name == name]

    def bound_by(self, alias: ast.alias) -> Variable:
        return variable(self.syntax(alias), alias.asname or alias.name.partition(".")[0], alias)

    def strings(self, text: str) -> list[ast.Constant]:
        def find() -> list[ast.Constant]:
            spelled = (each for each in self._holding(text) if f'"{text}"' in each.text or f"'{text}'" in each.text)
            nodes = (node for syntax in spelled for node in syntax.parents)
            return [node for node in nodes if type(node) is ast.Constant and node.value == text]

        return self.kept(("strings", text), find)

    def mentions(self, word: str) -> bool:
        """As a name, an attribute, a keyword argument or a whole string."""

        def is_keyword() -> bool:
            nodes = (node for syntax in self._holding(word) for node in syntax.parents)
            return any(type(node) is ast.keyword and node.arg == word for node in nodes)

        return self.kept(
            ("mentions", word),
            lambda: (
                any(find(word) for find in (self.names, self.attributes, self.imports_of, self.strings)) or is_keyword()
            ),
        )

    def members(self, name: str) -> list[ast.AST]:
        """What binds this name in the body of any class."""

        def find() -> Iterator[ast.AST]:
            for node in self.names(name):
                statement = self.syntax(node).statement(node)
                is_binding = node is statement or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
                if is_binding and isinstance(self.parent(statement), ast.ClassDef):
                    yield node

        return self.kept(("members", name), lambda: list(find()))

    def meanings(self, node: ast.AST) -> list[str | Variable | Source] | None:
        """What a dotted name stands for: a library's qualified name, or the project's variable or module."""
        if isinstance(node, ast.Attribute):
            owners = self.meanings(node.value) or []
            if not owners or any(isinstance(each, Variable) for each in owners):
                return None
            return [found for each in owners for found in self._member(cast(str | Source, each), node.attr, set())]
        if not isinstance(node, ast.Name):
            return None
        found = self.variable(node)
        return self.kept(found, lambda: self._through_imports(found, set()))

    def qualified(self, node: ast.AST) -> str:
        """The library's name for what a dotted name stands for. Empty if it may be anything else."""
        found = set(self.meanings(node) or ())
        name = found.pop() if len(found) == 1 else None
        return index.canonical(name) if isinstance(name, str) else ""

    def _through_imports(self, found: Variable, seen: set[Variable]) -> list[str | Variable | Source]:
        syntax = self.syntax(found.scope)
        if found in seen:
            return []
        seen.add(found)
        if not found.bindings:
            stars = [self._module_of(syntax.source, self.parent(each), each)[0] for each in self.stars(syntax)]
            given = (each for source in stars if source for each in self._member(source, found.name, seen))
            usual = f"builtins.{found.name}" if hasattr(builtins, found.name) else heuristics.usual_import(found.name)
            return [each for each in given if not isinstance(each, Variable) or each.bindings] or [usual or found]
        aliases = [each for each in found.bindings if isinstance(each, ast.alias)]
        if len(aliases) < len(found.bindings):
            return [found]
        meanings: list[str | Variable | Source] = []
        for alias in aliases:
            statement = self.parent(alias)
            source, name = self._module_of(syntax.source, statement, alias)
            is_member = isinstance(statement, ast.ImportFrom)
            meanings += self._member(source or name, alias.name, seen) if is_member else [source or name]
        return meanings

    def stars(self, syntax: Syntax) -> list[ast.alias]:
        return [each for each in syntax.mentions.get("*", ()) if isinstance(each, ast.alias)]

    def _module_of(self, importer: Source, statement: ast.AST, alias: ast.alias) -> tuple[Source | None, str]:
        """The module that an import reads from or binds, if it is the project's, and its name."""
        if isinstance(statement, ast.ImportFrom):
            name, level = statement.module or "", statement.level
        else:
            name, level = alias.name if alias.asname else alias.name.partition(".")[0], 0
        return self.facts.project.module(name, level, importer), "." * level + name

    def _member(self, module: str | Source, name: str, seen: set[Variable]) -> list[str | Variable | Source]:
        if isinstance(module, str):
            return [f"{module}.{name}"]
        syntax = self.index(module)
        found = variable(syntax, name, syntax.tree)
        inner = self.facts.project.module(name, 1, module) if module.path.stem == "__init__" else None
        return [inner] if inner and (not found.bindings or found in seen) else self._through_imports(found, seen)

    def callees(self, call: ast.Call) -> list[Definition | ast.ClassDef] | None:
        """The project's functions and classes that a call may run. None if it may run anything else."""
        meanings = self.meanings(call.func) or []
        bindings = [each for found in meanings if isinstance(found, Variable) for each in found.bindings]
        definitions = [each for each in bindings if isinstance(each, (*FUNCTIONS, ast.ClassDef))]
        if definitions and len(definitions) == len(bindings) and all(isinstance(each, Variable) for each in meanings):
            return definitions
        if isinstance(call.func, ast.Attribute) and not meanings and call not in self.library_calls:
            # Every method of that name, since other paths may bring other receivers than the analysis saw.
            methods = self.members(call.func.attr)
            is_own = isinstance(call.func.value, ast.Name) and call.func.value.id in ("self", "cls")
            if methods and (is_own or call in self.invocations) and all(isinstance(one, FUNCTIONS) for one in methods):
                return cast(list[Definition | ast.ClassDef], methods)
        return None

    def quoted(self, node: ast.AST) -> str:
        """Short code in backticks, or else where it stands."""
        source = self.syntax(node).source
        text = ast.unparse(node) if isinstance(node, ast.expr) else ""
        if len(text) > _LONGEST_QUOTE and isinstance(node, ast.Call):
            text = f"{ast.unparse(node.func)}(...)"
        if 0 < len(text) <= _LONGEST_QUOTE and "`" not in text:
            return f"`{text}`"
        return f"the code at {source.path.name}:{source.label(getattr(node, 'lineno', 1))}"

    def differs(self, node: ast.AST) -> Doubt:
        if heuristics.may_be_rank(last_name(node)):
            return Doubt(f"that nothing here depends on {self.quoted(node)}")
        return Doubt(f"that {self.quoted(node)} is the same on all ranks")


def arguments_of(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def method_of(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else ""
