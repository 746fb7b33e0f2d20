"""For the scripts of a `Cluster`."""

import os
import time


def wait(name="go"):
    """It calls no Python code, so that it is on top of the stack at any look."""
    path = f"{os.environ['CLUSTER']}/{name}"
    while not os.access(path, os.F_OK): time.sleep(0.05)  # fmt: skip # noqa: E701
