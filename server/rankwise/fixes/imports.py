"""How a file spells a qualified name, and where a new import belongs."""

import ast
import re
import sys
from dataclasses import dataclass

from rankwise.fixes.scopes import fresh_name, is_bound, is_for_type_checkers, variable
from rankwise.fixes.syntax import Syntax, is_docstring, names_bound_by

QUALIFIED = re.compile(r"\$\{([\w.]+)\}")

_CUSTOMARY_ALIASES = {"torch.distributed": "dist", "torch.multiprocessing": "mp", "numpy": "np"}
_IMPORTED_BY_NAME = {"functools.partial"}
# Importing their package does not load these, so it is no way to spell their members.
_LOADED_APART = {"accelerate.utils", "torch.distributed.checkpoint.state_dict"}


def qualified(name: str) -> str:
    """A placeholder for any text given to a fix. It becomes the file's spelling of the name, imported if need be."""
    return "${" + name + "}"


@dataclass(frozen=True)
class Import:
    """`import module [as alias]`, or with a name, `from module import name [as alias]`."""

    module: str
    name: str | None = None
    alias: str | None = None

    @property
    def item(self) -> str:
        return (self.name or self.module) + (f" as {self.alias}" if self.alias else "")

    @property
    def statement(self) -> str:
        return f"from {self.module} import {self.item}" if self.name else f"import {self.item}"


def spell(syntax: Syntax, target: str, at: ast.AST) -> tuple[str, Import | None]:
    """The expression for a qualified name at the node, and the import that it still needs."""
    module, _, name = target.rpartition(".")
    if not module:
        module, name = name, ""
    by_name = name[:1].isupper() or target in _IMPORTED_BY_NAME or module in _LOADED_APART
    known = _imported(syntax, at)
    for local, meaning in known.items():
        # A class is exported by several modules of its package.
        if meaning == target or (by_name and _ends(meaning) == _ends(target)):
            return local, None
    is_free = not variable(syntax, name, at).bindings
    if not (by_name and is_free and import_from(syntax, module, at)):
        prefixes = [(meaning, local) for local, meaning in known.items() if target.startswith(meaning + ".")]
        if module in _LOADED_APART:
            prefixes = [each for each in prefixes if each[0] == module]
        if prefixes:
            meaning, local = max(prefixes, key=lambda prefix: len(prefix[0]))
            return local + target[len(meaning) :], None
    if by_name:
        alias = None if is_free else fresh_name(syntax, name)
        return alias or name, Import(module, name, alias)
    for alias in (_CUSTOMARY_ALIASES.get(module), None, fresh_name(syntax, module.rpartition(".")[2])):
        if not variable(syntax, alias or module.partition(".")[0], at).bindings:
            break
    return (alias or module) + target[len(module) :], Import(module, None, alias)


def _ends(dotted: str) -> tuple[str, str]:
    return dotted.partition(".")[0], dotted.rpartition(".")[2]


def _imported(syntax: Syntax, at: ast.AST) -> dict[str, str]:
    """The qualified meaning of each name that, at the node, can only have come from an import."""
    known = {}
    for local in dict.fromkeys(names_bound_by(alias)[0] for each in syntax.imports for alias in each.names):
        bindings = variable(syntax, local, at).bindings
        meanings = {_meaning(syntax, binding) for binding in bindings}
        if len(meanings) == 1 and (meaning := meanings.pop()) and is_bound(syntax, local, at):
            known[local] = meaning
    return known


def _meaning(syntax: Syntax, binding: ast.AST) -> str | None:
    if not isinstance(binding, ast.alias) or is_for_type_checkers(syntax, binding):
        return None
    statement = syntax.parents[binding]
    if isinstance(statement, ast.ImportFrom):
        return None if statement.level else f"{statement.module}.{binding.name}"
    return binding.name if binding.asname else binding.name.partition(".")[0]


def _imports_before(syntax: Syntax, at: ast.AST) -> list[ast.Import | ast.ImportFrom]:
    block, index = syntax.place(syntax.top_statement(at))
    return [each for each in block[:index] if isinstance(each, ast.Import | ast.ImportFrom) and syntax.is_plain(each)]


def import_from(syntax: Syntax, module: str, at: ast.AST) -> ast.ImportFrom | None:
    """A `from module import ...` that has run before the node and can take one more name."""
    around = [parent for _, parent in syntax.lineage(at)]
    for each in syntax.imports:
        takes_more = isinstance(each, ast.ImportFrom) and not each.level and each.names[0].name != "*"
        if takes_more and isinstance(each, ast.ImportFrom) and each.module == module:
            owner = syntax.parents[each]
            has_run = owner in around and syntax.within(at, syntax.place(each)[0])
            if has_run and syntax.is_plain(each) and syntax.end(each) < syntax.start(at):
                return each
    return None


def place_for(syntax: Syntax, new: Import, at: ast.AST) -> tuple[ast.stmt, bool]:
    """The module-level statement beside which the import goes, and whether it goes after it."""

    def package(each: ast.Import | ast.ImportFrom) -> str:
        return ((each.module or "") if isinstance(each, ast.ImportFrom) else each.names[0].name).partition(".")[0]

    own = new.module.partition(".")[0]
    earlier = _imports_before(syntax, at)
    ordinary = [each for each in earlier if package(each) != "__future__"]
    if own in sys.stdlib_module_names and ordinary:
        standard = [each for each in ordinary if package(each) in sys.stdlib_module_names]
        order = (new.name is not None, own)
        lower = [each for each in standard if (isinstance(each, ast.ImportFrom), package(each)) <= order]
        return (lower[-1], True) if lower else ((standard or ordinary)[0], False)
    if earlier:
        return ([each for each in earlier if package(each) == own] or earlier)[-1], True
    top = syntax.top_statement(at)
    first = next(each for each in syntax.tree.body if each is top or syntax.is_plain(each))
    return first, is_docstring(syntax, first)
