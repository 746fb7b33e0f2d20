"""Explain This Log, Inspect Running Job, and the page that shows their reports."""

import json
import os
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.editor.workbench import overflow
from tests.explain.made_up import LOST, Job, steps, torchrun, traceback, watchdog, write_dumps
from tests.runtime.processes import Marked
from tests.waiting import until

SCRIPT = "".join(f"step_{row} = {row}\n" for row in range(1, 100))
HANG = """\
import pathlib, torch, torch.distributed as dist

dist.init_process_group("gloo")
loss = torch.ones(1)
pathlib.Path(f"ready{dist.get_rank()}").touch()
if dist.get_rank() == 0:
    dist.all_reduce(loss)
dist.barrier()
"""
MARKUP = "ValueError: <img src=x> [run](command:workbench.action.quit) </pre><h1>mine</h1>"
PLACE = {"filename": "/home/me/code/train.py", "row": 31, "function": "main"}
FINDING = {
    "rule": "missing-set-epoch",
    "message": "No `set_epoch`.",
    "filename": PLACE["filename"],
    "location": {"row": 9},
}
OBSERVED = {"ranks": [0, 1], "names": [], "place": PLACE, "remedy": "Mend `it`.", "finding": None}
VERIFIED = {
    "verdict": "ok",
    "ranks": [],
    "text": "",
    "verified": "2 observations. Verified in 18 steps on 2 ranks: replicas agree.",
    "observations": [
        {**OBSERVED, "kind": "repeated-order", "step": 7, "message": "Pass 2 has the same order.", "finding": FINDING},
        {**OBSERVED, "kind": "non-finite", "step": 13, "message": "NaN first appears in `<img src=x>`."},
    ],
}
CRASH = steps(3) + traceback(LOST, 0, call="all_reduce") + traceback(MARKUP, 1, row=12) + torchrun({0: 1, 1: 1})


@pytest.fixture(scope="module")
def workbench(start_workbench, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports") / "run"
    (folder / "code").mkdir(parents=True)
    (folder / "code" / "train.py").write_text(SCRIPT)
    (folder / "slurm-7.out").write_text(CRASH)
    (folder / "healthy.log").write_text(steps(3))
    (folder / "two.log").write_text(traceback("MemoryError", 1) + "".join(watchdog(rank) for rank in (0, 2, 3)))
    (folder / "verified.json").write_text(json.dumps(VERIFIED))
    job = Job(1024, 12, width=8)
    usual = job.program()
    odd = [*usual[:9], (False, "broadcast", 2, 20)]
    programs = ((odd, 1) if rank == 700 else (usual, 3 if rank // 8 == 87 else 1) for rank in range(1024))
    write_dumps(folder / "dumps", (job.dump(rank, *program) for rank, program in enumerate(programs)))
    with start_workbench(folder) as workbench:
        yield workbench


def test_an_open_log_with_links_into_the_workspace_and_into_the_log(workbench):
    workbench.open("slurm-7.out")
    workbench.run("Rankwise: Explain This Log")
    page = workbench.webview()
    expect(page.locator("h1")).to_have_text(
        "Failure: rank 1 failed first: it raised ValueError at train.py:12 in <module>."
    )
    expect(page.locator("pre")).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("dd").first).to_contain_text("rank 1 on node1 (pid 7001)")
    workbench.screenshots("report-failure")
    assert overflow(page.locator("body")) == 0
    # The job ran in /home/me, which is not on this machine.
    page.locator("dd").get_by_role("link", name="train.py:12").click()
    expect(workbench.page.locator(".editor-group-container.active .tab.active")).to_contain_text("train.py")
    expect(workbench.page.locator(".statusbar")).to_contain_text("Ln 12,")
    page.get_by_role("link", name="line 10", exact=True).click()
    expect(workbench.page.locator(".editor-group-container.active .tab.active")).to_contain_text("slurm-7.out")
    expect(workbench.page.locator(".statusbar")).to_contain_text("Ln 10,")


def test_a_selection_and_a_log_with_nothing_wrong(workbench):
    workbench.open("two.log")
    workbench.go_to("two.log", "[rank0]")
    workbench.page.keyboard.press("Home")
    workbench.page.keyboard.press("Control+Shift+End")
    expect(workbench.page.locator(".statusbar")).to_contain_text("selected")
    workbench.run("Rankwise: Explain This Log")
    page = workbench.webview()
    expect(page.locator("h1")).to_contain_text("waiting for rank 1")
    expect(page.get_by_role("link", name="line 5", exact=True)).to_be_visible()
    workbench.screenshots("report-timeout")
    workbench.open("healthy.log")
    workbench.run("Rankwise: Explain This Log")
    expect(workbench.page.locator(".notification-toast", has_text="No failure or hang is found")).to_be_visible()
    workbench.run("Notifications: Clear All Notifications")


def test_a_report_with_observations(workbench):
    workbench.open("verified.json")
    workbench.run("Rankwise: Explain This Log")
    page = workbench.webview()
    expect(page.locator("h1")).to_have_text("The job ran to its end, with 2 observations.")
    expect(page.locator(".observation h2")).to_have_text(["repeated-order at step 7", "non-finite at step 13"])
    expect(page.locator(".observation").first).to_contain_text("missing-set-epoch")
    expect(page.locator("img")).to_have_count(0)
    workbench.screenshots("report-observations")
    page.locator(".observation").last.get_by_role("link", name="train.py:31").click()
    expect(workbench.page.locator(".statusbar")).to_contain_text("Ln 31,")


def test_a_folder_of_dumps_of_a_thousand_ranks(workbench):
    workbench.page.locator(".explorer-item", has_text="dumps").click(button="right")
    item = workbench.page.get_by_role("menuitem", name="Explain This Log")
    item.hover()
    workbench.page.keyboard.press("Enter")
    page = workbench.webview()
    expect(page.locator("h1")).to_contain_text("Deadlock")
    expect(page.locator(".box b")).to_have_text(["rank 700", "ranks 0-695,704-1023", "ranks 696-699,701-703"])
    expect(page.locator(".arrow")).to_have_count(3)
    expect(page.locator(".map i")).to_have_count(1024)
    expect(page.locator(".map i.suspect")).to_have_attribute("title", re.compile("^rank 700: broadcast"))
    marked = page.locator(".sequence").first.locator("tr", has_text="first difference")
    expect(marked.locator("td")).to_have_text(
        [re.compile(r"broadcast.*train\.py:20"), re.compile(r"all_reduce.*train\.py:12")]
    )
    workbench.screenshots("report-dumps")
    marked.scroll_into_view_if_needed()
    workbench.screenshots("report-sequences")
    assert overflow(page.locator("body")) == 0


@pytest.fixture
def two_jobs(workbench):
    """A deadlock on real ranks, and another job, so that there is always a choice. Gives the first one's launcher."""
    folder, marked = workbench.folder, Marked()
    (folder / "hang.py").write_text(HANG)
    (folder / "idle.py").write_text("import time\ntime.sleep(3600)\n")
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    jobs = [
        subprocess.Popen([sys.executable, *words], cwd=folder, env=os.environ | marked.variables | variables)
        for words, variables in (([*torchrun, "hang.py"], {}), (["idle.py"], {"RANK": "0", "WORLD_SIZE": "1"}))
    ]
    try:
        until(lambda: all((folder / f"ready{rank}").exists() for rank in (0, 1)), "the ranks")
        inspect = [sys.executable, "-m", "rankwise", "inspect", str(jobs[0].pid)]
        until(lambda: b"Deadlock" in subprocess.run(inspect, capture_output=True, check=False).stdout, "the deadlock")
        yield jobs[0]
    finally:
        marked.kill()
        for job in jobs:
            job.wait()


def test_a_running_job(workbench, two_jobs):
    workbench.run("Rankwise: Inspect Running Job")
    workbench.page.locator(".quick-input-list .monaco-list-row", has_text="pid").first.wait_for()
    workbench.pick(f"pid {two_jobs.pid},")
    page = workbench.webview()
    expect(page.locator("h1")).to_contain_text("Deadlock")
    expect(page.locator(".box code")).to_have_text(["all_reduce", "barrier"])
    expect(page.locator("dl")).to_contain_text("rank-guarded-collective")
    workbench.screenshots("report-running")
    page.locator(".box").get_by_role("link", name="hang.py:7").click()
    expect(workbench.page.locator(".statusbar")).to_contain_text("Ln 7,")
    assert two_jobs.poll() is None
