"""What `rankwise explain` does with the files that it has read: joins them into one account of one job."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rankwise.runtime.checking import Search
from rankwise.runtime.diagnosis.causes import TIME_LIMIT, TIMEOUT, advice, is_timeout, of_exception, of_text
from rankwise.runtime.diagnosis.labels import grouped
from rankwise.runtime.diagnosis.postmortem import Postmortem, explain_postmortem
from rankwise.runtime.diagnosis.report import Report
from rankwise.runtime.diagnosis.time_limit import SIGNALLED, cause_at_time_limit
from rankwise.runtime.diagnosis.waits import Wait, waits_of
from rankwise.runtime.protocol.collectives import Collective
from rankwise.runtime.protocol.snapshot import Evidence, Snapshot
from rankwise.runtime.sources import dumps
from rankwise.runtime.sources.logs.attempts import attempts_in, of_earlier_runs
from rankwise.runtime.sources.logs.events import Event, Exit, Launch, Log, Printed
from rankwise.runtime.sources.logs.facts import Facts
from rankwise.runtime.sources.logs.ranks import as_postmortem
from rankwise.runtime.sources.reports import SavedReport, read_printed
from rankwise.runtime.sources.saved import STANDARD_INPUT, Saved, ranks_of_files

_FINDINGS_WITHIN = 60.0
_NAMES_SHOWN, _ATTEMPTS_SHOWN, _LONGEST_ASIDE = 5, 3, 200
_NO_TRACE = "A hang leaves no trace until something times out: if the job is still running, use `rankwise inspect`."
_ENDED_WELL = "The job ended well.\n"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class NoAccount(Exception):
    """The files show nothing to explain. The message says what was looked at."""


def explain(saved: Saved) -> dict[str, Any]:
    """The report, as `--report` writes it."""
    saved = _without_earlier_runs(saved)
    facts, printed, notes = _read_logs(saved.logs)
    facts.set_aside_survived(ended_well={_has_seen_it_end_well(report) for _, report in saved.reports} == {True})
    used, unused = dumps.of_one_job(saved.dumps)
    unused = saved.unused + unused
    reports = [report for _, report in saved.reports] or printed
    known = _joined(as_postmortem(facts), used, reports, [evidence for _, evidence in saved.shared])
    fresh = explain_postmortem(known)
    if kept := _report_that_stands(reports, fresh, known):
        data = _renewed(kept, fresh, known)
        if fresh and fresh.verdict == "failure" and not set(fresh.suspects) <= set(data["suspects"]) and saved.logs:
            notes.insert(0, f"That is the watcher's verdict. The log adds: {fresh.text.splitlines()[0]}")
    elif fresh:
        data = _with_findings(fresh, known).as_json()
        if data.get("first_rank") in facts.guessed - facts.raised.keys() - facts.timeouts.keys():
            notes.insert(0, "torchrun's summary is missing, so that is its rank on its own node.")
        if spot := facts.spot_of(data.get("first_rank")):
            data["log"] = {"filename": spot.name and os.path.abspath(spot.name), "row": spot.row}
            notes.insert(0, f"In the log: {spot.name or 'line'}{':' if spot.name else ' '}{spot.row}")
    elif any(each.snapshots for _, each in saved.shared):
        text = "The watchers that wrote to the shared folder saw no hang and no failure.\n"
        data = Report.plain("ok", text, known.evidence).as_json()
    else:
        logs = _names([path for path, _ in saved.logs])
        headline = f"No failure or hang is found in {logs}. {_NO_TRACE}" if logs else "There is nothing to explain."
        raise NoAccount(_as_text("\n".join([headline, *_outlived(facts), *_if_fatal(facts), *notes, *_unused(unused)])))
    data = _with_observations(data, saved)
    lines = [*notes, *_outlived(facts), *_unused(unused)]
    paths = [path for path, _ in (*saved.logs, *saved.reports, *saved.shared)] + [dump.path for dump in used]
    return data | {
        "sources": sorted(set(map(str, paths))),
        "unused_files": [{"filename": str(path), "reason": reason} for path, reason in unused],
        "text": _as_text(data["text"] + "".join(f"{line}\n" for line in lines)),
    }


def _has_seen_it_end_well(report: SavedReport) -> bool:
    """`explain` and `inspect` say `ok` without knowing the end."""
    ranks = report.evidence.snapshots
    return report.verdict == "ok" and "sources" not in report.data and all(each.ended for each in ranks)


def _with_observations(data: dict[str, Any], saved: Saved) -> dict[str, Any]:
    """A report that `explain` has written has their text already."""
    found = [each for _, report in saved.reports for each in report.observations]
    found += [each for news in saved.news for each in news.observations]
    observations = [same[0] for same in grouped(found, lambda each: each.kind)]
    closings = [*(report.data.get("verified") for _, report in saved.reports), *(each.verified for each in saved.news)]
    verified = next((each for each in reversed(closings) if isinstance(each, str)), None)
    text = data["text"]
    if observations and text == _ENDED_WELL:
        text = f"The job ran to its end, with {len(observations)} observation{'s' * (len(observations) > 1)}.\n"
    parts = [each.text for each in observations] + ([f"{verified}\n"] if verified else [])
    text += "".join(part for part in parts if _as_text(part) not in text)
    closing = {"verified": verified} if verified else {}
    return data | {"observations": [each.as_json() for each in observations], **closing, "text": text}


def _without_earlier_runs(saved: Saved) -> Saved:
    pairs = list(zip(saved.logs, of_earlier_runs([log for _, log in saved.logs]), strict=True))
    earlier = [(path, "another log has a later run of the same ranks") for (path, _), is_earlier in pairs if is_earlier]
    return replace(saved, logs=[each for each, is_earlier in pairs if not is_earlier], unused=saved.unused + earlier)


def _as_text(text: str) -> str:
    """What a file holds must not steer the terminal."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


def _read_logs(logs: Sequence[tuple[Path, Log]]) -> tuple[Facts, list[SavedReport], list[str]]:
    """Of each log's last attempt that went wrong: what it says, the reports printed in it, and notes on the others."""
    nodes = sum(any(isinstance(each, Exit) and each.launcher is not None for each in log.events) for _, log in logs)
    facts, printed, notes, own_ranks = Facts(nodes), [], [], ranks_of_files(logs)
    for path, log in logs:
        name = "" if path == STANDARD_INPUT else str(path)
        *earlier, last = attempts_in(log)
        if earlier and all(isinstance(each, Launch) for each in last):
            notes.append(f"The job was started again after this, by line {last[0].row}, and that run shows no failure.")
            last = earlier.pop()
        facts.add(name, log, last, own_ranks.get(path), after=earlier[-1][-1].row if earlier else 0)
        printed += [read_printed(each) for each in last if isinstance(each, Printed) and _still_held(each, log)][-1:]
        shown = earlier if len(earlier) <= _ATTEMPTS_SHOWN else [earlier[0], *earlier[1 - _ATTEMPTS_SHOWN :]]
        notes += filter(None, (_earlier_attempt(log, events) for events in shown))
        notes += [f"{path} has too many errors, so only its first and its last were read."] if log.is_cut else []
    notes += [] if printed else [log.pointer for _, log in logs if log.pointer]
    return facts, printed, list(dict.fromkeys(notes))[: 2 * _ATTEMPTS_SHOWN]


def _still_held(printed: Printed, log: Log) -> bool:
    """What a stuck job had in its buffers is written when it is ended."""
    return printed.text.startswith(("Deadlock", "Until", "Failure")) or not log.went_on_after(printed)


def _earlier_attempt(log: Log, events: Sequence[Event]) -> str | None:
    facts = Facts()
    facts.add("", log, events)
    report = explain_postmortem(as_postmortem(facts))
    if report is None:
        return None
    cause, headline = f" ({report.cause})" if report.cause else "", report.text.splitlines()[0].partition(": ")[2]
    return f"An earlier run in the log, up to line {events[-1].row}, failed too{cause}: {headline}"


def _joined(logs: Postmortem, used: list[dumps.Dump], reports: list[SavedReport], shared: list[Evidence]) -> Postmortem:
    """A log knows best how a rank ended, and a watcher or a dump what it waited in."""
    watched = [each.evidence for each in reports if each.verdict != "ok"] + shared
    world_size = max(each.world_size for each in (logs.evidence, *watched))
    dumped = dumps.as_evidence(used, world_size)
    snapshots = {each.rank: each for each in logs.evidence.snapshots}
    for evidence in (*watched, dumped):
        for each in evidence.snapshots:
            snapshots[each.rank] = _both(snapshots.get(each.rank), each)
    stated = [dump.world_size for dump in used] + [each.data.get("world_size") for each in reports]
    out_of_time = any(each.out_of_time for each in shared)
    evidence = Evidence(tuple(snapshots[rank] for rank in sorted(snapshots)), dumped.world_size, out_of_time)
    logs = replace(logs, ended_by=logs.ended_by or SIGNALLED) if out_of_time else logs
    size_known = logs.size_known or any(stated) or bool(shared)
    saw_failure = any(each.ending.failed or each.presence == "lost" for one in watched for each in one.snapshots)
    return replace(logs, evidence=evidence, size_known=size_known, fate="fatal" if saw_failure else logs.fate)


def _both(earlier: Snapshot | None, closer: Snapshot) -> Snapshot:
    if earlier is None:
        return closer
    joined = replace(closer, host=closer.host or earlier.host, pid=closer.pid or earlier.pid)
    knows_the_end = closer.ending.raised or (closer.presence in ("exited", "lost") and not earlier.ending.raised)
    if knows_the_end or not earlier.ended:
        return joined
    raised, record = earlier.ending.raised, closer.look.record
    if raised and record and not record.pending:
        if raised.collective and record.history and raised.collective.name == record.history[-1].name:
            joined = dumps.with_last_unfinished(joined)  # gloo has retired it, since it failed.
        elif is_timeout(raised):
            joined = replace(joined, look=earlier.look)  # The dump is older than the timeout.
    if raised and raised.collective and any(_is_same(raised.collective, each) for each in waits_of(joined)):
        raised = replace(raised, collective=None)  # It is known better than the traceback shows it.
    return replace(joined, presence="exited", ending=replace(earlier.ending, raised=raised))


def _is_same(call: Collective, wait: Wait) -> bool:
    """On NCCL a rank can wait for one collective in the call of another."""
    return wait.collective.side == "device" or wait.collective.name == call.name


def _report_that_stands(reports: list[SavedReport], fresh: Report | None, known: Postmortem) -> SavedReport | None:
    """A watcher saw more than its report keeps. So that stands, unless other files add ranks or a later failure."""
    distinct = list({each.data.get("text"): each for each in reports if each.verdict != "ok"}.values()) or reports[:1]
    if len(distinct) != 1:
        return None
    [report] = distinct
    if fresh is None:
        return report
    if len(fresh.standings) > len(report.evidence.snapshots) and not report.sees_every_rank:
        return None
    if fresh.cause == TIMEOUT.name and report.verdict == "failure" and not report.data.get("cause"):
        return None  # Version 0.1.0 took the watchdog's abort for a crash.
    is_final = report.verdict == "deadlock" or (report.verdict == "failure" and report.evidence.snapshots)
    was_only_ended = known.ended_by and not fresh.suspects and fresh.cause in (None, TIME_LIMIT.name)
    return report if is_final or (report.verdict != "ok" and (fresh.verdict != "failure" or was_only_ended)) else None


def _renewed(report: SavedReport, fresh: Report | None, known: Postmortem) -> dict[str, Any]:
    """With the keys that its release did not write."""
    if fresh is None or fresh.verdict != report.verdict:
        suspects = fresh.suspects if fresh and report.verdict in ("deadlock", "straggler") else ()
        fresh = replace(Report.plain("ok", "", report.evidence), suspects=suspects)
    data = fresh.as_json() | dict(report.data)
    data["ranks"] = [{"host": None, "pid": None, "threads": [], "workers": []} | dict(each) for each in data["ranks"]]
    text = data["text"] or (_ENDED_WELL if report.verdict == "ok" else "")
    if known.ended_by and (known.evidence.out_of_time or of_text(known.ended_by) is TIME_LIMIT):
        if data["cause"] == TIME_LIMIT.name and report.verdict == "failure":
            return data
        data["cause"] = cause_at_time_limit(report.verdict, data["cause"])
    return data | {"text": text + (f"Then the job was ended: {known.ended_by}\n" if known.ended_by else "")}


def _with_findings(report: Report, known: Postmortem) -> Report:
    """The checker reads those of the job's files that are on this machine."""
    stacks = [standing.stack for standing in report.standings] + [error.stack for error in known.errors]
    stacks += [each.stack for each in report.difference.collectives.values()] if report.difference else []
    files = [frame.filename for stack in stacks for frame in stack if frame.library is None]
    search, started_at = Search([name for name in files if name.endswith(".py")], Path.cwd()), time.monotonic()
    while not search.done and time.monotonic() - started_at < _FINDINGS_WITHIN:
        time.sleep(0.01)
    report = search.add_to(report)
    return replace(report, text=report.text + "".join(f"{problem}\n" for problem in search.problems))


def _outlived(facts: Facts) -> Iterator[str]:
    if facts.outlived:
        raised, spot = facts.outlived[-1]
        which = "errors, the last" if len(facts.outlived) > 1 else "an error"
        headline = raised.message.splitlines()[0][:_LONGEST_ASIDE]
        yield f"The program also printed {which} on line {spot.row}, and seems to have gone on: {headline}"


def _if_fatal(facts: Facts) -> Iterator[str]:
    """What a program had in its buffers comes after its last error, and can look like more work."""
    for raised, spot in facts.outlived[-1:]:
        if facts.fates[spot] != "ended-well" and (cause := of_exception(raised)):
            yield "The log lacks the program's exit code. If that error did end the job:"
            yield from advice(cause)


def _unused(unused: Sequence[tuple[Path, str]]) -> Iterator[str]:
    for same in grouped(unused, lambda each: each[1]):
        yield f"Not used: {_names([path for path, _ in same])}: {same[0][1]}."


def _names(paths: Sequence[Path]) -> str:
    names = ["the input" if path == STANDARD_INPUT else str(path) for path in paths[:_NAMES_SHOWN]]
    return ", ".join(names) + (f" and {len(paths) - _NAMES_SHOWN} more" if len(paths) > _NAMES_SHOWN else "")
