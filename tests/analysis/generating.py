"""Writes small random programs whose control flow depends on the rank alone, and runs them as four ranks would."""

import ast
from contextlib import contextmanager, suppress
from random import Random
from types import SimpleNamespace

NODES, PER_NODE = 2, 2
_OPENING = """\
import os
import sys
from contextlib import contextmanager
import torch
import torch.distributed as dist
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
_COLLECTIVES = ("dist.barrier()", "dist.barrier()", "dist.all_reduce(x)", "dist.broadcast(x, 0)")


def program(seed):
    return _Writer(Random(seed)).program()


def sequences(text):
    """The collectives that each rank calls."""
    code = compile(text, "generated", "exec")
    return [_run(code, rank) for rank in range(NODES * PER_NODE)]


def shrunk(text, is_wrong):
    """What follows the opening, less every statement inside a function that the fault does not need."""
    tree = ast.parse(text.removeprefix(_OPENING))
    for node in [each for function in tree.body for each in ast.walk(function)]:
        for block in (getattr(node, "body", []), getattr(node, "orelse", [])):
            for position, statement in enumerate(block):
                block[position] = ast.Pass()
                if not is_wrong(_OPENING + ast.unparse(tree)):
                    block[position] = statement
    return ast.unparse(tree)


class _Writer:
    def __init__(self, random):
        self._random = random
        self._functions = []

    def program(self):
        lines = []
        for number in range(self._random.randint(0, 2)):
            lines += [f"def f{number}(flag):", *self._block(2, exits=("return",), flags=("flag", "not flag"))]
            self._functions.append(f"f{number}")
        # The checker also runs a function that nothing calls, so each is called before a rank can leave.
        lines += [f"{name}(False)" for name in self._functions]
        lines += ["def main():", *self._block(3, exits=("return", "sys.exit()"), flags=())]
        return _OPENING + "\n".join([*lines, "main()", ""])

    def _block(self, depth, exits, flags):
        statements = [self._statement(depth, exits, flags) for _ in range(self._random.randint(1, 2))]
        return [f"    {line}" for lines in statements for line in lines]

    def _statement(self, depth, exits, flags):
        choose = self._random.choice
        kinds = ["collective", "work", *["call"] * bool(self._functions)]
        if depth:
            kinds += ["if", "else", "exit", "twins", "twins", "loop", "first"]
        spellings = choose([*_GUARDS, *([flag] for flag in flags)])
        guard = choose(spellings)
        inner = depth - 1
        match choose(kinds):
            case "collective":
                return [choose(_COLLECTIVES)]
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


def _run(code, rank):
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
        "torch": SimpleNamespace(distributed=dist, ones=lambda size: [1] * size),
    }
    builtins = {
        "__import__": lambda name, *_: modules[name.partition(".")[0]],
        "print": lambda *_: None,
        "int": int,
        "range": range,
    }
    with suppress(SystemExit):
        exec(code, {"__builtins__": builtins})
    return tuple(calls)
