"""The report on a watched job that the scheduler has ended at its time limit."""

from dataclasses import replace

from rankwise.runtime.diagnosis.causes import TIME_LIMIT, advice, is_follow_on, without_numbers
from rankwise.runtime.diagnosis.labels import grouped, ranks_label
from rankwise.runtime.diagnosis.report import Report
from rankwise.runtime.protocol.snapshot import Evidence

SIGNALLED = "SIGTERM came at the time limit that SLURM_JOB_END_TIME gives."


def explain_time_limit(evidence: Evidence) -> Report:
    """No rank is a suspect. What the ranks raise as they are ended is shown, since they have not printed it."""
    lines = [f"Failure: the job ran out of time. {SIGNALLED}"]
    raised = {each.rank: error for each in evidence.snapshots if (error := each.ending.raised)}
    own = [rank for rank, error in raised.items() if not is_follow_on(error)]
    for ranks in grouped(own, lambda rank: without_numbers(raised[rank].message)):
        lines += [f"After that, {ranks_label(ranks)} raised:", raised[ranks[0]].traceback.rstrip()]
    report = Report.plain("failure", "\n".join(lines + advice(TIME_LIMIT)) + "\n", evidence)
    return replace(report, cause=TIME_LIMIT.name, details={"first_rank": None, "world_size": evidence.world_size})


def cause_at_time_limit(verdict: str, cause: str | None) -> str | None:
    """A hang keeps its verdict. More time may help a straggler or a stall, but no other."""
    return cause or (TIME_LIMIT.name if verdict in ("straggler", "stall") else None)
