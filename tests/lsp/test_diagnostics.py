import subprocess
import sys

from lsprotocol import types

from tests.lsp.client import editor_on, range_of
from tests.lsp.scripts import GUARDED_CALLER, HELPER, PASSES_WRAPPER, PREPARED, READS_CONFIG, WRAPPED


async def test_a_diagnostic_names_its_rule_and_the_related_place(editor):
    uri = editor.open("train.py", WRAPPED)
    (diagnostic,) = await editor.diagnostics(uri)
    assert (diagnostic.source, diagnostic.code) == ("rankwise", "wrapped-attribute")
    assert diagnostic.severity == types.DiagnosticSeverity.Error
    assert diagnostic.range == range_of(WRAPPED, "model.config")
    (wrap,) = diagnostic.related_information
    assert (wrap.location.uri, wrap.location.range.start.line) == (uri, 6)


async def test_typing_is_debounced_and_no_result_is_for_an_older_text(editor):
    uri = editor.open("train.py", PREPARED)
    assert await editor.rules(uri) == []
    for character in "\n" * 100 + "model.config\n":
        editor.splice(uri, len(editor.texts[uri]), len(editor.texts[uri]), character)
    (diagnostic,) = await editor.diagnostics(uri)
    assert diagnostic.range == range_of(editor.texts[uri], "model.config")
    versions = [params.version for params in editor.published if params.uri == uri]
    assert versions == sorted(versions)
    assert len(versions) < 20


async def test_a_half_typed_line_leaves_the_findings_in_place(editor):
    uri = editor.open("train.py", WRAPPED)
    assert await editor.rules(uri) == ["wrapped-attribute"]
    editor.replace(uri, "prepare(model)", "prepare(model, ")
    assert await editor.rules(uri) == ["wrapped-attribute"]


async def test_closing_takes_the_diagnostics_back(editor):
    uri = editor.open("untitled:Untitled-1", WRAPPED)
    assert await editor.rules(uri) == ["wrapped-attribute"]
    editor.close(uri)
    assert await editor.diagnostics(uri, []) == []


async def test_neither_a_change_after_the_close_nor_a_bad_path_makes_a_pop_up(editor):
    uri = editor.open("train.py", PREPARED)
    editor.close(uri)
    editor.replace(uri, "gpt2", "t5")
    editor.report("no\0path", types.FileChangeType.Created)
    assert await editor.rules(editor.open("tune.py", WRAPPED)) == ["wrapped-attribute"]
    assert editor.client.messages == []


async def test_a_file_opened_through_a_link_keeps_its_address(editor):
    editor.write("train.py", PREPARED)
    (editor.folder / "link.py").symlink_to("train.py")
    uri = editor.open("link.py", WRAPPED)
    (diagnostic,) = await editor.diagnostics(uri)
    assert diagnostic.related_information[0].location.uri == uri


async def test_a_caller_follows_the_unsaved_text_of_what_it_imports(editor):
    editor.write("metrics.py", HELPER)
    caller, helper = editor.open("train.py", GUARDED_CALLER), editor.open("metrics.py")
    await editor.diagnostics(caller, ["rank-guarded-collective"])
    editor.replace(helper, "dist.all_reduce(loss)", "print(loss)")
    await editor.diagnostics(caller, [])
    editor.close(helper)
    await editor.diagnostics(caller, ["rank-guarded-collective"])
    editor.write("metrics.py", "def report(loss): ...\n")
    await editor.diagnostics(caller, [])


async def test_a_helper_opened_alone_shows_what_its_callers_cause(editor):
    editor.write("shapes.py", READS_CONFIG)
    editor.write("train.py", PASSES_WRAPPER)
    helper = editor.open("shapes.py")
    (diagnostic,) = await editor.diagnostics(helper, ["wrapped-attribute"])
    assert (editor.folder / "train.py").as_uri() in {place.location.uri for place in diagnostic.related_information}
    editor.write("train.py", PREPARED)
    await editor.diagnostics(helper, [])
    editor.open("new.py", PASSES_WRAPPER)
    await editor.diagnostics(helper, ["wrapped-attribute"])


async def test_changed_settings_apply(editor):
    uri = editor.open("train.py", WRAPPED)
    assert await editor.rules(uri) == ["wrapped-attribute"]
    assert editor.registrations[0].registrations[0].method == types.WORKSPACE_DID_CHANGE_WATCHED_FILES
    editor.write("rankwise.toml", 'ignore = ["wrapped-attribute"]\n')
    await editor.diagnostics(uri, [])


async def test_a_helper_is_followed_into_an_editable_install_of_another_environment(project, tmp_path):
    # As setuptools installs a package from a flat layout: by an import hook, so that no folder is on the path.
    package, environment = tmp_path / "checkout" / "metrics", tmp_path / "environment"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("from metrics.reports import report\n")
    (package / "reports.py").write_text(HELPER)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    (package.parent / "pyproject.toml").write_text(
        '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
        '[project]\nname = "metrics"\nversion = "1"\n[tool.setuptools]\npackages = ["metrics"]\n'
    )
    install = ["install", "--quiet", "--no-build-isolation", "--no-index", "--prefix", environment]
    subprocess.run([sys.executable, "-m", "pip", *install, "--editable", package.parent], check=True)
    assert list(environment.glob("lib/*/site-packages/__editable__*finder.py"))

    async with editor_on(project, options={"python": str(environment / "bin" / "python")}) as editor:
        (diagnostic,) = await editor.diagnostics(editor.open("train.py", GUARDED_CALLER))
    assert diagnostic.code == "rank-guarded-collective"
    assert (package / "reports.py").as_uri() in {place.location.uri for place in diagnostic.related_information}
