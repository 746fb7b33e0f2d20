import importlib.metadata
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from rankwise.checker.files import Files
from rankwise.checker.layout import Layout
from tests.checker.projects import write


def find(folder, importer, name, python=None):
    found = Layout(Files(), [folder], python).modules.find(
        name.lstrip("."), len(name) - len(name.lstrip(".")), folder / importer
    )
    return found and found.relative_to(folder).as_posix()


@pytest.mark.parametrize(
    ("files", "name", "expected"),
    [
        ("scripts/train.py scripts/tools.py tools.py", "tools", "scripts/tools.py"),
        ("scripts/train.py lib/io.py", "lib.io", "lib/io.py"),
        ("scripts/train.py lib/io.py", "lib", "lib"),
        ("scripts/train.py src/lib/__init__.py", "lib", "src/lib/__init__.py"),
        ("train.py lib.py lib/__init__.py", "lib", "lib/__init__.py"),
        ("train.py lib.py lib/data.py", "lib", "lib.py"),
        ("a/pkg/sub/m.py a/pkg/__init__.py a/pkg/sub/__init__.py a/pkg/x.py", "pkg.x", "a/pkg/x.py"),
        ("pkg/sub/m.py pkg/x.py", "..x", "pkg/x.py"),
        ("pkg/m.py pkg/__init__.py", ".", "pkg/__init__.py"),
        ("pkg/train.py pkg/__init__.py pkg/sibling.py", "sibling", "pkg/sibling.py"),
        ("pkg/m.py pkg/__init__.py pkg/logging.py", "logging", None),
        ("pkg/m.py pkg/__init__.py pkg/deepspeed.py", "deepspeed", None),
        ("pkg/datasets.py pkg/__init__.py", "datasets", None),
        ("train.py torch/example.py", "torch", None),
        ("train.py datasets/a.csv", "datasets", None),
        ("train.py", "." * 50 + "x", None),
    ],
)
def test_an_import_means_the_file_that_python_would_take(tmp_path, files, name, expected):
    write(tmp_path, dict.fromkeys(files.split(), ""))
    assert find(tmp_path, files.split()[0], name) == expected


@pytest.mark.parametrize(
    "addition",
    [
        "sys.path.insert(0, os.path.join(os.path.dirname(__file__), '..', 'third', 'party'))",
        "sys.path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + '/third/party')",
        "FILE = Path(__file__).resolve()\nROOT = FILE.parents[1] / 'third'\nif x: sys.path.append(str(ROOT / 'party'))",
        "sys.path.append('../third/party')  # relative to the script",
        "sys.path += [\n    'third/party',\n]",
        "sys.path = ['third/party'] + sys.path",
    ],
)
def test_folders_added_to_sys_path_are_searched(tmp_path, addition):
    write(tmp_path, {"scripts/train.py": addition, "scripts/other.py": "# " + addition[:20], "third/party/x.py": ""})
    assert find(tmp_path, "scripts/train.py", "x") == "third/party/x.py"
    assert find(tmp_path, "scripts/other.py", "x") is None


@pytest.fixture
def environment(tmp_path):
    """The interpreter and site-packages of an environment that is not ours."""
    venv.create(tmp_path / "env", symlinks=True)
    write(tmp_path, {"app/train.py": "", "elsewhere/kit/__init__.py": "raise SystemExit", "elsewhere/kit/io.py": ""})
    return tmp_path / "env/bin/python", next(tmp_path.glob("env/lib/*/site-packages"))


def test_an_editable_install_by_path_is_found(tmp_path, environment):
    python, site = environment
    write(site, {"kit.pth": f"# comment\n{tmp_path / 'elsewhere'}\n"})
    assert find(tmp_path, "app/train.py", "kit.io", python) == "elsewhere/kit/io.py"
    write(tmp_path, {"app/train.py": "import kit.io"})
    entries = Layout(Files(), [tmp_path / "app"], python).entries(tmp_path / "elsewhere/kit/io.py")
    assert entries[1:] == [tmp_path / "app/train.py"]


def test_an_editable_install_by_import_hook_is_found_through_jedi(tmp_path, environment):
    python, site = environment
    hook = f"""
import importlib.util, sys
class Finder:
    def find_spec(name, *_):
        if name == 'kit':
            return importlib.util.spec_from_file_location(name, {str(tmp_path / "elsewhere/kit/__init__.py")!r})
sys.meta_path.append(Finder)
"""
    write(site, {"kit.pth": "import __editable___kit_finder\n", "__editable___kit_finder.py": hook})
    assert find(tmp_path, "app/train.py", "kit.io", python) == "elsewhere/kit/io.py"


def test_an_ordinary_install_is_found_only_on_request(tmp_path, environment):
    python, site = environment
    write(site, {"plain/__init__.py": "", "plain/base.py": ""})
    modules = Layout(Files(), [tmp_path], python).modules
    assert modules.find("plain.base", 0, tmp_path / "app/train.py") is None
    assert modules.find_installed("plain.base", tmp_path / "app/train.py") == site / "plain/base.py"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"app/hydra.py": ""}, "app/hydra.py"),
        ({"app/hydra/__init__.py": "from hydra.heads import Learner"}, "app/hydra/__init__.py"),
        ({"hydra.py": ""}, "hydra.py"),
        ({"hydra.py": "", "env/SITE/hydra/__init__.py": ""}, None),
        ({"app/hydra.py": "", "env/SITE/hydra/__init__.py": ""}, "app/hydra.py"),
        ({"app/hydra.py": "def compose():\n    import hydra\n"}, None),
        ({"app/hydra/__init__.py": "__version__ = '1.3'"}, None),
        ({"app/hydra/launcher.py": ""}, None),
        ({"app/tools/hydra.py": ""}, None),
    ],
)
def test_an_own_module_hides_a_library_where_python_would_take_it(tmp_path, environment, files, expected):
    python, site = environment
    write(tmp_path, {name.replace("env/SITE", str(site)): text for name, text in files.items()})
    modules = Layout(Files(), [tmp_path], python).modules
    found = modules.find("hydra", 0, tmp_path / "app/tools/log.py", tmp_path / "app/train.py")
    assert found == (expected and tmp_path / expected)


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("pytorch_lightning-2.5.1.dist-info", (2, 5, 1)),
        ("PyTorch_Lightning-2.6.0.dev0+cpu.dist-info", (2, 6, 0)),
        ("pytorch_lightning-1.9-py3.10.egg-info", (1, 9)),
        ("pytorch_lightning_bolts-0.3.dist-info lightning-2.0.dist-info", None),
        ("pytorch_lightning-1.9.dist-info pytorch_lightning-2.0.dist-info", None),
    ],
)
def test_a_release_is_read_from_the_environment(tmp_path, environment, folders, expected):
    python, site = environment
    write(site, {f"{folder}/METADATA": "" for folder in folders.split()})
    modules = Layout(Files(), [tmp_path], python).modules
    assert modules.version("pytorch-lightning", tmp_path / "app/train.py") == expected


def test_the_release_of_an_installed_library_is_that_of_its_metadata(tmp_path):
    release = Layout(Files(), [tmp_path], Path(sys.executable)).modules.version("pygls", tmp_path / "train.py")
    assert ".".join(map(str, release)) == importlib.metadata.version("pygls")


def test_a_plain_check_loads_no_heavy_library(tmp_path):
    write(tmp_path, {"train.py": "import os, torch, pytest, absent\nabsent.run(pytest.x, os.x, torch.x)\n"})
    script = "import sys; from rankwise.cli.main import main; main(['check']); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert not {"jedi", "libcst", "pygls", "torch", "pathspec", "yaml", "multiprocessing"} & set(output.split())
