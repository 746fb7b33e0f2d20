"""Applies fixes at random places in installed code, and checks that each changes the tree only as it says."""

import ast
import random
import sysconfig
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import pytest

from rankwise.fixes import arguments, expressions, lifting, loaders, statements, triggers, unguarding
from rankwise.fixes.guard import guard
from rankwise.fixes.unwrap import Unwrapper, unwrap
from rankwise.source.source import Source
from tests.fixes.harness import fixed

SEED, FILES, LARGEST = 0, 16, 20_000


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


def move_last_call(source, guard):
    calls = [node for node in ast.walk(guard.body[-1]) if isinstance(node, ast.Call)]
    return unguarding.move_out_of_guard(source, guard, calls[-1:], is_rank_test=always) if calls else None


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
    (ast.If, move_last_call),
    (ast.If, lambda source, node: triggers.use_trigger(source, node, "MARK")),
    (ast.Call, lambda source, node: expressions.use_accelerator_backward(source, node, "MARK")),
    (ast.Call, loaders.add_sampler),
]
OTHERS = [(ast.Call, remove_last), (ast.ExceptHandler, statements.reraise), (ast.Call, statements.add_main_guard)]


def verify(entry, fix):
    before, after = fix.source.text, fixed(fix, removes=entry[1] is remove_last).text
    compile(after, "fixed", "exec", dont_inherit=True)
    if entry in REVERSIBLE:
        assert code_of(Undo().visit(ast.parse(after))) == code_of(ast.parse(before)), after
    elif entry in KEEPING_STRINGS:
        assert strings_of(ast.parse(after)) <= strings_of(ast.parse(before)), after


def try_fixes(source, seed, limit):
    """Checks up to `limit` fixes of each kind, and returns how many it checked."""
    chance = random.Random(seed)
    nodes = list(ast.walk(source.tree))
    tried = 0
    for entry in REVERSIBLE + KEEPING_STRINGS + OTHERS:
        kind, make = entry
        places = [node for node in nodes if isinstance(node, kind)]
        offered = (make(source, node) for node in chance.sample(places, len(places)))
        for fix in islice(filter(None, offered), limit):
            verify(entry, fix)
            tried += 1
    return tried


@pytest.mark.parametrize("path", corpus(SEED, FILES), ids=lambda path: path.name)
def test_fixes_change_only_what_they_say(path):
    if not try_fixes(Source.of(path, path.read_text(encoding="utf-8")), SEED, 1):
        pytest.skip("nothing to fix in this file")


AWKWARD = [
    "def f():\n\tif a.b(1): c.d(2); e.f(3);  # one\n\telif g.h(): i.j()\n\telse: k.l()",
    "if a.b(): \\\n    c.d()\nx = 1; \\\n  e.f(1, \\\n 2)\n",
    "try: a.b()\nexcept E as e: c.d(); pass\nelse: e.f()\nfinally: g.h()  # end",
    "match a.b():\n    case 1: c.d(); e.f()\n    case {'k': v} if g.h():\n        i.j(v)\n",
    "class A(b.c(), m=d.e()): f.g()\nclass B:\n    @ (h.i())\n    async def j(k=l.m()): await n.o(); p.q()\n",
    "(a  # one\n . b  # two\n (  # three\n (c)  # four\n , (  # five\n d\n ),  # six\n ))\n",
    "a.b(k=1, *c)\nd.e(x for x in y)\nf.g((x for x in y))\nh.i(  # one\n)\nj.k(l\n  , m  # two\n  )\n",
    "(a, b).c()\n(yield_ := d).e()\n(1).f()\n(lambda: g).h()\n(not i).j(k := 1)\n(x for x in y).l()\n",
    "def f():\n    (yield).a()\n    (yield b, c).d()\n    print(f'{e, f}')\n",
    "def f():\n  a.b('x\\\n  y', b'''\n  z''', 'p'\n   f'''{c.d}\n  q''')  # é\n\n# low\n  é.ü('模')\n",
    "print(f'{a.b!r:>{c.d}} {e.f()} {{g}}' f\"{h.i['k']}\" rf'\\d{j.k}')\n",
    "def f(a):\n    g.h(lambda *b, c=1, **d: (a, b), lambda: (\n        a), lambda e, /: '''\n    x''')\n",
    "def f(a):\n    def g(  # one\n        b,\n    ): return a\n    h = lambda: a; i.j(g, h)  # two\n",
    "for a in b:\n    if (c and  # one\n        d.e()):  # two\n        # three\n        f.g(); h.i()  # four\n",
    "for a in b:\n    if c.d(): print(e); break  # one",
    "#!/bin/python\n# one\na.b(c.d())\n\x0c\nwith (e.open() as f, g.h()): f.i()\n",
]


@pytest.mark.parametrize("text", AWKWARD, ids=range(len(AWKWARD)))
def test_every_fix_at_every_place_in_awkward_code(text):
    assert try_fixes(Source(Path("train.py"), text), SEED, None)
