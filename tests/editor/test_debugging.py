"""One debug session over real torch ranks, in the built VSIX."""

import json
import os
import re
import sys

import pytest
from playwright.sync_api import expect

from tests.dap.client import SCRIPTS
from tests.runtime.watched import Watched
from tests.waiting import PATIENCE, until

pytest.importorskip("torch")

TRAIN = """\
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP

dist.init_process_group("gloo")
rank = dist.get_rank()
model = DDP(torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Linear(16, 1)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(rank)

for step in range(3):
    batch = torch.randn(4, 8)
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if rank == 2:
        model.module[1].weight.data.clamp_(-0.1, 0.1)

if rank == 0:
    print("saving")
dist.barrier()
"""
WRONG = """\
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP

dist.init_process_group("gloo")
rank = dist.get_rank()
model = DDP(torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Linear(16, 1)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(rank)

for step in range(1, 9):
    batch = torch.randn(4, 8)
    labelled = torch.ones(4) * (rank != 1 or step != 6)
    loss = (model(batch).square()[:, 0] * labelled).sum() / labelled.sum()
    loss.backward()
    if rank == 2 and step == 3:
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    optimizer.step()
    optimizer.zero_grad()
"""
HANG = """\
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
loss = torch.ones(1)
if dist.get_rank() == 0:
    dist.all_reduce(loss)
dist.barrier()
"""
DATA = """\
import os
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader


class Rows(list):
    def __getitem__(self, index):
        row = torch.full((2,), float(index))
        return row


dist.init_process_group("gloo")
model = torch.nn.Linear(2, 1)
for step, batch in enumerate(DataLoader(Rows(range(4)), num_workers=2)):
    while dist.get_rank() == 0 and not os.path.exists("saved"):
        time.sleep(0.1)
    loss = model(batch)
    dist.barrier()
"""
STRICT = """\
import argparse
import os

parser = argparse.ArgumentParser()
parser.add_argument("--out", required=True)
open(parser.parse_args().out + os.environ["RANK"], "w").close()
"""
MANY = 'import os\n\nif os.environ["RANK"] != "7":\n    print("working")\n'
START_MANY = "for rank in $(seq 0 31); do RANK=$rank WORLD_SIZE=32 python many.py & done\nwait\n"
WAITS = """\
import os, time
def train(seed):
    print("waiting", flush=True)
    while not os.path.exists("go"): time.sleep(0.05)
train(7 if os.environ["RANK"] == "1" else 0)
print("finished")
"""
NVIDIA_SMI = """\
#!/bin/sh
cat <<END
0, GPU-aaaa, NVIDIA H100, 2048, 81559
1, GPU-bbbb, NVIDIA H100, 80500, 81559
2, GPU-cccc, NVIDIA H100, 79000, 81559
END
"""
SHOW_GPUS = """\
import os
from pathlib import Path

Path("seen-" + os.environ["RANK"]).write_text(os.environ["CUDA_VISIBLE_DEVICES"])
"""


@pytest.fixture(scope="module")
def workbench(start_workbench, tmp_path_factory):
    folder = tmp_path_factory.mktemp("debugging") / "regression"
    folder.mkdir()
    files = {"train.py": TRAIN, "hang.py": HANG, "gpus.py": SHOW_GPUS, "many.py": MANY, "start.sh": START_MANY}
    for name, text in (files | {"data.py": DATA, "strict.py": STRICT, "wrong.py": WRONG}).items():
        (folder / name).write_text(text)
    programs = folder.with_name("programs")
    programs.mkdir()
    # The stand-in hides this machine's own GPUs, if it has any.
    (programs / "nvidia-smi").write_text("#!/bin/sh\nexit 1\n")
    (programs / "nvidia-smi").chmod(0o755)
    environment = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "VIRTUAL_ENV": sys.prefix}
    settings = {"debug.toolBarLocation": "commandCenter"}
    with start_workbench(folder, settings=settings, environment=environment) as workbench:
        yield workbench


@pytest.fixture(autouse=True)
def no_session_is_left(workbench):
    yield
    workbench.page.keyboard.press("Escape")
    if stop_button(workbench).count():
        workbench.page.keyboard.press("Shift+F5")
    expect(stop_button(workbench)).to_have_count(0)
    workbench.run("Notifications: Clear All Notifications")
    workbench.run("Remove All Breakpoints")
    workbench.run("View: Close All Editor Groups")


def stop_button(workbench):
    return workbench.page.locator(".command-center .codicon-debug-stop:visible")


def break_at(workbench, name, text):
    workbench.open(name)
    workbench.go_to(name, text)
    workbench.page.keyboard.press("F9")
    workbench.page.locator(".glyph-margin-widgets .codicon-debug-breakpoint").wait_for()


def launch(workbench, name, **options):
    usual = {} if "request" in options else {"request": "launch", "program": "${file}", "nproc": 3}
    configuration = {"type": "rankwise", "name": name, **usual, **options}
    (workbench.folder / ".vscode").mkdir(exist_ok=True)
    (workbench.folder / ".vscode" / "launch.json").write_text(json.dumps({"configurations": [configuration]}))
    if not workbench.page.locator(".debug-viewlet").is_visible():
        workbench.run("View: Show Run and Debug")
    expect(workbench.page.locator(".start-debug-action-item")).to_contain_text(name)
    workbench.page.keyboard.press("F5")


def ranks_view(workbench):
    return workbench.page.locator(".pane", has=workbench.page.locator("h3", has_text="Ranks"))


def groups(workbench):
    return ranks_view(workbench).locator(".monaco-list-row")


def compare(workbench, expression):
    workbench.run("Rankwise: Compare Across Ranks")
    workbench.page.get_by_text("An expression to evaluate").first.wait_for()
    workbench.page.locator(".quick-input-box input").fill(expression)
    workbench.page.keyboard.press("Enter")


def test_f5_stops_both_ranks_and_f10_moves_both_while_focus_stays(workbench):
    page = workbench.page
    break_at(workbench, "train.py", "loss.backward")
    page.keyboard.press("F5")
    stack = page.locator(".debug-call-stack .monaco-list-row")
    expect(stack.filter(has_text=re.compile(r"rank \d.*Paused", re.IGNORECASE))).to_have_count(2)
    expect(groups(workbench)).to_have_text([re.compile(r"ranks 0-1.*train\.py:14")])

    page.locator(".pane-header h3", has_text="Watch").click()
    groups(workbench).locator(".monaco-tl-twistie").click()
    groups(workbench).filter(has_text="rank 1").click()
    focused = groups(workbench).filter(has=page.locator(".codicon-arrow-right"))
    expect(focused).to_contain_text("rank 1")
    page.keyboard.press("F10")
    expect(groups(workbench)).to_contain_text([re.compile(r"ranks 0-1.*train\.py:15")])
    expect(page.locator(".statusbar")).to_contain_text("Ln 15,")
    expect(focused).to_contain_text("rank 1")
    workbench.run("Debug Console: Focus on Debug Console View")
    for expression, answer in [
        ("step, batch.shape", "ranks 0-1: (0, torch.Size([4, 8]))"),
        ("loss.item()", "rank 1: 0."),
    ]:
        page.keyboard.insert_text(expression)
        page.keyboard.press("Enter")
        expect(page.locator(".repl")).to_contain_text(answer)
    workbench.screenshots("debug")

    page.get_by_role("button", name="Step Only the Focused Rank").first.click()
    expect(ranks_view(workbench)).to_contain_text("steps move rank 1 only")
    page.keyboard.press("F10")
    expect(groups(workbench)).to_have_text([re.compile(r"rank 0.*train\.py:15"), re.compile(r"rank 1.*train\.py:16")])


def test_workers_a_slow_rank_and_a_tie_with_default_settings(workbench):
    page = workbench.page
    stack = page.locator(".debug-call-stack .monaco-list-row")
    break_at(workbench, "data.py", "return row")
    page.keyboard.press("F5")
    waiting, stopped = r"ranks 0-1.*waiting for worker 0.*data\.py:17", r"ranks 0-1, workers 0-1.*data\.py:12"
    expect(groups(workbench)).to_have_text([re.compile(waiting), re.compile(stopped)])
    expect(stack.filter(has_text=re.compile(r"rank \d, worker \d.*Paused", re.IGNORECASE)).first).to_be_visible()
    expect(page.locator(".debug-variables .name", has_text="row").first).to_be_visible()
    workbench.screenshots("workers")

    workbench.run("Remove All Breakpoints")
    break_at(workbench, "data.py", "loss =")
    page.keyboard.press("F5")
    coming = re.compile(r"rank 0.*on its way, data\.py:1[89]")
    expect(groups(workbench)).to_have_text([coming, re.compile(r"rank 1.*stopped, data\.py:20")])
    expect(stack.filter(has_text=coming)).to_be_visible()
    workbench.screenshots("on-its-way")
    page.keyboard.press("F10")
    expect(groups(workbench)).to_have_text([coming, re.compile(r"rank 1.*data\.py:21")])
    (workbench.folder / "saved").touch()
    expect(groups(workbench)).to_have_text([re.compile(r"ranks 0-1.*stopped, data\.py:21")])
    groups(workbench).locator(".monaco-tl-twistie").click()
    expect(groups(workbench).filter(has=page.locator(".codicon-arrow-right"))).to_contain_text("rank 1")

    compare(workbench, "model.parameters()")
    expect(workbench.webview().locator("h1")).to_contain_text("differs between rank 0 and rank 1")
    expect(workbench.webview().locator("body")).to_contain_text(re.compile(r"Taken at stop \d+, data\.py:21.*step = 0"))
    expect(workbench.webview().locator("tr.odd")).to_have_count(0)
    workbench.screenshots("compare-tie")


def test_a_script_that_needs_arguments_asks_for_them_once(workbench):
    page, made = workbench.page, [workbench.folder / f"made {rank}" for rank in range(2)]
    workbench.open("strict.py")
    page.get_by_role("button", name="Debug All Ranks").click()
    message = page.locator(".notification-toast", has_text="the following arguments are required: --out")
    message.get_by_role("button", name="Enter Arguments").click()
    page.get_by_text("usage: strict.py [-h] --out OUT").first.wait_for()
    workbench.screenshots("arguments")
    page.locator(".quick-input-box input").fill("--out 'made '")
    page.keyboard.press("Enter")
    until(lambda: all(each.exists() for each in made), "the job")
    expect(stop_button(workbench)).to_have_count(0)

    made[0].unlink()
    page.get_by_role("button", name="Debug All Ranks").click()
    until(made[0].exists, "a second job, with no question")
    expect(page.locator(".repl")).to_contain_text("the arguments are --out 'made '")
    expect(stop_button(workbench)).to_have_count(0)


def test_the_ranks_view_and_the_comparison_of_diverged_replicas(workbench):
    break_at(workbench, "train.py", 'print("saving')
    launch(workbench, "Train", hangAfter=0)
    expect(groups(workbench)).to_have_text([re.compile(r"rank 0.*:21"), re.compile(r"ranks 1-2.*barrier.*:22")])

    workbench.page.locator(".debug-variables .name", has_text="batch").click(button="right")
    workbench.page.get_by_role("menuitem", name="Compare Across Ranks").hover()
    workbench.page.keyboard.press("Enter")
    expect(workbench.webview().locator("tbody th")).to_have_text(["rank 0", "rank 1", "rank 2"])

    compare(workbench, "'<b>bold</b>'")
    expect(workbench.webview().locator("tbody")).to_contain_text("<b>bold</b>")
    expect(workbench.webview().locator("b")).to_have_count(0)

    workbench.run("View: Two Rows Editor Layout")
    workbench.run("View: Toggle Panel Visibility")
    compare(workbench, "model.module[1].weight")
    expect(workbench.webview().locator("tr.odd")).to_contain_text(re.compile(r"rank 2.*float32.*cpu", re.DOTALL))
    workbench.screenshots("compare-tensor")

    compare(workbench, "model")
    expect(workbench.webview().locator("h1")).to_contain_text("1.weight")
    expect(workbench.webview().locator("tbody th")).to_contain_text(["ranks 0-1", "rank 2"])
    expect(workbench.webview().locator("tr.odd")).to_contain_text("rank 2")
    workbench.screenshots("compare")

    groups(workbench).filter(has_text="ranks 1-2").click()
    expect(workbench.page.locator(".statusbar")).to_contain_text("Ln 22,")


def test_the_breakpoints_on_training_stop_all_ranks_with_the_comparison_open(workbench):
    page = workbench.page
    break_at(workbench, "wrong.py", "torch.manual_seed")
    launch(workbench, "Wrong", syncTimeout=PATIENCE)
    expect(groups(workbench)).to_have_text([re.compile(r"ranks 0-2.*wrong\.py:9")])
    workbench.run("Debug Console: Focus on Debug Console View")
    rows = page.locator(".debug-breakpoints .monaco-list-row")
    boxes = [rows.filter(has_text=label).get_by_role("checkbox") for label in ("Non-finite values", "Replicas diverge")]
    try:
        for box in boxes:
            box.check()
        for summary, odd, name in [
            ("0.weight differs: rank 2 is the odd one.", "rank 2", "diverged"),
            ("The first value that is not finite is on rank 1.", "rank 1", "non-finite"),
        ]:
            page.keyboard.press("F5")
            expect(workbench.webview().locator("h1")).to_have_text(summary)
            expect(workbench.webview().locator("tr.odd")).to_contain_text(odd)
            expect(groups(workbench)).to_contain_text([re.compile(r"ranks 0-2.*wrong\.py:18")])
            expect(page.locator(".statusbar")).to_contain_text("Ln 18,")
            expect(page.locator(".repl")).to_contain_text(f"{name} at step")
            workbench.screenshots(name)
    finally:
        for box in boxes:
            box.uncheck()


def test_a_deadlock_is_reported_with_no_breakpoint(workbench):
    workbench.open("hang.py")
    launch(workbench, "Hang", hangAfter=1)
    message = workbench.page.locator(".notification-toast", has_text="Deadlock")
    message.wait_for()
    expect(groups(workbench)).to_have_text([re.compile(r"rank 0.*all_reduce"), re.compile(r"ranks 1-2.*barrier")])
    expect(workbench.page.locator(".repl")).to_contain_text("rank-guarded-collective")
    message.get_by_role("button", name="Go to Likely Cause").click()
    expect(workbench.page.locator(".statusbar")).to_contain_text("Ln 7, Col 5")
    workbench.screenshots("deadlock")


def test_the_report_of_a_hang_opens_as_a_page(workbench):
    workbench.open("hang.py")
    launch(workbench, "Hang", hangAfter=1)
    message = workbench.page.locator(".notification-toast", has_text="Deadlock")
    message.get_by_role("button", name="Show Report").click()
    expect(workbench.webview().locator("h1")).to_contain_text("Deadlock")
    expect(workbench.webview().locator("dl")).to_contain_text("rank-guarded-collective")


def test_32_ranks_from_a_shell_script_take_two_rows(workbench):
    break_at(workbench, "many.py", "print")
    workbench.open("start.sh")
    workbench.page.get_by_role("button", name="Debug All Ranks").click()
    expect(groups(workbench)).to_have_text([re.compile(r"ranks 0-6,8-31.*many\.py:4"), re.compile(r"rank 7.*exited")])
    workbench.screenshots("many-ranks")


def test_doctor(workbench):
    workbench.run("Rankwise: Check This Machine")
    expect(workbench.webview().locator("tr", has_text="shared-memory")).to_be_visible()
    expect(workbench.webview().locator("tr", has_text="all-reduce").locator("th.ok")).to_be_visible()
    workbench.screenshots("doctor")


def test_the_run_button_asks_for_gpus_once(workbench):
    page = workbench.page
    (workbench.folder.with_name("programs") / "nvidia-smi").write_text(NVIDIA_SMI)
    workbench.open("gpus.py")
    page.get_by_role("button", name="Debug All Ranks").click()
    choices = page.locator(".quick-input-list .monaco-list-row")
    expect(choices).to_contain_text(["2.0 of 80 GiB free", "78.6 of 80 GiB free", "77.1 of 80 GiB free"])
    workbench.screenshots("gpus")
    page.keyboard.press("Enter")
    for rank in range(2):
        seen = workbench.folder / f"seen-{rank}"
        assert until(lambda seen=seen: seen.exists() and seen.read_text(), "the job") == "1,2"
        expect(stop_button(workbench)).to_have_count(0)
        seen.unlink()

    page.get_by_role("button", name="Debug All Ranks").click()
    until(seen.exists, "a second job, with no question")
    expect(stop_button(workbench)).to_have_count(0)


def test_attaching_shows_and_compares_every_rank_and_detaching_leaves_the_job_running(workbench):
    page, job = workbench.page, Watched(workbench.folder)
    (workbench.folder / "waits.py").write_text(WAITS)
    try:
        job.start("python", SCRIPTS / "start.py", "3", "waits.py")
        until(lambda: job.out.count("waiting") == 3, "the ranks")
        launch(workbench, "Attach", request="attach", pid=job.process.pid)
        expect(groups(workbench)).to_have_text([re.compile(r"ranks 0-2.*running, waits\.py:4")])
        expect(ranks_view(workbench)).to_contain_text("attached")
        expect(page.locator(".debug-variables")).to_contain_text(re.compile(r"seed\s*=\s*0"))
        compare(workbench, "seed")
        expect(workbench.webview().locator("h1")).to_have_text("seed differs: rank 1 is the odd one.")
        workbench.screenshots("attach")
        page.locator(".command-center .codicon-debug-disconnect:visible").click()
        expect(groups(workbench)).to_have_count(0)
        job.tell()
        assert (job.wait(), job.out.count("finished")) == (0, 3)
    finally:
        job.close()
