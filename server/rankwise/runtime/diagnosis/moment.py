"""Explains a job that has been looked at for a few seconds, and may be perfectly well."""

from dataclasses import replace

from rankwise.runtime.diagnosis.failure import explain_failure
from rankwise.runtime.diagnosis.graph import WaitGraph, is_busy
from rankwise.runtime.diagnosis.hang import explain_hang
from rankwise.runtime.diagnosis.labels import ranks_label
from rankwise.runtime.diagnosis.report import Report
from rankwise.runtime.diagnosis.standing import Standing
from rankwise.runtime.diagnosis.table import table
from rankwise.runtime.protocol.snapshot import Evidence

_PATIENCE = 2.0
_SHORT = 30.0


def _advancing(first: Evidence, last: Evidence) -> set[int]:
    """The ranks that have started or finished a collective between two looks."""
    beats = {(each.rank, each.pid): each.look.beat for each in first.snapshots}
    return {each.rank for each in last.snapshots if beats.get((each.rank, each.pid), each.look.beat) != each.look.beat}


def explain_moment(first: Evidence, last: Evidence, seconds: float, has_agents: bool) -> Report:
    """`seconds` lie between the two looks."""
    if has_agents and (failure := explain_failure(last)):
        return failure
    living = [each for each in last.snapshots if not each.ended]
    graph, advanced = WaitGraph(last, _PATIENCE), _advancing(first, last)
    # Where a rank is found says little while it goes from one collective to the next.
    moving = {each.rank for each in living if each.rank in advanced and each.look.quiet_for < _PATIENCE}
    waiting = [each for each in living if any(w.thread.at_place_for >= _PATIENCE for w in graph.waits[each.rank])]
    if graph.verdict()[0] != "deadlock":
        if moving or (advanced and not waiting):
            return _running(f"{ranks_label(advanced)} advanced through collectives within {seconds:.0f} s", last)
        if not waiting and all(is_busy(each) or each.look.quiet_for < seconds / 2 for each in living):
            how = f"every rank's code has moved within {seconds:.0f} s" if living else "it is ending"
            doubt = "No collective was seen to finish. A loop that only waits for something looks busy too."
            return _running(how, last, *([doubt] if living else []))
    stood = min((each.look.quiet_for for each in waiting or living), default=seconds)
    report = explain_hang(last, max(stood, _PATIENCE), _PATIENCE, has_agents=has_agents)
    if report.verdict == "deadlock":
        return report
    working = [each for each in living if not graph.waits[each.rank]]
    kinds = {
        "Busy": [each for each in working if is_busy(each)],
        "Not moving on": [e for e in working if not is_busy(e)],
    }
    lines = [f"{kind}: {ranks_label(each.rank for each in ranks)}." for kind, ranks in kinds.items() if ranks]
    if stood < _SHORT:
        lines.append(f"It is known to have stood for only {stood:.0f} s. A long step looks the same: inspect it again.")
    return replace(report, text=report.text + "".join(f"{line}\n" for line in lines))


def _running(how: str, evidence: Evidence, *remarks: str) -> Report:
    standings = [Standing.of(each) for each in evidence.snapshots]
    unseen = sorted(set(range(evidence.world_size)) - {each.rank for each in standings})
    lines = [f"Running: {how}. At the last look:", *table(standings, evidence.world_size)]
    lines += [f"Not seen: {ranks_label(unseen)} (on other nodes, or not started)."] if unseen else []
    details = {"world_size": evidence.world_size, "unseen_ranks": unseen}
    return Report("ok", "\n".join([*lines, *remarks]) + "\n", standings, details=details)
