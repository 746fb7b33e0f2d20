"""Tests wait for conditions, never for a time."""

import time

PATIENCE = 240
"""For anything that must happen. It is only ever used up by a test that fails."""


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"never happened: {what}"
        time.sleep(0.05)
    return result
