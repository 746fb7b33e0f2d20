"""A real VS Code (code-server) in a real browser, driven as a user would drive it."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect

from tests.waiting import PATIENCE, until

SCREENSHOTS = Path(__file__).parents[2] / "build" / "screenshots"
THEMES = {"light": ".monaco-workbench.vs", "dark": ".monaco-workbench.vs-dark"}
SETTINGS = {
    "chat.disableAIFeatures": True,
    "editor.cursorBlinking": "solid",
    "editor.minimap.enabled": False,
    "editor.stickyScroll.enabled": False,
    "extensions.ignoreRecommendations": True,
    "files.autoSave": "off",
    "files.hotExit": "off",
    "git.enabled": False,
    "remote.autoForwardPorts": False,
    "window.autoDetectColorScheme": True,
    "workbench.editor.enablePreview": False,
    "workbench.reduceMotion": "on",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "workbench.startupEditor": "none",
    "workbench.tips.enabled": False,
}

expect.set_options(timeout=PATIENCE * 1000)


def code_server_command():
    """None if there is no code-server. conda-forge's wrapper script would take the first Node.js on PATH."""
    program = shutil.which("code-server")
    if program is None:
        return None
    prefix = Path(program).parents[1]
    entry = prefix / "share" / "code-server" / "out" / "node" / "entry.js"
    return [prefix / "bin" / "node", entry] if entry.exists() else [program]


def overflow(body):
    """By how many pixels a webview's page, or code on it, is wider than the room that it has."""
    parts = "[body.ownerDocument.documentElement, ...body.querySelectorAll('pre, pre *')]"
    return body.evaluate(f"body => Math.max(...{parts}.map(part => part.scrollWidth - part.clientWidth))")


class Installation:
    """A code-server profile with the VSIX and no other extension."""

    def __init__(self, home, vsix):
        self._home = home
        self._command = [
            *code_server_command(),
            "--config",
            home / "config.yaml",
            "--extensions-dir",
            home / "extensions",
        ]
        # VSCODE_CLI keeps VS Code from replacing this environment with a login shell's.
        self._environment = {**os.environ, "VSCODE_CLI": "1", "EXTENSIONS_GALLERY": "{}", "XDG_DATA_HOME": str(home)}
        for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "VSCODE_IPC_HOOK_CLI"):
            self._environment.pop(name, None)
        install = [*self._command, "--user-data-dir", home / "data", "--install-extension", vsix]
        subprocess.run(install, env=self._environment, check=True, capture_output=True)

    @contextmanager
    def running(self, *flags, settings=(), environment=()):
        """Gives the address, on this machine's loopback."""
        data, log = self._home / "data", self._home / "code-server.log"
        (data / "User").mkdir(parents=True, exist_ok=True)
        (data / "User" / "settings.json").write_text(json.dumps({**SETTINGS, **dict(settings)}))
        command = [*self._command, "--user-data-dir", data, "--bind-addr", "127.0.0.1:0", "--auth", "none", *flags]
        command += ["--disable-telemetry", "--disable-update-check", "--disable-proxy"]
        with log.open("w") as output:
            process = subprocess.Popen(
                command,
                env={**self._environment, **dict(environment)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            yield until(lambda: re.search(r"http://127\.0\.0\.1:\d+/", log.read_text()), "code-server")[0]
        finally:
            # The whole group, since language servers outlive the browser.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


class Workbench:
    """One window, on one folder."""

    def __init__(self, page, address, folder):
        self.page = page
        self.folder = folder
        self.status = page.locator(".statusbar-item", has_text="Rankwise (Python")
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(f"{address}?folder={folder}", wait_until="commit")
        page.locator(".explorer-item").first.wait_for()

    def pick(self, typed, row=None, timeout=None):
        """Types into the open quick pick, and takes a row."""
        self.page.locator(".quick-input-box input").fill(typed, timeout=timeout)
        self.page.locator(".quick-input-list .monaco-list-row", has_text=row or typed).first.click(timeout=timeout)

    def _palette(self, typed, row=None):
        """VS Code closes the palette when something else claims the focus. A user then opens it again."""

        def picked():
            self.page.keyboard.press("F1")
            with suppress(PlaywrightTimeout):
                self.pick(typed, row, timeout=10_000)
                return True

        until(picked, f"{typed} in the palette")

    def run(self, command):
        self._palette(f">{command}", command)

    def open(self, name):
        self._palette(name)
        expect(self.page.locator(".editor-group-container.active .tab.active")).to_contain_text(name)
        self.page.locator(".editor-group-container.active .view-line, .notebookOverlay .view-line").first.wait_for()

    def go_to(self, name, text):
        """Puts the cursor in the open script, just inside the first `text`."""
        before = (self.folder / name).read_text().partition(text)[0].split("\n")
        line, column = len(before), len(before[-1]) + 2
        self._palette(f":{line}:{column}", f"line {line}")
        expect(self.page.locator(".statusbar")).to_contain_text(f"Ln {line}, Col {column}")

    def saved(self, name):
        """Saves the open file once it has been changed, and gives its text."""
        tab = self.page.locator(".editor-group-container.active .tab.active")
        expect(tab).to_have_class(re.compile(r"\bdirty\b"))
        self.page.keyboard.press("Control+s")
        expect(tab).not_to_have_class(re.compile(r"\bdirty\b"))
        return (self.folder / name).read_text()

    def hover(self):
        """Of the place of the cursor."""
        self.page.mouse.move(0, 0)
        self.page.keyboard.press("Control+k")
        self.page.keyboard.press("Control+i")
        return self.page.locator(".monaco-hover:visible")

    def squiggles(self):
        return self.page.locator(".squiggly-error:visible, .squiggly-warning:visible")

    def light_bulb(self, title):
        """Opens it, and gives the row of an action."""
        self.page.locator(".monaco-editor [class*=codicon][class*=light][class*=bulb]:visible").first.click()
        action = self.page.locator(".action-widget .monaco-list-row", has_text=title).first
        action.wait_for()
        return action

    def choose(self, action):
        """Takes an action that leaves nothing to underline."""
        # The menu ignores the mouse until it has moved.
        action.hover(force=True)
        action.click()
        expect(self.squiggles()).to_have_count(0)

    def webview(self):
        return self.page.frame_locator("iframe.webview.ready:visible").frame_locator("#active-frame")

    def screenshots(self, name):
        """Leaves a light and a dark picture in build/screenshots, for a person to look at."""
        self.page.mouse.move(0, 0)
        for theme in ("dark", "light"):
            self.page.emulate_media(color_scheme=theme)
            self.page.locator(THEMES[theme]).wait_for()
            # Nothing says when the new colours have reached the tokens and the webviews. No assertion rests on this.
            self.page.wait_for_timeout(700)
            self.page.screenshot(path=SCREENSHOTS / f"{name}-{theme}.png")
