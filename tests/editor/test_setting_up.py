"""How the extension finds Python, and what it does in a workspace that is not trusted."""

import json
import shlex
import sys

import pytest
from playwright.sync_api import expect

from tests.editor.workbench import overflow
from tests.lsp.scripts import WRAPPED


@pytest.fixture(scope="module")
def workbench(start_workbench, tmp_path_factory):
    folder = tmp_path_factory.mktemp("setting_up") / "cloned"
    python = folder / ".venv" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\ntouch {shlex.quote(str(folder / "ran"))}\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    (folder / ".vscode").mkdir()
    set_python(folder, str(python))
    (folder / "train.py").write_text(WRAPPED)
    settings = {"security.workspace.trust.startupPrompt": "never"}
    environment = {"VIRTUAL_ENV": str(folder / ".venv"), "CONDA_PREFIX": sys.prefix}
    with start_workbench(folder, ask_for_trust=True, settings=settings, environment=environment) as workbench:
        yield workbench


def set_python(folder, python):
    (folder / ".vscode" / "settings.json").write_text(json.dumps({"rankwise.python": python}))


def test_the_workspace_s_python_runs_only_once_trusted_and_a_missing_one_is_explained(workbench):
    workbench.open("train.py")
    workbench.page.locator(".squiggly-error").wait_for(state="attached")
    expect(workbench.page.locator(".statusbar")).to_contain_text("Restricted Mode")
    assert not (workbench.folder / "ran").exists()

    workbench.run("Workspaces: Manage Workspace Trust")
    workbench.page.get_by_role("button", name="Trust", exact=True).click()
    expect(workbench.page.get_by_label("from the setting rankwise.python").first).to_be_visible()
    assert (workbench.folder / "ran").exists()

    set_python(workbench.folder, "/no/such/python")
    message = workbench.page.locator(".notification-toast", has_text="Rankwise needs Python 3.10 or newer")
    expect(message).to_contain_text("/no/such/python")
    expect(workbench.page.locator(".statusbar")).to_contain_text("Rankwise: no Python")
    workbench.screenshots("no-python")
    message.get_by_role("button", name="Choose Python").click()
    workbench.pick("Choose automatically")
    expect(workbench.status).to_be_visible()


def test_the_walkthrough_opens(workbench):
    workbench.run("View: Toggle Primary Side Bar Visibility")
    workbench.run("Welcome: Open Walkthrough")
    workbench.pick("Get started with Rankwise")
    expect(workbench.page.locator(".getting-started-step")).to_have_count(3)
    expect(workbench.webview().locator("body")).to_contain_text("push_to_hub")
    workbench.screenshots("walkthrough")
    assert overflow(workbench.webview().locator("body")) == 0
    workbench.page.locator(".getting-started-step").nth(1).click()
    expect(workbench.webview().locator("body")).to_contain_text("launch.json")
    workbench.screenshots("walkthrough-debug")
    assert overflow(workbench.webview().locator("body")) == 0
