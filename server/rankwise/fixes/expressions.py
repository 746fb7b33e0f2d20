"""Fixes that change one expression."""

import ast

from rankwise.fixes.concrete import item_ranges
from rankwise.fixes.fix import Fix
from rankwise.fixes.imports import QUALIFIED
from rankwise.fixes.literals import has_comment, is_located, requoted
from rankwise.fixes.offer import offer
from rankwise.fixes.patch import Patch
from rankwise.fixes.syntax import Syntax, parse_expression, syntax_of
from rankwise.source.source import Source

PRIMARIES = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.List, ast.Constant)


def can_write(syntax: Syntax, node: ast.expr, text: str) -> bool:
    """Whether the node is a value that the text can stand in for, or be put around."""
    is_value = isinstance(getattr(node, "ctx", ast.Load()), ast.Load) and not isinstance(node, ast.Starred | ast.Slice)
    return is_value and is_located(syntax, node) and requoted(syntax, text, node) is not None


def needs_parentheses(syntax: Syntax, node: ast.expr, text: str) -> bool:
    new = parse_expression(QUALIFIED.sub("_", text))
    if isinstance(new, PRIMARIES) or (isinstance(new, ast.Tuple) and is_enclosed(QUALIFIED.sub("_", text))):
        return False
    parent = syntax.parents[node]
    stands_alone = isinstance(parent, ast.keyword | ast.stmt) or (isinstance(parent, ast.Call) and node in parent.args)
    return not stands_alone or isinstance(new, ast.Tuple)


def is_enclosed(elements: str) -> bool:
    """Tells the tuple `(a, b)` from `a, b` and from `(a), (b)`: these take in parentheses put around them."""
    return parse_expression(elements).col_offset > 0


def is_bare(syntax: Syntax, node: ast.expr) -> bool:
    """Whether the node needs parentheses of its own to be one argument or one element."""
    if isinstance(node, ast.Tuple):
        return not is_enclosed(syntax.code(node))
    return isinstance(node, ast.Yield | ast.YieldFrom)


def shares_parentheses(syntax: Syntax, node: ast.AST) -> bool:
    """True of the generator in `f(x for x in y)`, whose range takes in the parentheses of the call."""
    call = syntax.parents[node]
    return isinstance(node, ast.GeneratorExp) and isinstance(call, ast.Call) and syntax.end(node) == syntax.end(call)


def write_expression(patch: Patch, node: ast.expr, text: str) -> None:
    spelled = patch.spelled(text, node)
    patch.substitute(node, f"({spelled})" if needs_parentheses(patch.syntax, node, text) else spelled)


def can_replace(syntax: Syntax, node: ast.expr, text: str) -> bool:
    return can_write(syntax, node, text) and not has_comment(syntax, node) and not shares_parentheses(syntax, node)


def replace_expression(source: Source, node: ast.expr, text: str, *, title: str, safe: bool = True) -> Fix | None:
    """Writes the text in place of the node, in parentheses if it needs them."""
    syntax = syntax_of(source)
    if not can_replace(syntax, node, text):
        return None
    return offer(syntax, title, safe, lambda patch: write_expression(patch, node, text))


def wrap_expression(
    source: Source, node: ast.expr, prefix: str, suffix: str, *, title: str, safe: bool = True
) -> Fix | None:
    """Puts the node in a call or a list: `prefix` ends with the opening bracket, `suffix` with the closing one."""
    syntax = syntax_of(source)
    if not can_write(syntax, node, prefix + suffix) or shares_parentheses(syntax, node):
        return None
    left, right = ("(", ")") if is_bare(syntax, node) else ("", "")

    def write(patch: Patch) -> None:
        patch.wrap(node, patch.spelled(prefix, node) + left, right + patch.spelled(suffix, node))

    return offer(syntax, title, safe, write)


def wrap_in_list(source: Source, node: ast.expr, text: str | None = None, *, safe: bool = True) -> Fix | None:
    """`rank` becomes `[rank]`, or a list of the text if there is one."""
    if text is None:
        return wrap_expression(source, node, "[", "]", title="Wrap in a list", safe=safe)
    return replace_expression(source, node, f"[{text}]", title="Pass a list with the local rank", safe=safe)


def add_tuple_comma(source: Source, node: ast.expr, *, safe: bool = True) -> Fix | None:
    """Both `(x)` and `x` become `(x,)`."""
    syntax = syntax_of(source)
    if not can_write(syntax, node, "") or shares_parentheses(syntax, node):
        return None
    parent = syntax.parents[node]
    # In a keyword or a statement, only the node's own parentheses can follow it.
    is_parenthesised = isinstance(parent, ast.keyword | ast.Assign) and syntax.end(parent) > syntax.end(node)
    if isinstance(parent, ast.Call) and node in parent.args[1:]:
        gap = syntax.text[syntax.end(parent.args[parent.args.index(node) - 1]) : syntax.start(node)]
        is_parenthesised = gap.rstrip().endswith("(") and "#" not in gap
    prefix, suffix = ("", ",") if is_parenthesised else ("(", ",)")
    return offer(syntax, "Add the comma that makes a tuple", safe, lambda patch: patch.wrap(node, prefix, suffix))


def rename_method(source: Source, call: ast.Call, name: str, *, safe: bool = True) -> Fix | None:
    """`x.gather(...)` becomes `x.name(...)`."""
    syntax = syntax_of(source)
    method = call.func
    if not isinstance(method, ast.Attribute) or not is_located(syntax, method):
        return None

    def write(patch: Patch) -> None:
        patch.keep_label(method)
        patch.replace(syntax.end(method) - len(method.attr), syntax.end(method), name)

    return offer(syntax, f"Use {name}", safe, write)


def use_accelerator_backward(source: Source, call: ast.Call, accelerator: str, *, safe: bool = True) -> Fix | None:
    """`loss.backward(...)` becomes `accelerator.backward(loss, ...)`, which passes keywords on."""
    syntax = syntax_of(source)
    method = call.func
    if not isinstance(method, ast.Attribute) or not can_write(syntax, call, accelerator):
        return None
    loss = method.value
    unfit = (ast.Starred, ast.GeneratorExp, ast.NamedExpr)
    if len(call.args) > 1 or any(isinstance(each, unfit) for each in call.args) or is_bare(syntax, loss):
        return None
    arguments: list[ast.AST] = [*call.args, *call.keywords]
    opening = syntax.text.index("(", syntax.end(method))
    if "#" in syntax.text[syntax.start(call) : syntax.start(loss)] + syntax.text[syntax.end(loss) : opening]:
        return None

    def write(patch: Patch) -> None:
        patch.keep_label(call)
        patch.replace(syntax.start(call), syntax.start(loss), f"{patch.spelled(accelerator, call)}.backward(")
        space = " " if arguments and syntax.text[opening + 1] not in " \n" else ""
        patch.replace(syntax.end(loss), opening + 1, f",{space}" if arguments else "")
        if call.args:
            patch.insert(item_ranges(syntax, call)[0][0], "gradient=")
        patch.claim(syntax.start(call), syntax.end(call))

    return offer(syntax, f"Use {accelerator}.backward", safe, write)
