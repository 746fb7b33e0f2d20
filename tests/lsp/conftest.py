import pytest

from tests.lsp.client import editor_on


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my prôject"
    folder.mkdir()
    (folder / "pyproject.toml").touch()
    return folder


@pytest.fixture(scope="module")
async def running_editor(tmp_path_factory):
    async with editor_on(tmp_path_factory.mktemp("first")) as editor:
        yield editor


@pytest.fixture
def editor(running_editor, project):
    """A module's tests share one server, each in a workspace of its own."""
    running_editor.move_to(project)
    return running_editor
