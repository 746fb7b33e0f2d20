"""`rankwise server`."""

import argparse
import logging

from rankwise.lsp.server import serve


def configure(parser: argparse.ArgumentParser) -> None:
    # Many clients pass this to every server.
    parser.add_argument("--stdio", action="store_true", help=argparse.SUPPRESS)


def execute(arguments: argparse.Namespace) -> int:
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    # pygls warns of each request that the client cancels after it was answered.
    logging.getLogger("pygls").setLevel(logging.ERROR)
    serve()
    return 0
