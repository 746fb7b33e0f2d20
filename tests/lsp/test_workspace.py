"""Files that are not open, findings that span files, and helpers with many importers."""

import os
import shutil
import signal
import sys

import psutil
from lsprotocol import types

from rankwise.checker.glance import MAX_LIGHT_ENTRIES, MAX_SMALL_PROJECT
from tests.checker.projects import notebook, write
from tests.lsp.client import editor_on, range_of
from tests.lsp.scripts import GUARDED_CALLER, HELPER, PASSES_WRAPPER, PREPARED, READS_CONFIG, TOO_DEEP, WRAPPED, WRITES
from tests.waiting import until

WRAPS = ["wrapped-attribute"]
MANY_IMPORTERS = {"shapes.py": READS_CONFIG} | {f"s{n}.py": PASSES_WRAPPER for n in range(MAX_LIGHT_ENTRIES + 1)}


async def test_a_workspace_is_checked_with_no_file_open_and_says_how_far_it_is(project):
    write(project, {"train.py": WRAPPED, "deep/n.ipynb": notebook("# A", WRITES), "ok.py": "", "bad.py": b"\0"})
    write(project, {".gitignore": "old.py", "old.py": WRAPPED})
    async with editor_on(project) as editor:
        await editor.diagnostics(editor.uri("train.py"), WRAPS)
        (in_cell,) = await editor.diagnostics(editor.uri("deep/n.ipynb"))
        assert in_cell.message.startswith("In cell 2:8: ")
        (unread,) = await editor.diagnostics(editor.uri("bad.py"))
        assert unread.message == "Rankwise cannot check this file: it is a binary file."
        await editor.until(lambda: editor.progress and editor.progress[-1].value["kind"] == "end")
        assert (editor.progress[0].value["kind"], len(editor.published), editor.client.messages) == ("begin", 3, [])


async def test_closed_files_follow_the_disk_and_unsaved_text(editor):
    script = editor.uri("jobs/train.py")
    editor.write("metrics.py", HELPER)
    editor.write("jobs/train.py", GUARDED_CALLER)
    await editor.diagnostics(script, ["rank-guarded-collective"])
    helper = editor.open("metrics.py")
    editor.replace(helper, "dist.all_reduce(loss)", "print(loss)")
    await editor.diagnostics(script, [])
    editor.close(helper)
    await editor.diagnostics(script, ["rank-guarded-collective"])
    shutil.rmtree(editor.folder / "jobs")
    editor.report("jobs", types.FileChangeType.Deleted)
    await editor.diagnostics(script, [])
    await editor.diagnostics(helper, [])


async def test_the_first_file_of_an_empty_workspace_is_checked(project):
    async with editor_on(project, options={"status": True}) as editor:
        await editor.until(lambda: editor.statuses)
        editor.write("train.py", WRAPPED)
        await editor.diagnostics(editor.uri("train.py"), WRAPS)


async def test_closing_a_tab_keeps_the_problems_of_the_saved_file(editor):
    editor.write("train.py", WRAPPED)
    uri = editor.open("train.py", WRAPPED + "model.dtype\n")
    await editor.diagnostics(uri, WRAPS * 2)
    editor.close(uri)
    await editor.diagnostics(uri, WRAPS)
    assert all(params.diagnostics for params in editor.published if params.uri == uri)


async def test_the_scope_can_be_narrowed_and_widened(project):
    write(project, {"train.py": WRAPPED, "tune.py": WRAPPED})
    async with editor_on(project, options={"scope": "openFiles"}) as editor:
        uri = editor.open("train.py")
        await editor.diagnostics(uri, WRAPS)
        editor.close(uri)
        await editor.diagnostics(uri, [])
        assert {params.uri for params in editor.published} == {uri}
        for scope, rules in [("workspace", WRAPS), ("openFiles", [])]:
            settings = types.DidChangeConfigurationParams({"rankwise": {"scope": scope}})
            editor.client.workspace_did_change_configuration(settings)
            await editor.diagnostics(editor.uri("tune.py"), rules)


async def test_a_workspace_behind_a_link_keeps_its_addresses(project, tmp_path):
    write(project, {"train.py": WRAPPED})
    (tmp_path / "link").symlink_to(project)
    async with editor_on(tmp_path / "link") as editor:
        await editor.diagnostics(editor.uri("train.py"), WRAPS)


async def test_a_very_large_workspace_is_checked_from_the_top_and_says_so(project):
    write(project, {"z.py": WRAPPED} | {f"deep/{n}.py": "" for n in range(5000)})
    async with editor_on(project, options={"status": True}) as editor:
        await editor.diagnostics(editor.uri("z.py"), WRAPS)
        assert editor.statuses[-1].leftOut[0].startswith("Of 5,001 files, the 5,000 nearest the top are checked")


async def test_the_status_says_what_was_not_followed_until_that_is_mended(project):
    write(project, {"deep.py": TOO_DEEP})
    for _ in ("first", "from the cache"):
        async with editor_on(project, options={"status": True}) as editor:
            await editor.until(lambda: editor.statuses and editor.statuses[-1].leftOut)
            assert (
                editor.statuses[-1].leftOut[0].startswith("Not followed: calls that are more than 48 deep, at deep.py")
            )
            editor.open("deep.py", "")
            await editor.until(lambda: not editor.statuses[-1].leftOut)


async def test_a_helper_with_a_collective_and_the_script_that_guards_it_link_to_each_other(editor):
    editor.write("metrics.py", HELPER)
    editor.write("train.py", GUARDED_CALLER)
    (in_script,) = await editor.diagnostics(editor.uri("train.py"), ["rank-guarded-collective"])
    (in_helper,) = await editor.diagnostics(editor.uri("metrics.py"), ["rank-guarded-collective"])
    assert (in_helper.range, in_helper.severity) == (range_of(HELPER, "dist.all_reduce(loss)"), 3)
    assert in_helper.related_information[0].location == types.Location(editor.uri("train.py"), in_script.range)
    assert types.Location(editor.uri("metrics.py"), in_helper.range) in locations(in_script)
    editor.write("train.py", GUARDED_CALLER.replace("ones(1))", "ones(1))  # rankwise: ignore"))
    await editor.diagnostics(editor.uri("metrics.py"), [])


async def test_every_script_whose_helper_misuses_its_wrapper_is_marked_at_the_call(editor):
    for name, text in MANY_IMPORTERS.items():
        editor.write(name, text)
    for name in list(MANY_IMPORTERS)[1:]:
        (in_script,) = await editor.diagnostics(editor.uri(name), WRAPS)
        assert (in_script.range, in_script.severity) == (range_of(PASSES_WRAPPER, "width(model)"), 1)
        assert in_script.message.startswith("This call leads to a problem at shapes.py:2. ")
    helper = editor.open("shapes.py")
    (in_helper,) = await editor.diagnostics(helper, WRAPS)
    assert {place.uri for place in locations(in_helper)} == set(map(editor.uri, MANY_IMPORTERS)) - {helper}
    assert locations(in_script) == [types.Location(helper, in_helper.range)]


def locations(diagnostic):
    return [place.location for place in diagnostic.related_information]


async def test_an_edited_helper_waits_for_no_importer_and_its_fix_is_safe_only_once_checked(project):
    write(project, MANY_IMPORTERS)
    async with editor_on(project) as editor:
        helper = editor.open("shapes.py")
        await editor.diagnostics(helper, WRAPS)
        await editor.until(lambda: editor.progress and editor.progress[-1].value["kind"] == "end")
        (background,) = psutil.Process(editor.pid).children()
        background.suspend()
        try:
            editor.replace(helper, "def width(model):", "# Sizes\n\ndef width(model):  # of a layer")
            (moved,) = await editor.diagnostics(helper)
            assert moved.range == range_of(editor.texts[helper], "model.config")
            fix, _ = await editor.actions(helper, "config")
            assert (fix.is_preferred, fix.title.endswith("(result not checked yet)")) == (False, True)
            assert await editor.actions(editor.open("ok.py", PREPARED), "torch", only=["source.fixAll"]) == []
            await editor.actions(helper, "config")
            count = len(editor.published)
        finally:
            background.resume()
        while not (checked := (await editor.actions(helper, "config"))[0]).is_preferred:
            await editor.until(lambda count=count: len(editor.published) > count)
            count += 1
        assert (checked.edit, f"{checked.title} (result not checked yet)") == (fix.edit, fix.title)
        (fix_all,) = await editor.actions(helper, "config", only=["source.fixAll"])
        editor.apply(fix_all)
        await editor.diagnostics(helper, [])
        await editor.diagnostics(editor.uri("s0.py"), [])


async def test_in_a_large_project_nothing_is_said_of_a_helper_that_its_caller_guards(project):
    helper = "import torch\ndef save():\n    print(torch.distributed.get_rank())\n    torch.save(1, 'a.pt')\n"
    caller = GUARDED_CALLER.replace("report(torch.ones(1))", "save()").replace("report", "save")
    write(project, {f"{n}.py": "" for n in range(MAX_SMALL_PROJECT)} | {"metrics.py": helper, "train.py": caller})
    async with editor_on(project) as editor:
        uri = editor.open("metrics.py")
        await editor.until(lambda: editor.progress and editor.progress[-1].value["kind"] == "end")
        editor.replace(uri, "def save", "\ndef save")
        await editor.diagnostics(uri)
        assert not any(params.diagnostics for params in editor.published)
        editor.write("train.py", "")
        await editor.diagnostics(uri, ["write-on-every-rank"])


async def test_the_editor_and_the_command_line_share_the_cache(project, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write(project, {"train.py": WRAPPED})
    async with editor_on(project) as editor:
        await editor.diagnostics(editor.uri("train.py"), WRAPS)
        until(lambda: list(tmp_path.glob("cache/rankwise/" + "?" * 32 + ".*")), "the cache is written")
    script = "import sys; from rankwise.cli.main import main; sys.modules['rankwise.rules.program'] = None; "
    with psutil.Popen([sys.executable, "-c", script + "sys.exit(10 + main(['check']))"], cwd=project) as check:
        assert check.wait() == 11


async def test_a_killed_background_is_started_again_and_none_outlives_the_server(project):
    async with editor_on(project) as editor:
        (first,) = psutil.Process(editor.pid).children()
        os.kill(first.pid, signal.SIGKILL)
        editor.write("train.py", WRAPPED)
        await editor.diagnostics(editor.uri("train.py"), WRAPS)
        (second,) = psutil.Process(editor.pid).children()
    until(lambda: not second.is_running() or second.status() == psutil.STATUS_ZOMBIE, "the background ends")
