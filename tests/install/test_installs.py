"""The VSIX on each bare Python at hand, and the Python package outside the checkout. None of them has torch."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import requires
from pathlib import Path
from subprocess import PIPE

import pytest
from packaging.requirements import Requirement

from rankwise import __version__
from tests.dap.client import SCRIPTS, Client
from tests.dap.plain import launch
from tests.lsp.client import editor_on
from tests.lsp.scripts import WRITES
from tools.pythons import SUPPORTED, at_hand
from tools.vsix import wheels

ROOT = Path(__file__).parents[2]
PYTHONS = at_hand()
SAVES_ON_MAIN = """\
import torch
from accelerate import Accelerator

accelerator = Accelerator()
model = accelerator.prepare(torch.nn.Linear(1, 1))
if accelerator.is_main_process:
    accelerator.save_state("checkpoint")
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def bare_environment(python, folder):
    run(python, "-m", "venv", "--without-pip", folder)
    return folder / "bin" / "python"


async def assert_it_works(rankwise, python, folder):
    folder.mkdir()
    (folder / "train.py").write_text(WRITES)
    checked = subprocess.run([*rankwise, "check", "--output-format", "json"], cwd=folder, capture_output=True)
    assert [finding["rule"] for finding in json.loads(checked.stdout)] == ["write-on-every-rank"]
    (folder / "fsdp.yaml").write_text("{distributed_type: FSDP}")
    (folder / "saves.py").write_text(SAVES_ON_MAIN)
    checked = subprocess.run([*rankwise, "check", "saves.py"], cwd=folder, capture_output=True, text=True)
    assert "fsdp.yaml" in checked.stdout
    (folder / "fsdp.yaml").unlink()
    assert "What happens" in run(*rankwise, "rule", "write-on-every-rank")

    async with editor_on(folder, command=[*rankwise, "server"], options={"python": str(python)}) as editor:
        uri = editor.open("train.py")
        editor.apply((await editor.actions(uri, "torch.save"))[0])
        assert "if accelerator.is_main_process:" in editor.texts[uri]

    client = Client([*rankwise, "adapter"])
    try:
        launch(client, folder, "count", ["print"], python=str(python))
        client.next_stop()
        assert client.console("total") == "ranks 0-1: 10"
    finally:
        assert client.close() == ("", [])

    job = [python, SCRIPTS / "start.py", "2", SCRIPTS / "plain.py", "show"]
    run(*rankwise, "run", "--report", "report.json", "--", *job, cwd=folder)
    report = json.loads((folder / "report.json").read_text())
    assert (report["verdict"], len(report["ranks"])) == ("ok", 2)

    with subprocess.Popen([python, "-c", "print(flush=True)\ninput()"], stdin=PIPE, stdout=PIPE) as unwatched:
        unwatched.stdout.readline()
        inspected = run(*rankwise, "inspect", str(unwatched.pid), env={"PATH": os.defpath})
        unwatched.communicate(b"\n")
    assert "<string>:2 in <module>" in inspected, "py-spy comes with it"


@pytest.fixture(scope="module")
def extension(vsix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    with zipfile.ZipFile(vsix) as archive:
        for entry in archive.infolist():  # With their modes, as VS Code does.
            Path(archive.extract(entry, folder)).chmod(entry.external_attr >> 16 & 0o777 or 0o644)
    return folder / "extension"


@pytest.mark.parametrize("version", SUPPORTED)
async def test_the_vsix_works_on_a_bare_python_and_adds_nothing_to_it(extension, version, tmp_path):
    if version not in PYTHONS:
        pytest.skip(f"There is no python{version} on PATH.")
    python = bare_environment(PYTHONS[version], tmp_path / "environment")
    before = sorted((tmp_path / "environment").rglob("*"))
    await assert_it_works([python, "-I", "-S", extension / "bundled" / "libs"], python, tmp_path / "project")
    assert sorted((tmp_path / "environment").rglob("*")) == before


def test_the_vsix_holds_what_its_manifest_names_and_every_licence(extension):
    manifest = (extension / "package.json").read_text()
    assert json.loads(manifest)["version"] == __version__
    for name in re.findall(r'"(?:\./)?((?:client|dist|snippets)/[^" ]+)"', manifest):
        assert (extension / name).is_file()
    notices = (extension / "ThirdPartyNotices.txt").read_text().lower().replace("_", "-")
    for name in [*pinned(), "vscode-languageclient"]:
        assert f"\n{name} " in notices
    assert "MIT License" in (extension / "LICENSE.txt").read_text()


def pinned():
    return dict(re.findall(r"^([\w-]+)==(\S+)", wheels.PINS.read_text(), re.MULTILINE))


def test_the_pins_meet_the_package_s_requirements():
    for requirement in map(Requirement, requires("rankwise")):
        if not requirement.marker or requirement.marker.evaluate({"python_version": SUPPORTED[0], "extra": ""}):
            assert pinned()[requirement.name] in requirement.specifier


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit, so that what is not yet committed is tested too."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    run("git", *identity, "commit", "--message", "The working tree", cwd=folder)
    return folder


@pytest.mark.parametrize("origin", ["wheel", "git"])
async def test_the_package_installs_without_node_or_torch(repository, origin, tmp_path):
    python = bare_environment(sys.executable, tmp_path / "environment")
    programs = tmp_path / "programs"
    programs.mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    only_git = {**os.environ, "PATH": str(programs)}
    package = f"git+{repository.as_uri()}"
    if origin == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, repository, env=only_git)
        (package,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", package, env=only_git)
    assert not list(python.parents[1].glob("lib/*/site-packages/torch"))
    await assert_it_works([python.with_name("rankwise")], python, tmp_path / "project")
