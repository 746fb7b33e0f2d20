"""Sessions on ranks without torch, which start in a moment and run on any Python."""

import sys

from tests.dap.client import SCRIPTS


def launch(client, folder, scene, marks=(), ranks=2, **configuration):
    arguments = [str(ranks), str(SCRIPTS / "plain.py"), *scene.split()]
    defaults = {"program": str(SCRIPTS / "start.py"), "launcher": "python", "python": sys.executable}
    client.launch("plain.py", marks, **{**defaults, "args": arguments, "cwd": str(folder), **configuration})
