"""An observation is said once, and reaches every report."""

import asyncio
import json
from dataclasses import replace

from rankwise.runtime.diagnosis.findings import with_fitting_finding
from rankwise.runtime.diagnosis.report import Report
from rankwise.runtime.observing import Observations
from rankwise.runtime.protocol.frames import Frame
from rankwise.runtime.protocol.observations import Observation
from rankwise.runtime.protocol.snapshot import Evidence

REPEATED = Observation("repeated-order", (0, 1), 9, ("DistributedSampler",), "Again.", Frame("/a/t.py", 40, "f"), "Do.")


def finding(rule, row):
    return {"rule": rule, "filename": "/a/t.py", "location": {"row": row, "column": 1}, "message": "Why."}


def test_each_kind_is_said_once_with_the_nearest_finding():
    findings = [finding("missing-set-epoch", 5), finding("missing-set-epoch", 38), finding("plain-backward", 40)]
    said = []

    async def with_finding(observation):
        return with_fitting_finding(observation, findings)

    async def observe():
        observations = Observations(said.append, with_finding)
        observations.hear(replace(REPEATED, kind="slow-rank"))
        for each in (REPEATED, replace(REPEATED, step=18), replace(REPEATED, kind="slow-rank")):
            observations.add(each)
        await observations.until_said()
        return observations.add_to(Report.plain("ok", "", Evidence((), 0))).as_json()

    written = json.loads(json.dumps(asyncio.run(observe())))["observations"]
    assert said == [
        "repeated-order at step 9: Again.\n  At t.py:40 in f\n"
        "  Likely cause: t.py:38 missing-set-epoch: Why.\n  Remedy: Do."
    ]
    assert [each["kind"] for each in written] == ["slow-rank", "repeated-order"]
    assert Observation.from_json(written[1]) == replace(REPEATED, finding=findings[1])
