import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from tests.editor.workbench import SCREENSHOTS, Installation, Workbench, code_server_command


@pytest.fixture(scope="session")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    missing = [name for name, found in [("code-server", code_server_command()), ("chromium", program)] if not found]
    if missing:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"The editor tests need {' and '.join(missing)} on PATH: see docs/development.md.")
    return program


@pytest.fixture(scope="session")
def installation(chromium, vsix, tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("vscode"), vsix)


@pytest.fixture(scope="module")
def start_workbench(chromium, installation):
    """Playwright holds the thread's event loop while it runs, so it ends with each module, before any async test."""

    @contextmanager
    def start(folder, ask_for_trust=False, **options):
        flags = [] if ask_for_trust else ["--disable-workspace-trust"]
        with installation.running(*flags, **options) as address:
            page = browser.new_page(viewport={"width": 1280, "height": 760})
            try:
                yield Workbench(page, address, folder)
            finally:
                page.close()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        yield start
        browser.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except Exception:
        if workbench := item.funcargs.get("workbench"):
            workbench.page.screenshot(path=SCREENSHOTS / f"failed-{item.originalname}.png")
        raise
