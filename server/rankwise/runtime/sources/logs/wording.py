"""Reads what a program says around an error that it prints: that it carries on, or that it gives up.

These are only hints. They decide nothing in a log that has an exit code, a timeout or an uncaught exception.
"""

import re

_COMPLAINS = re.compile(r"(?i)\b(error|exception|fail(ed|ure)?|could ?n.?t|could not|cannot|unable|caught|oom)\b")
_TOLERATES = re.compile(
    r"(?i)\b(retrying|will retry|retry (in|\d)|trying again|skipp(ing|ed)|ignor(ing|ed)|continuing|carrying on"
    r"|fall(ing|s) back|non-?fatal)\b"
)
_GIVES_UP = re.compile(
    r"(?i)\b(abort(ing|ed)?|(?<!non-)fatal|critical|crash(ed)?|emergency|giving up|un(caught|handled)"
    r"|(training|run|job) (has )?failed)\b"
)
_LEAVES = re.compile(r"(?i)\b(exiting|quitting|shutting down|terminating)\b")
_WORKS = re.compile(
    r"(?i)(\b|_)(step|epoch|iter\w*|loss|batch|acc(uracy)?)\b\W{0,40}\d"
    r"|\b(done|finished|completed?|saved|wrote|written|succeeded|successful(ly)?|recovered)\b"
)
_ALSO_AFTER_A_CRASH = re.compile(r"(?i)^wandb:|\b(job|script|clean(ing|ed)? ?up|destroy\w*|closed|NCCL)\b")
_EXIT_CODE = re.compile(r"(?i)\b(?:exit(?:ed with)?|return)[ _]?(?:code|status)\W{1,4}(?:was )?(\d{1,3})\b")
_OF_SCHEDULER = re.compile(r"(?i)\b(state|job)\b")
_ALL_SUCCEEDED = ("worker group successfully finished", "Local worker group finished (WorkerState.SUCCEEDED)")
_HYDRA_EXITS = ("Error executing job with overrides", "Set the environment variable HYDRA_FULL_ERROR=1")


def introduces(text: str) -> bool:
    """Whether it is a log record of which a traceback right after it may be part, as with `logging.exception`."""
    return "ERROR" in text or ("WARNING" in text and _COMPLAINS.search(text) is not None)


def plays_down(text: str) -> bool:
    """Whether the line before a traceback says that the error is one to live with."""
    return _COMPLAINS.search(text) is not None and ("WARNING" in text or _TOLERATES.search(text) is not None)


def goes_on(text: str) -> bool:
    """Whether a line after an error shows more work, or promises it. A progress bar is also drawn as a program dies."""
    if _ALSO_AFTER_A_CRASH.search(text) or "%|" in text:
        return False
    return _TOLERATES.search(text) is not None or (_WORKS.search(text) is not None and not _COMPLAINS.search(text))


def gives_up(text: str) -> bool:
    """A program also says that it exits when it has finished."""
    return _GIVES_UP.search(text) is not None or (_LEAVES.search(text) is not None and not goes_on(text))


def exit_code(text: str) -> int | None:
    """If the line says how the program ended. A batch job's 0 is only that of its script's last command."""
    if text.startswith(_HYDRA_EXITS):
        return 1
    if "worker group" in text and any(each in text for each in _ALL_SUCCEEDED):
        return 0
    found = _EXIT_CODE.search(text) if "xit" in text or "XIT" in text or "eturn" in text else None
    if found is None or (_TOLERATES if int(found[1]) else _OF_SCHEDULER).search(text):
        return None
    return int(found[1])
