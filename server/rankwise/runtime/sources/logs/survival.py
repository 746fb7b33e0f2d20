"""Whether a job survived an error, as far as the log that has the error can tell without a launcher's word."""

from rankwise.runtime.diagnosis.doubts import Fate
from rankwise.runtime.sources.logs import wording
from rankwise.runtime.sources.logs.events import Log
from rankwise.runtime.sources.logs.tracebacks import Error

_STEPS_OF_OTHERS = 3
"""Ranks train in step, so the others get no further than this without one that has died."""


def fate_of(error: Error, log: Log) -> Fate:
    row, code = log.stated_exit or (0, 0)
    if error.rank is not None or error.is_native or error.is_uncaught or (row > error.row and code):
        return "fatal"
    if row > error.row:
        return "ended-well"
    introduction = (error.twin or error).introduction or ""
    # With nothing before it, a bare line may be the end of a traceback that has been cut off.
    is_printed = error.was_caught or (not error.frames and not error.twin and bool(introduction))
    if error.gave_up or wording.gives_up(introduction):
        return "unknown" if error.was_caught or not error.frames else "likely-fatal"
    went_on = error.went_on or log.steps - error.job_steps_before >= _STEPS_OF_OTHERS
    is_logged = wording.introduces(introduction)
    if (went_on and (is_printed or is_logged)) or (error.was_caught and wording.plays_down(introduction)):
        return "survived"
    return "unknown" if went_on or is_logged or error.may_be_caught else "likely-fatal"
