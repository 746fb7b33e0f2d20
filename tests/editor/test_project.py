"""The whole project's problems, mistakes in settings, and changes of the interpreter, with never a raw pop-up."""

import json
import re
import venv

import pytest
from playwright.sync_api import expect

from rankwise.rules.pages import page as rule_page
from tests.checker.projects import write
from tests.editor.workbench import overflow
from tests.lsp.scripts import GUARDED_CALLER, HELPER, PASSES_WRAPPER, PREPARED, READS_CONFIG

SETTINGS = '[project]\nname = "demo"\n\n[tool.rankwise]\nignore = ["unseded-split"]\n'
COMMENTED = PREPARED + "model.config  # rankwise: ignore[wraped-attribute]\n"
ENVIRONMENT = "an_environment_with_a_name_so_long_that_it_does_not_fit_on_one_line_of_the_page"
PROJECT = {
    "metrics.py": HELPER,
    "train.py": GUARDED_CALLER,
    "shapes.py": READS_CONFIG,
    "export.py": PASSES_WRAPPER,
    "commented.py": COMMENTED,
    "big_model.py": rule_page("device-map-auto").bad,
    "pyproject.toml": SETTINGS,
}


@pytest.fixture(scope="module")
def workbench(start_workbench, tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("project") / "demo", PROJECT)
    venv.create(folder / ENVIRONMENT, symlinks=True)
    with start_workbench(folder) as workbench:
        yield workbench


def problems(workbench, name):
    """The file's row in the Problems view."""
    return workbench.page.locator(".markers-panel .monaco-list-row[aria-level='1']", has_text=name)


def assert_no_pop_up(workbench):
    workbench.run("Notifications: Show Notifications")
    expect(workbench.page.locator(".notifications-center")).to_contain_text("No new notifications")
    workbench.page.keyboard.press("Escape")


def quick_fix(workbench, name, place, title):
    workbench.open(name)
    workbench.go_to(name, place)
    return workbench.light_bulb(title)


def test_the_project_s_problems_show_with_no_file_open(workbench):
    workbench.run("View: Focus Problems")
    workbench.run("View: Toggle Maximized Panel")
    for name in PROJECT:
        expect(problems(workbench, name)).to_be_visible()
    expect(workbench.page.locator(".tab")).to_have_count(0)
    expect(workbench.page.get_by_label("Checked 6 files in the workspace").first).to_be_visible()
    workbench.screenshots("problems")
    workbench.run("View: Toggle Maximized Panel")
    workbench.run("View: Toggle Panel Visibility")


def test_a_helper_links_to_the_script_in_which_it_hangs(workbench):
    workbench.open("metrics.py")
    workbench.page.locator(".squiggly-info").wait_for(state="attached")
    workbench.go_to("metrics.py", "dist.all_reduce")
    hover = workbench.hover()
    expect(hover).to_contain_text("a problem at train.py:7")
    workbench.screenshots("linked")
    hover.locator("a", has_text="train.py").click()
    expect(workbench.page.locator(".tab.active")).to_contain_text("train.py")
    workbench.go_to("train.py", "report(torch")
    expect(workbench.hover()).to_contain_text("There is no quick fix")
    workbench.screenshots("no-fix")
    workbench.page.keyboard.press("Escape")


def test_discarding_changes_brings_back_the_saved_file_s_problems(workbench):
    counts = workbench.page.locator("[id='status.problems']")
    workbench.open("shapes.py")
    workbench.page.locator(".squiggly-error").wait_for(state="attached")
    before = counts.inner_text()
    workbench.go_to("shapes.py", ".config")
    workbench.page.keyboard.type("module.")
    expect(counts).not_to_have_text(before, use_inner_text=True)
    workbench.run("View: Close All Editors")
    workbench.page.get_by_role("button", name="Don't Save").click()
    expect(counts).to_have_text(before, use_inner_text=True)
    assert_no_pop_up(workbench)


def test_mistyped_rules_are_corrected_from_the_light_bulb(workbench):
    action = quick_fix(workbench, "pyproject.toml", "unseded", "Change to unseeded-split")
    workbench.screenshots("mistyped-setting")
    workbench.choose(action)
    assert workbench.saved("pyproject.toml") == SETTINGS.replace("unseded", "unseeded")
    workbench.choose(quick_fix(workbench, "commented.py", "wraped", "Change to wrapped-attribute"))
    assert workbench.saved("commented.py") == COMMENTED.replace("wraped", "wrapped")
    assert_no_pop_up(workbench)


def test_an_unsafe_fix_says_what_to_check(workbench):
    quick_fix(workbench, "big_model.py", '"auto"', "(unsafe: check ")
    workbench.screenshots("unsafe-fix")
    workbench.page.keyboard.press("Escape")


def test_another_python_is_chosen_from_a_list_and_the_doctor_names_the_setting(workbench):
    workbench.run("Rankwise: Choose Python")
    choice = workbench.page.locator(".quick-input-list .monaco-list-row", has_text=ENVIRONMENT)
    expect(choice).to_contain_text(re.compile(r"Python 3\.\d+"))
    workbench.screenshots("choose-python")
    choice.click()
    expect(workbench.page.get_by_label(f"{ENVIRONMENT}/bin/python, from the setting").first).to_be_visible()
    settings = json.loads((workbench.folder / ".vscode" / "settings.json").read_text())
    assert settings == {"rankwise.python": f"${{workspaceFolder}}/{ENVIRONMENT}/bin/python"}
    workbench.page.locator(".squiggly-warning").first.wait_for(state="attached")
    assert_no_pop_up(workbench)

    workbench.run("Rankwise: Check This Machine")
    report = workbench.webview().locator("body")
    expect(report).to_contain_text("the setting rankwise.python")
    workbench.screenshots("doctor-without-torch")
    assert "--python" not in report.inner_text()
    assert overflow(report) == 0
