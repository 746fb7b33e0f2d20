"""For the scripts of a `Cluster`."""

import os
import time


def wait(name="go"):
    while not os.path.exists(os.path.join(os.environ["CLUSTER"], name)): time.sleep(0.05)  # fmt: skip # noqa: E701
