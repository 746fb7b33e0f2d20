import subprocess
import sys

import pytest

from rankwise.fixes import expressions
from rankwise.fixes.arguments import set_keyword
from rankwise.fixes.imports import qualified
from rankwise.fixes.names import is_usable
from tests.fixes.harness import check, examples, marked


@examples("""
== imported after the docstring
  '''Train.'''
+
+ import os
- use(«rank», 'a')
+ use(int(os.environ['LOCAL_RANK']), 'a')
== imported among the standard library
  from __future__ import annotations
  import json
+ import os
  import sys
  import torch
- use(«rank»)
+ use(int(os.environ["LOCAL_RANK"]))
== the name is taken
  import os
+ import os as os_2
  def f(os):
-     use(f"cuda:{«rank»}")
+     use(f"cuda:{int(os_2.environ['LOCAL_RANK'])}")
== an import that is no longer used goes
  from os import environ
- from torch.distributed import get_rank
- use(«get_rank()»)
+ use(int(environ["LOCAL_RANK"]))
== a comment would be lost
use(«get_rank(  # which
)»)
""")
def test_replace_with_a_qualified_name(example):
    text = f'int({qualified("os.environ")}["LOCAL_RANK"])'
    check(example, lambda source, node: expressions.replace_expression(source, node, text, title=""))


@pytest.mark.parametrize(
    ("before", "after", "make"),
    [
        ("x = 2 * «r»", "x = 2 * (r % n)", lambda *a: expressions.replace_expression(*a, "r % n", title="")),
        ("DDP(m, device_ids=«rank»)", "DDP(m, device_ids=[rank])", expressions.wrap_in_list),
        ("spawn(f, args=(«n»), nprocs=n)", "spawn(f, args=(n,), nprocs=n)", expressions.add_tuple_comma),
        ("spawn(f, («size»))", "spawn(f, (size,))", expressions.add_tuple_comma),
        ("spawn(f, args=«size»)", "spawn(f, args=(size,))", expressions.add_tuple_comma),
        ("«a.gather(x)»", "a.gather_all(x)", lambda *a: expressions.rename_method(*a, "gather_all")),
        ("x = «a, b»", "x = pad((a, b))", lambda *a: expressions.wrap_expression(*a, "pad(", ")", title="")),
    ],
)
def test_small_changes(before, after, make):
    check(f"- {before}\n+ {after}", make)


@examples("""
== plain
- «loss.backward()»
+ acc.backward(loss)
== arguments
- «(loss / n).backward(g, retain_graph=True)»
+ acc.backward(loss / n, gradient=g, retain_graph=True)
""")
def test_accelerator_backward(example):
    check(example, lambda source, call: expressions.use_accelerator_backward(source, call, "acc"))


@examples("""
== added
- «load('a')»
+ load('a', map_location='cpu')
== changed by position
- «load(p, "cuda")»
+ load(p, "cpu")
== one to a line
  «load(
-     f = p  # where
+     f = p,  # where
+     map_location = "cpu"
  )»
== may be in the unpacked ones
«load(p, **options)»
""")
def test_set_keyword(example):
    check(example, lambda source, call: set_keyword(source, call, "map_location", '"cpu"', 1, title=""))


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("acc = 1\n«x»", True),
        ("«x»\nacc = 1", False),
        ("def f():\n    «x»\nacc = 1", True),
        ("acc = 1\ndef f():\n    «x»\n    acc = 2", False),
        ("if a:\n    acc = 1\n«x»", False),
        ("if a:\n    acc = 1\nelse:\n    raise E\n«x»", True),
        ("class A:\n    acc = 1\n    def f(self):\n        «x»", False),
        ("def f(acc):\n    return [«x» for y in z]", True),
        ("if TYPE_CHECKING:\n    import acc\ndef f():\n    «x»", False),
    ],
)
def test_is_usable(program, expected):
    source, [node] = marked(program)
    assert is_usable(source, "acc.is_main_process", node) is expected


def test_offering_a_fix_does_not_import_libcst():
    program = """
import sys, pathlib
from rankwise.fixes.collator import use_padding_collator
from rankwise.source.source import Source
source = Source(pathlib.Path("a.py"), "C(tok, model=m)")
fix = use_padding_collator(source, source.tree.body[0].value)
assert "libcst" not in sys.modules and fix.build()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
