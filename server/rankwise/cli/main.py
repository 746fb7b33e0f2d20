"""Picks the command, and imports only that one, so that each starts quickly."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from rankwise import __version__

# Each is a module of this package with `configure(parser)` and `execute(arguments) -> int`.
COMMANDS = {
    "check": "find distributed-training pitfalls in scripts and notebooks",
    "rule": "explain one rule, or list them",
    "server": "run the language server on standard input and output",
    "adapter": "run the debug adapter on standard input and output",
    "run": "run a job unchanged, and explain it if it hangs or fails",
    "inspect": "say how a running job stands, and leave it running",
    "explain": "say what happened to a job, from its logs, dumps and reports",
    "doctor": "check that this machine can run a job on several ranks",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="rankwise", description="Finds, fixes and debugs what breaks PyTorch training on several GPUs."
    )
    parser.add_argument("--version", action="version", version=f"rankwise {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            module = importlib.import_module(f"rankwise.cli.{name}")
            module.configure(command)
            command.set_defaults(execute=module.execute)
    arguments = parser.parse_args(words)
    status: int = arguments.execute(arguments)
    return status
