"""No fix is written, or called safe, unless a check of its result finds nothing new."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from rankwise.checker.checker import Checker
from rankwise.checker.settings import Overrides
from rankwise.fixes.fix import Fix
from rankwise.rules import program
from rankwise.source.edits import applied, difference, kept_lines
from rankwise.source.source import Edit, Source, Span
from tests.checker.projects import BAD, EXPORT, GOOD, RULE, calling, write
from tests.lsp.scripts import PREPARED

LOADS = """\
import os
import torch
from torch.nn.parallel import DistributedDataParallel as DDP
def load():
    return DDP(torch.nn.Linear(1, 1), device_ids=int(os.environ["LOCAL_RANK"]))
"""
LOADS_ON_MAIN = """\
import torch
from models import log, load
torch.distributed.init_process_group()
if torch.distributed.get_rank() == 0:
    log()
"""


@pytest.fixture
def runs(monkeypatch):
    names = []

    def noting(entry, project, check_program=program.check_program):
        names.append(entry.path.name)
        return check_program(entry, project)

    monkeypatch.setattr(program, "check_program", noting)
    return names


def spoil(monkeypatch, line, addition, at):
    """Makes the fix of the finding on a line also insert some text, as a faulty rule's might."""

    def spoiled(finding):
        if finding.source.lines[finding.span.line - 1] != line:
            return finding
        (fix,) = finding.fixes
        row = finding.source.lines.index(at) + 1
        extra = Edit(Span(row, len(at), row, len(at)), addition)
        return replace(finding, fixes=(replace(fix, build=lambda: [*fix.build(), extra]),))

    def faulty(entry, project, check_program=program.check_program):
        outcome = check_program(entry, project)
        return replace(outcome, findings=list(map(spoiled, outcome.findings)))

    monkeypatch.setattr(program, "check_program", faulty)


@pytest.mark.parametrize("select", [None, (RULE,)])
def test_a_fix_that_hangs_an_importer_is_withdrawn_even_if_that_rule_is_off(tmp_path, monkeypatch, select):
    helper = LOADS + "def log():\n    print(torch.distributed.get_rank())\n"
    write(tmp_path, {"models.py": helper, "train.py": LOADS_ON_MAIN + "load()\n"})
    spoil(monkeypatch, helper.split("\n")[4], "\n    torch.distributed.barrier()", at=helper.split("\n")[6])
    checker = Checker([tmp_path], overrides=Overrides(select))
    (finding,) = checker.check(tmp_path / "models.py").findings
    objection = "it would add a `rank-guarded-collective` finding in train.py"
    assert checker.objection(finding, finding.fixes[0]) == objection
    fixed = checker.fixed(finding.source)
    assert (fixed.source.text, fixed.count) == (helper, 0)
    assert fixed.refusals[0].endswith(objection)


def test_one_faulty_fix_among_many_is_found_and_the_others_are_applied(tmp_path, monkeypatch):
    reads = "".join(f"print(model.config, {number})\n" for number in range(20))
    write(tmp_path, {"train.py": GOOD + reads + "pass\n"})
    spoil(monkeypatch, "print(model.config, 13)", "; model.dtype", at="pass")
    checker = Checker([tmp_path])
    fixed = checker.fixed(checker.check(tmp_path / "train.py").source)
    mended = reads.replace("model.", "model.module.").replace("model.module.config, 13", "model.config, 13")
    assert (fixed.source.text, fixed.count, len(fixed.refusals)) == (GOOD + mended + "pass\n", 19, 1)


def test_a_fix_that_leaves_its_finding_is_withdrawn(tmp_path):
    checker = Checker([write(tmp_path, {"train.py": BAD})])
    (finding,) = checker.check(tmp_path / "train.py").findings
    idle = Fix("Mend", True, finding.source, lambda: [Edit(Span(6, 0, 6, 5), "net")])
    assert checker.objection(finding, idle) == "it would not remove the finding"
    assert checker.objection(finding, finding.fixes[0]) is None


@pytest.mark.parametrize(
    "line", ["torch.save(1, 'state-{}.pt')\nprint()\n", "torch.save(1, 'state-{}.pt')\n", "print(model.config, {})\n"]
)
def test_the_number_of_checks_does_not_grow_with_the_findings(tmp_path, runs, line):
    counts = []
    for size in (4, 40):
        write(tmp_path, {"train.py": PREPARED + "".join(map(line.format, range(size)))})
        checker = Checker([tmp_path])
        runs.clear()
        assert checker.fixed(checker.check(tmp_path / "train.py").source).count == size
        counts.append(len(runs))
    assert counts[0] == counts[1]


def test_fixes_that_need_one_import_add_it_once(tmp_path):
    script = "from torch.distributed import init_process_group\nfrom torch import save\ninit_process_group()\n"
    write(tmp_path, {"train.py": script + "".join(f"save(1, 's{number}')\nprint()\n" for number in range(5))})
    checker = Checker([tmp_path])
    fixed = checker.fixed(checker.check(tmp_path / "train.py").source)
    assert (fixed.count, fixed.source.text.count("import ")) == (5, 3)


def test_only_the_importers_that_call_the_fixed_function_are_run_again(tmp_path, runs):
    project = {"saving.py": EXPORT + "def name(model):\n    return model.module\n"}
    project |= {f"{name}.py": calling(f"from saving import {name}", f"{name}(model)") for name in ("export", "name")}
    checker = Checker([write(tmp_path, project)])
    source = checker.check(tmp_path / "saving.py").source
    runs.clear()
    assert checker.fixed(source).count == 1
    assert len(checker.check(tmp_path / "saving.py").findings) == 1
    assert runs == ["saving.py", "export.py"]


def test_a_hint_is_not_fixed_unless_the_settings_make_it_graver(tmp_path):
    for severity, expected in [("hint", BAD), ("warning", GOOD)]:
        checker = Checker([write(tmp_path, {"train.py": BAD, "rankwise.toml": f"severity.{RULE} = '{severity}'"})])
        assert checker.fixed(checker.check(tmp_path / "train.py").source, unsafe=True).source.text == expected


def test_a_fix_that_makes_a_finding_graver_is_withdrawn(tmp_path):
    """Before any rank has a GPU of its own, a barrier puts all of them on the first."""
    script = "import torch\ntorch.distributed.init_process_group('nccl')\ntorch.save(1, 'a')\ntorch.load('a', 'cpu')\n"
    checker = Checker([write(tmp_path, {"train.py": script})])
    fixed = checker.fixed(checker.check(tmp_path / "train.py").source)
    assert fixed.source.text == script
    assert fixed.refusals[0].endswith("it would make a `missing-set-device` finding graver")


def test_kept_lines_and_differences_agree_with_the_edits():
    chance = random.Random(0)
    for _ in range(500):
        old, new = (Source(Path("a.py"), "".join(chance.choices("abcdefg\n\n\n\n\n", k=30))) for _ in range(2))
        edits = difference(old, new)
        assert applied(old, edits).text == new.text
        assert all(old.lines[before - 1] == new.lines[after - 1] for before, after in kept_lines(old, edits).items())
    assert kept_lines(Source(Path("a.py"), "a\nb\nc"), [Edit(Span(2, 0, 2, 0), "x\n")]) == {1: 1, 2: 3, 3: 4}
