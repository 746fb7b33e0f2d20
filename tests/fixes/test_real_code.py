"""Applies fixes at random places in installed code, and checks that each changes the tree only as it says."""

import ast
import random
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest

from rankwise.fixes import arguments, expressions, lifting, loaders, moving, statements, triggers
from rankwise.fixes.guard import guard
from rankwise.fixes.unwrap import Unwrapper, unwrap
from rankwise.source.source import Source
from tests.fixes.harness import fixed

SEED, FILES, LARGEST = 0, 24, 20_000


def corpus(seed, size):
    roots = [Path(sysconfig.get_path("stdlib")), Path(find_spec("libcst").origin).parent]
    roots += [Path(spec.origin).parent for spec in [find_spec("accelerate")] if spec]
    paths = sorted(path for root in roots for pattern in ("*.py", "[a-r]*/*.py") for path in root.glob(pattern))
    return random.Random(seed).sample([path for path in paths if 3_000 < path.stat().st_size < LARGEST], size)


class Undo(ast.NodeTransformer):
    """Takes out whatever the fixes below put in."""

    def visit_If(self, node):
        self.generic_visit(node)
        return node.body if ast.unparse(node.test) == "MARK" else node

    def visit_Expr(self, node):
        return None if ast.unparse(node) == "MARK()" else self.generic_visit(node)

    def visit_Call(self, node):
        self.generic_visit(node)
        node.keywords = [keyword for keyword in node.keywords if keyword.arg != "MARK"]
        return node.args[0] if ast.unparse(node.func) == "MARK.unwrap_model" else node


def code_of(tree):
    """Indenting may change the blanks in a docstring, and nothing else."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and ast.get_docstring(node):
            node.body[0].value.value = " ".join(node.body[0].value.value.split())
    return ast.unparse(tree)


def strings_of(tree):
    tree = ast.parse(code_of(tree))
    return {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and type(node.value) is str}


def always(_):
    return True


def remove_last(source, call):
    values = [*call.args, *(keyword.value for keyword in call.keywords)]
    return arguments.remove_argument(source, call, values[-1], title="") if values else None


REVERSIBLE = [
    (ast.Call, lambda source, node: guard(source, node, "MARK", joinable=always, barrier="MARK()")),
    (ast.Attribute, lambda source, node: unwrap(source, node.value, Unwrapper("MARK"))),
    (ast.FormattedValue, lambda source, node: unwrap(source, node.value, Unwrapper("MARK"))),
    (ast.Call, lambda source, node: arguments.set_keyword(source, node, "MARK", '"x"', title="")),
    (ast.Call, lambda source, node: statements.insert_before(source, node, "MARK()", title="")),
    (ast.Call, lambda source, node: statements.insert_after(source, node, "MARK()", title="")),
]
KEEPING_STRINGS = [
    (ast.Lambda, lifting.lift_callable),
    (ast.Name, lifting.lift_callable),
    (ast.If, lambda source, node: moving.move_out_of_guard(source, node.body[-1], node, is_rank_test=always)),
    (ast.If, lambda source, node: triggers.use_trigger(source, node, "MARK")),
    (ast.Call, lambda source, node: expressions.use_accelerator_backward(source, node, "MARK")),
    (ast.Call, loaders.add_sampler),
]
OTHERS = [(ast.Call, remove_last), (ast.ExceptHandler, statements.reraise), (ast.Call, statements.add_main_guard)]


def try_fixes(path, seed):
    source = Source.of(path, path.read_text(encoding="utf-8"))
    chance = random.Random(seed)
    nodes = list(ast.walk(source.tree))
    code, strings = code_of(ast.parse(source.text)), strings_of(ast.parse(source.text))
    tried = 0
    for entry in REVERSIBLE + KEEPING_STRINGS + OTHERS:
        kind, make = entry
        places = [node for node in nodes if isinstance(node, kind)]
        offered = (make(source, node) for node in chance.sample(places, len(places)))
        if (fix := next(filter(None, offered), None)) is None:
            continue
        tried += 1
        text = fixed(fix).text
        compile(text, str(path), "exec", dont_inherit=True)
        if entry in REVERSIBLE:
            assert code_of(Undo().visit(ast.parse(text))) == code
        elif entry in KEEPING_STRINGS:
            assert strings_of(ast.parse(text)) <= strings
    return tried


@pytest.mark.parametrize("path", corpus(SEED, FILES), ids=lambda path: path.name)
def test_fixes_change_only_what_they_say(path):
    if not try_fixes(path, SEED):
        pytest.skip("nothing to fix in this file")
