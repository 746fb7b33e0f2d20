import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def vsix(request, tmp_path_factory):
    """The extension for this machine, built from the working tree."""
    output = tmp_path_factory.mktemp("vsix") / "rankwise.vsix"
    subprocess.run([sys.executable, "-m", "tools.vsix", "--output", output], cwd=request.config.rootpath, check=True)
    return output
