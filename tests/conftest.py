import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

# The tests of these folders share something costly, a VSIX or a warm process, and so run in one process. They go first.
GROUPS = {"editor": "vsix", "install": "vsix", "ranks": "ranks"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(GROUPS.get(item.path.parent.name, item.nodeid.partition("::")[0])))
    items.sort(key=lambda item: (GROUPS.get(item.path.parent.name) != "vsix", item.path.parent.name not in GROUPS))


def pytest_configure():
    # A shell's `&` has SIGINT ignored, and so would every job that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def vsix(request, tmp_path_factory):
    """The extension for this machine, built from the working tree."""
    output = tmp_path_factory.mktemp("vsix") / "rankwise.vsix"
    subprocess.run([sys.executable, "-m", "tools.vsix", "--output", output], cwd=request.config.rootpath, check=True)
    return output


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """No test touches the user's cache. pip keeps its own, so that nothing is fetched twice."""
    with pytest.MonkeyPatch.context() as patch:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        patch.setenv("PIP_CACHE_DIR", os.environ.get("PIP_CACHE_DIR", str(caches / "pip")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
