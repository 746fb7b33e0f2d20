"""The model world: two nodes of two ranks, and beside them a run with one process. A set of lanes is a bit mask."""

Lanes = int

MAIN: Lanes = 0b00001
LOCAL_MAIN: Lanes = 0b00101
LAST: Lanes = 0b01000
RANKS: Lanes = 0b01111
SOLO: Lanes = 0b10000
EVERY: Lanes = RANKS | SOLO

_NAMES = {
    MAIN: "rank 0",
    0b0010: "rank 1",
    0b0100: "rank 2",
    LOCAL_MAIN: "one rank per node",
    LAST: "the last rank",
    RANKS ^ MAIN: "every rank but 0",
    RANKS ^ LOCAL_MAIN: "every rank but the first of each node",
    RANKS ^ LAST: "every rank but the last",
    RANKS: "every rank",
}


def each(lanes: Lanes) -> list[Lanes]:
    return [1 << position for position in range(5) if lanes >> position & 1]


def describe(lanes: Lanes) -> str:
    """The ranks as a singular noun phrase."""
    return _NAMES.get(lanes & RANKS, "a subset of the ranks")


def only(lanes: Lanes) -> str:
    """The ranks as the subject of a sentence that sets them against the others."""
    name = describe(lanes)
    return name.capitalize() if name.startswith("every") else f"Only {name}"
