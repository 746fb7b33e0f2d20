"""Writes small random programs whose control flow depends on the rank and on options, and runs them as ranks would."""

import ast
from builtins import __build_class__
from contextlib import contextmanager
from itertools import product
from random import Random
from types import SimpleNamespace

NODES, PER_NODE = 2, 2
_OPENING = """\
import argparse
import os
import sys
from contextlib import contextmanager
import torch

import torch.distributed as dist
args = argparse.ArgumentParser().parse_args()
dist.init_process_group()
rank = dist.get_rank()
local_rank = int(os.environ["LOCAL_RANK"])
master = rank == 0
x = torch.ones(1)
def is_main():
    return not dist.is_initialized() or dist.get_rank() == 0
@contextmanager
def zero_first():
    if rank > 0:
        dist.barrier()
    yield
    if rank == 0:
        dist.barrier()
"""
# The tests of one row pass on the same ranks.
_GUARDS = (
    ("rank == 0", "master", "is_main()", "not rank", "rank in {-1, 0}", "rank < 1", "os.environ['RANK'] == '0'"),
    ("rank != 0", "not master", "not is_main()", "rank", "rank not in [-1, 0]", "0 < dist.get_rank()"),
    ("local_rank == 0", "rank % 2 == 0", "not local_rank", "int(os.getenv('LOCAL_RANK', -1)) <= 0", "rank in (0, 2)"),
    ("rank == 1", "0 < rank < 2", "rank - 1 == 0", "local_rank and rank < 2"),
    ("rank < 2", "rank // 2 == 0", "master or rank == 1", "rank in range(2)"),
    ("rank != -1", "rank >= 0", "master or rank", "dist.is_initialized()"),
)
_OPTION_TESTS = (
    ("args.verbose", "bool(args.verbose)", "not not args.verbose"),
    ("args.steps > 1", "1 < args.steps", "not args.steps <= 1"),
    ("args.mode == 'a'", "args.mode in ('a',)", "not args.mode != 'a'"),
    ("args.mode == 'c'", "'c' == args.mode"),
    ("master or args.verbose", "args.verbose or rank == 0"),
    ("master and args.steps > 1", "args.steps > 1 and not rank"),
)
_OPTIONS = [
    SimpleNamespace(verbose=verbose, steps=steps, mode=mode)
    for verbose, steps, mode in product((False, True), (1, 2), "abc")
]
_WRAPPING = (
    "box.model = DDP(box.bare)",
    "box.model = DDP(box.bare)",
    "box.model = box.bare",
    "box.model = getattr(box.model, 'module', box.model)",
    "print(box.model.width)",
    "print(box.model.width)",
    "print(unwrap(box.model).width)",
    "print([each.width for each in [box.model]])",
    "print({'a': box.model}['a'].width)",
    "if not isinstance(box.model, DDP): print(box.model.width)",
)
_MODEL = """\
from torch.nn.parallel import DistributedDataParallel as DDP
class Box:
    pass
box = Box()
box.model = box.bare = torch.nn.Linear(1, 1)
box.bare.width = 1
def unwrap(model):
    return model.module if isinstance(model, DDP) else model
"""
_COLLECTIVES = ("dist.barrier()", "dist.barrier()", "dist.all_reduce(x)", "dist.broadcast(x, 0)")


def program(seed, kind="ranks"):
    """Its tests are of the rank; with `options` also of unknown options; with `wrappers` only of those."""
    if kind == "wrappers":
        return _Writer(Random(seed), _OPTION_TESTS[:4], _WRAPPING, _MODEL).program()
    return _Writer(Random(seed), _GUARDS + _OPTION_TESTS * (kind == "options"), _COLLECTIVES).program()


def outcomes(text):
    """For each setting of the options, what the ranks do: the collectives that each calls, and how it fails."""
    code = compile(text, "generated", "exec")
    settings = _OPTIONS if "args." in text else _OPTIONS[:1]
    return [{_run(code, rank, options) for rank in range(NODES * PER_NODE)} for options in settings]


def can_hang(text):
    return any(len(outcome) > 1 for outcome in outcomes(text))


def can_raise(text):
    return any("AttributeError" in calls for outcome in outcomes(text) for calls in outcome)


def shrunk(text, is_wrong):
    """What follows the opening, less every statement inside a function that the fault does not need."""
    tree = ast.parse(text.removeprefix(_OPENING))
    written = (each for each in tree.body if getattr(each, "name", "") != "unwrap")
    for node in [each for function in written for each in ast.walk(function)]:
        for block in (getattr(node, "body", []), getattr(node, "orelse", [])):
            for position, statement in enumerate(block):
                block[position] = ast.Pass()
                if not is_wrong(_OPENING + ast.unparse(tree)):
                    block[position] = statement
    return ast.unparse(tree)


class _Writer:
    def __init__(self, random, guards, actions, prelude=""):
        self._random, self._guards, self._actions, self._prelude = random, guards, actions, prelude
        self._functions = []

    def program(self):
        lines = []
        for number in range(self._random.randint(0, 2)):
            lines += [f"def f{number}(flag):", *self._block(2, exits=("return",), flags=("flag", "not flag"))]
            self._functions.append(f"f{number}")
        # The checker also runs a function that nothing calls, so each is called before a rank can leave.
        lines += [f"{name}(False)" for name in self._functions]
        lines += ["def main():", *self._block(3, exits=("return", "sys.exit()"), flags=())]
        return _OPENING + self._prelude + "\n".join([*lines, "main()", ""])

    def _block(self, depth, exits, flags):
        statements = [self._statement(depth, exits, flags) for _ in range(self._random.randint(1, 2))]
        return [f"    {line}" for lines in statements for line in lines]

    def _statement(self, depth, exits, flags):
        choose = self._random.choice
        kinds = ["collective", "work", *["call"] * bool(self._functions)]
        if depth:
            kinds += ["if", "else", "exit", "twins", "twins", "loop", "first"]
        spellings = choose([*self._guards, *([flag] for flag in flags)])
        guard = choose(spellings)
        inner = depth - 1
        match choose(kinds):
            case "collective":
                return [choose(self._actions) for _ in range(2 if self._prelude else 1)]
            case "call":
                return [f"{choose(self._functions)}({choose([guard, 'True', 'False'])})"]
            case "if":
                return [f"if {guard}:", *self._block(inner, exits, flags)]
            case "else":
                return [f"if {guard}:", *self._block(inner, exits, flags), "else:", *self._block(inner, exits, flags)]
            case "exit":
                return [f"if {guard}:", f"    {choose(exits)}"]
            case "twins":
                # Correct code that looks wrong: the other ranks do the same, elsewhere.
                body = self._block(inner, exits, flags)
                return [f"if {guard}:", *body, choose(["else:", f"if not ({choose(spellings)}):"]), *body]
            case "loop":
                bounds = choose(["range(1)", "range(2)", "range(3)", "(1, 2)", "range(0)"])
                return [f"for _ in {bounds}:", *self._block(inner, (*exits, "break", "continue"), flags)]
            case "first":
                return ["with zero_first():", "    print(rank)"]
        return ["print(rank)"]


class _Wrapper:
    def __init__(self, module):
        self.module = module


def _run(code, rank, options):
    calls = []
    environment = {"RANK": str(rank), "LOCAL_RANK": str(rank % PER_NODE)}

    def leave():
        raise SystemExit

    dist = SimpleNamespace(
        init_process_group=lambda: None,
        is_initialized=lambda: True,
        get_rank=lambda: rank,
        **{name: lambda *_, name=name: calls.append(name) for name in ("barrier", "all_reduce", "broadcast")},
    )
    modules = {
        "os": SimpleNamespace(environ=environment, getenv=environment.get),
        "sys": SimpleNamespace(exit=leave),
        "contextlib": SimpleNamespace(contextmanager=contextmanager),
        "argparse": SimpleNamespace(ArgumentParser=lambda: SimpleNamespace(parse_args=lambda: options)),
        "torch": SimpleNamespace(
            distributed=dist,
            ones=lambda size: [1] * size,
            DistributedDataParallel=_Wrapper,
            nn=SimpleNamespace(Linear=lambda *_: SimpleNamespace()),
        ),
    }
    builtins = {
        "__import__": lambda name, *_: modules[name.partition(".")[0]],
        "print": lambda *_: None,
        **{each.__name__: each for each in (int, bool, range, getattr, isinstance, __build_class__)},
    }
    try:
        exec(code, {"__builtins__": builtins, "__name__": "__main__"})
    except AttributeError:
        calls.append("AttributeError")
    except SystemExit:
        pass
    return tuple(calls)
