"""Brings a slow rank through the stops that the others have left, so that the user sees each stop once.

Rank 0 saves a checkpoint while rank 1 stands at a breakpoint, and the user steps twice. That leaves rank 0 two
departures to make up. When it reaches the breakpoint it takes the same two steps, and is shown only where they end.
"""

from dataclasses import dataclass

from rankwise.dap import alignment, moves
from rankwise.runtime.protocol.frames import Stack
from rankwise.runtime.protocol.positions import Position


@dataclass(frozen=True)
class Departure:
    """How the other ranks have left a stop."""

    stack: Stack
    position: Position
    command: str
    """`continue`, or a step."""


def make_up(
    missed: list[Departure], stack: Stack, position: Position, is_landing: bool
) -> tuple[str | None, list[Departure]]:
    """For a rank that has stopped: the command that takes it on, or None if it stays, and what it has missed then.

    `is_landing` says that the stop ends a step, which has kept the rank in the others' iteration.
    """
    for index, departure in enumerate(missed):
        if moves.same_place(stack, departure.stack) and (
            is_landing or alignment.is_same_pass(position, departure.position)
        ):
            ran_on = any(each.command == "continue" for each in missed[index:])
            return "continue" if ran_on else departure.command, missed[index + 1 :]
    if is_landing and any(each.command == "continue" for each in missed):
        return "continue", missed
    return None, []
