"""Which effects a piece of code may have, counting all that it refers to in the project.

The graph's nodes are functions, classes and the statements that bind a module's variables. A reference is an edge,
whether or not it is a call, and a class has an edge to each of its members. A search stops at the first node with a
wanted effect, so most questions open few files.
"""

from __future__ import annotations

import ast
import builtins
import operator
from collections import defaultdict
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from rankwise.analysis import limits
from rankwise.analysis.domain.values import Class, Function
from rankwise.analysis.project import Project
from rankwise.analysis.summaries import effects
from rankwise.analysis.summaries.effects import Effect
from rankwise.analysis.summaries.mentions import DEFINITIONS, Chain, Import, bindings_of, globals_of, mentions_of
from rankwise.libraries import index
from rankwise.source.source import Source


class Node(NamedTuple):
    source: Source
    code: ast.AST
    owner: ast.ClassDef | None = None
    """The class of a method, whose other members it may use."""


@dataclass(slots=True)
class _Summary:
    """What follows from a node's own file. It is kept on the node's code, and so serves every program."""

    effects: int = 0
    neighbours: list[tuple[ast.AST, ast.ClassDef | None]] = field(default_factory=list)
    imports: dict[tuple[str, int], set[Chain]] = field(default_factory=dict)
    """By module and level: what it uses from there."""


class CallGraph:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._answers: defaultdict[tuple[int, bool], dict[ast.AST, bool]] = defaultdict(dict)
        self._edges: dict[ast.AST, tuple[int, list[Node]]] = {}
        self._modules: dict[tuple[str, int, Source], Source | None] = {}

    def reaches(self, start: Node, effects: int, in_own_file: bool = False) -> bool:
        """Whether the node, or anything that it leads to, may have one of these effects."""
        known = self._answers[effects, in_own_file]
        if start.code in known:
            return known[start.code]
        came_from: dict[ast.AST, ast.AST | None] = {start.code: None}
        waiting = [start]
        for node in waiting:
            own, neighbours = (effects, []) if known.get(node.code) else self._expand(node, effects)
            if own & effects:
                code: ast.AST | None = node.code
                while code is not None:
                    known[code], code = True, came_from[code]
                return True
            for other in neighbours:
                is_in_reach = not in_own_file or other.source is start.source
                if is_in_reach and other.code not in came_from and known.get(other.code) is not False:
                    came_from[other.code] = node.code
                    waiting.append(other)
        known.update(dict.fromkeys(came_from, False))
        return False

    def tabled_name(self, importer: Source, level: int, name: str) -> str | None:
        """What a relative import means inside a library's own source, where its table holds as it does for users."""
        folders = [folder.name for folder in importer.path.parents]
        if not level or index.OWN_SOURCE.isdisjoint(folders):
            return None
        depth = level
        while (outer := self._module("", depth + 1, importer)) is not None and outer.text:
            depth += 1
        qualified = ".".join([*reversed(folders[level - 1 : depth]), name])
        return qualified if qualified.partition(".")[0] in index.OWN_SOURCE and index.function(qualified) else None

    def neighbours(self, node: Node) -> list[Node]:
        return self._expand(node, 0)[1]

    def _expand(self, node: Node, wanted: int) -> tuple[int, list[Node]]:
        """Its own effects, and its edges. Its imports are not looked at if it has a wanted effect without them."""
        if node.code not in self._edges:
            summary = _summary_of(node)
            if summary.effects & wanted:
                return summary.effects, []
            own, found = summary.effects, [Node(node.source, *each) for each in summary.neighbours]
            for (module, level), chains in summary.imports.items():
                for chain in chains:
                    own |= self._import(node.source, Import(module, level, chain), found, set())
            self._edges[node.code] = own, found
        return self._edges[node.code]

    def _import(self, importer: Source, imported: Import, found: list[Node], seen: set[object]) -> int:
        """Adds the nodes that an imported name stands for. Gives its effects if it is a library's."""
        module, level, chain = imported
        if chain and (tabled := self.tabled_name(importer, level, f"{module}.{chain[0]}".lstrip("."))):
            return effects.of_library_name(".".join((tabled, *chain[1:])))
        source = self._module(module, level, importer)
        if source is None:
            return effects.of_library_name(".".join((module, *chain))) | effects.of_word(chain[-1] if chain else "")
        if not chain or (source, chain) in seen:
            return 0
        seen.add((source, chain))
        summary = _Summary()
        is_bound = _resolve(source.tree, chain, summary)
        found += [Node(source, *each) for each in summary.neighbours]
        further = [Import(*key, each) for key, chains in summary.imports.items() for each in chains]
        if (
            (not is_bound or source is importer)
            and self._module(chain[0], 1, source)
            and source.path.stem == "__init__"
        ):
            further.append(Import(chain[0], 1, chain[1:]))
        return reduce(operator.or_, (self._import(source, each, found, seen) for each in further), summary.effects)

    def _module(self, name: str, level: int, importer: Source) -> Source | None:
        key = name, level, importer
        if key not in self._modules:
            self._modules[key] = self._project.module(*key)
        return self._modules[key]


def node_of(definition: Function | Class) -> Node:
    owner = definition.owner if isinstance(definition, Function) else None
    return Node(definition.scope.module.source, definition.node, owner.node if owner else None)


def _summary_of(node: Node) -> _Summary:
    summary: _Summary | None = node.code.__dict__.get("_summary")
    if summary is not None:
        return summary
    summary = node.code.__dict__["_summary"] = _Summary()
    mentions, tree = mentions_of(node.code), node.source.tree
    own = (chain for chain in mentions.chains if chain[1:] and not _is_of_library(tree, chain))
    attributes = mentions.indirect.union(*(chain[1:] for chain in own))
    summary.effects = reduce(
        operator.or_, {*map(effects.of_attribute, attributes), *map(effects.of_word, mentions.words)}, 0
    )
    if any(chain[-1] == "open" for chain in mentions.chains) or "open" in mentions.attributes:
        summary.effects |= Effect.WRITE if any(map(effects.is_writing_mode, mentions.words)) else 0
    for chain in mentions.chains:
        if chain[0] in mentions.imports:
            _add_import(summary, mentions.imports[chain[0]], chain[1:])
        elif node.owner is not None and chain[0] in ("self", "cls") and chain[1:]:
            _resolve_member(tree, node.owner, chain[1], summary)
        elif not _resolve(tree, chain, summary):
            summary.effects |= effects.of_unbound(chain)
    if node.owner is not None and ("super",) in mentions.chains:
        _resolve_in_bases(tree, node.owner, getattr(node.code, "name", ""), summary)
    if isinstance(node.code, ast.ClassDef):
        summary.neighbours += [(each, node.code) for each in node.code.body if isinstance(each, DEFINITIONS)]
    return summary


def _is_of_library(tree: ast.Module, chain: Chain) -> bool:
    """Then its table says what it does: `torch.accelerator` is no accelerator."""
    bound = bindings_of(tree).get(chain[0], ())
    return any(isinstance(each, Import) and each.module == "torch" and not each.chain for each in bound)


def _resolve(tree: ast.Module, chain: Chain, summary: _Summary) -> bool:
    """Adds what a dotted name stands for in a module, and says whether the module binds it."""
    bindings = bindings_of(tree)
    for binding in bindings.get(chain[0], ()):
        if isinstance(binding, Import):
            _add_import(summary, binding, chain[1:])
        elif isinstance(binding, ast.ClassDef) and chain[1:] and chain[1] in bindings_of(binding):
            _resolve_member(tree, binding, chain[1], summary)
        else:
            summary.neighbours.append((binding, None))
            if not isinstance(binding, DEFINITIONS) and chain[0] in globals_of(tree):
                summary.effects |= Effect.MAKES
    stars = bindings.get("*", ()) if chain[0] not in bindings and not hasattr(builtins, chain[0]) else ()
    for star in stars if len(stars) <= limits.STAR_IMPORTS else ():
        if isinstance(star, Import):
            _add_import(summary, star._replace(chain=()), chain)
    return chain[0] in bindings


def _resolve_member(tree: ast.Module, cls: ast.ClassDef, name: str, summary: _Summary) -> None:
    members = bindings_of(cls).get(name)
    summary.neighbours += [(each, cls) for each in members or () if not isinstance(each, Import)]
    if members is None:
        _resolve_in_bases(tree, cls, name, summary)


def _resolve_in_bases(tree: ast.Module, cls: ast.ClassDef, name: str, summary: _Summary) -> None:
    for base in cls.bases:
        for chain in mentions_of(base).chains:
            for binding in bindings_of(tree).get(chain[0], ()):
                if isinstance(binding, Import):
                    _add_import(summary, binding, (*chain[1:], name))
                elif isinstance(binding, ast.ClassDef) and binding.lineno < cls.lineno:
                    _resolve_member(tree, binding, name, summary)


def _add_import(summary: _Summary, imported: Import, rest: Chain) -> None:
    summary.imports.setdefault((imported.module, imported.level), set()).add(imported.chain + rest)
