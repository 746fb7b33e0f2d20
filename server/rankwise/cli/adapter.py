"""`rankwise adapter`: the debug adapter, on standard input and output."""

import argparse
import asyncio
import contextlib
import os
import signal
import threading

from rankwise.dap.editor import Editor
from rankwise.dap.session import Session


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no options: everything comes in the launch request."""


def execute(arguments: argparse.Namespace) -> int:
    return asyncio.run(_serve())


async def _serve() -> int:
    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader()

    def pump() -> None:
        # A thread, because asyncio cannot wait on every kind of standard input.
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            with contextlib.suppress(OSError):
                while data := os.read(0, 1 << 16):
                    loop.call_soon_threadsafe(reader.feed_data, data)
            loop.call_soon_threadsafe(reader.feed_eof)

    threading.Thread(target=pump, daemon=True).start()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(reader.set_exception, ConnectionError()))
    # From here on a stray `print` goes to standard error, where it cannot corrupt the protocol.
    with open(os.dup(1), "wb") as protocol, contextlib.suppress(BrokenPipeError):
        os.dup2(2, 1)
        return await Session(Editor(protocol)).serve(reader)
    return 0
