"""The server's end of the process that does the slow checking. As a thread it would compete for Python's one lock."""

import asyncio
import json
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO

from rankwise.checker.survey import News

# `-I` keeps the working folder, which may be the user's project, off the path. The server's own path is passed on.
_PROGRAM = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from rankwise.lsp.worker import main; main()"


class Background:
    def __init__(self, hear: Callable[[int, News], None], ended: Callable[[int], None]) -> None:
        """Both are called on the event loop: `hear` with a count of changes, `ended` with an exit status."""
        flags = ["-I", *(["-S"] * sys.flags.no_site), *(["-B"] * sys.dont_write_bytecode)]
        flags += ["-X", f"pycache_prefix={sys.pycache_prefix}"] if sys.pycache_prefix else []
        command = [sys.executable, *flags, "-c", _PROGRAM, json.dumps([entry for entry in sys.path if entry])]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._hear = hear
        self._ended = ended
        self._loop = asyncio.get_running_loop()
        self._writer = ThreadPoolExecutor(1, "background")
        self._is_stopped = False
        threading.Thread(target=self._listen, args=[self._process.stdout], daemon=True).start()

    def tell(self, changes: int, name: str, *arguments: object) -> None:
        """Calls a method of the worker or its survey. Never waits."""
        if not self._is_stopped:
            self._writer.submit(self._write, self._process.stdin, pickle.dumps((changes, name, arguments)))

    def stop(self) -> None:
        self._is_stopped = True
        self._writer.shutdown(wait=False, cancel_futures=True)
        self._process.kill()

    def _write(self, pipe: IO[bytes] | None, data: bytes) -> None:
        assert pipe is not None
        pipe.write(data)
        pipe.flush()

    def _listen(self, pipe: IO[bytes]) -> None:
        # The loop is closed once the server is on its way out.
        with suppress(RuntimeError):
            with suppress(EOFError, pickle.UnpicklingError):
                while True:
                    self._loop.call_soon_threadsafe(self._hear, *pickle.load(pipe))
            self._process.kill()
            status = self._process.wait()
            if not self._is_stopped:
                self._loop.call_soon_threadsafe(self._ended, status)
