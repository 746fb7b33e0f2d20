"""Tells SLURM's SIGTERM at a job's time limit from any other. The signal itself does not say why it was sent."""

from collections.abc import Mapping

_EARLIEST, _LATEST = -5.0, 90.0
"""Seconds from the limit. Clocks differ a little, and SLURM looks for jobs that are over it only every 30 s."""


def is_at_time_limit(environment: Mapping[str, str], now: float) -> bool:
    """`now` is Unix time. SLURM gives the end since 23.02, as projected at the start: it may have been moved since."""
    try:
        return _EARLIEST <= now - float(environment.get("SLURM_JOB_END_TIME", "")) <= _LATEST
    except ValueError:
        return False
