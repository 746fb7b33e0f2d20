"""The data behind the Ranks view: ranks grouped by state and place."""

from typing import Literal

from rankwise.dap.member import label
from rankwise.dap.threads import Threads
from rankwise.dap.wire import Message
from rankwise.runtime.diagnosis.causes import signal_name
from rankwise.runtime.diagnosis.labels import grouped, ranks_label
from rankwise.runtime.node.job import Job
from rankwise.runtime.node.rank import Rank
from rankwise.runtime.protocol.frames import Frame, place_of

_WAITING_AFTER = 1.0
"""A rank in a collective is listed as running until it has stood there this long, or the view would flicker."""

_Standing = tuple[Literal["running", "stopped", "blocked", "exited"], str, str | None, Frame | None]
"""State, description, collective and place."""


def overview(job: Job, threads: Threads) -> list[Message]:
    apart = {member.rank: text for member, text in threads.differences(threads.members).items()}
    ranks = sorted(job.ranks, key=lambda rank: rank.number)
    companions = [member.rank for member in threads.listed() if member.companion and (member.stops or member.blocked)]
    standings = {each: _standing(each, threads) for each in ranks + companions}
    groups = []
    for alike in grouped(standings, lambda each: (standings[each], apart.get(each), each in companions)):
        state, description, collective, place = standings[alike[0]]
        members, point = [threads.member_of(each) for each in alike], apart.get(alike[0])
        is_companions = alike[0] in companions
        groups.append(
            {
                "label": label(filter(None, members)) if is_companions else ranks_label(each.number for each in alike),
                "state": state,
                "description": ", ".join(filter(None, [description, place.line if place else None, point])),
                "collective": collective,
                "place": place and place.as_json(),
                "point": point,
                "companions": is_companions,
                "ranks": [
                    {
                        "rank": (member or each).number,
                        "name": each.name,
                        "threadId": member and member.thread_id,
                        "pid": each.process.pid,
                    }
                    for each, member in zip(alike, members, strict=True)
                ],
            }
        )
    return groups


def _standing(rank: Rank, threads: Threads) -> _Standing:
    member, collective = threads.member_of(rank), rank.collective
    if rank.exited:
        code = rank.exit_code or 0
        how = f"killed by {signal_name(code)}" if code < 0 else f"exited with code {code}" if code else "exited"
        return "exited", f"raised {rank.raised.kind}" if rank.raised else how, None, None
    if member and member.stop:
        raised = member.stop.reason == "exception"
        # As the editor does, pass over a frame with no file, such as `<frozen os>`.
        place = next((frame for frame in member.stack if not frame.filename.startswith("<")), None)
        return "stopped", f"raised {member.stop.event.get('text')}" if raised else "stopped", None, place
    if member and member.blocked:
        return "blocked", member.blocked, collective.name if collective else None, member.place
    if member and member.coming:
        return "running", member.coming, None, member.place
    if collective and rank.still_for >= _WAITING_AFTER:
        return "blocked", f"waiting in {collective.name}", collective.name, place_of(rank.stack)
    return "running", "running", None, None
