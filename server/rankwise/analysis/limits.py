"""Every limit of the analysis. docs/architecture.md lists them too.

A program can reach those of the first group. Some code is then not followed, and the user is told which. The others
bound how finely things are told apart.
"""

from pathlib import Path
from typing import NamedTuple

CALL_DEPTH = 48
REPETITIONS = 15_000
"""Statements run in functions that were followed before, from one entry point. After that none is followed again."""
NODES_PER_STATEMENT = 12
"""So many new nodes of conditions count as one of those statements."""
STAR_IMPORTS = 64
"""In one module. A search through more would parse a whole library for one name."""

UNCALLED_DEPTH = 2
"""Calls into other files, one inside the other, from a test, or from a function that nothing calls and that shows
no sign of ranks. The functions that lie deeper are checked with their own files."""

ALTERNATIVES = 16
"""Of one value, and of what one container is known to hold. Wrappers and ranks are kept first."""
DATA_ALTERNATIVES = 3
"""Beyond that, those that are mere numbers, texts or unknowns become one."""
PATH_NODES = 100
"""In the diagram of a path's condition. Beyond that, its oldest tests are forgotten."""
PATH_VARIABLES = 8
"""In a caller's path. Beyond that, a function runs without it, and what it records is held against it afterwards."""
CHOICE_VARIABLES = 6
"""That choose between the alternatives of one value. Beyond that, one new unknown makes the choice."""
TESTED_UNKNOWNS = 3
"""Among the alternatives of a value that is tested. Beyond that, one new unknown gives the answer for all of them."""
UNROLLED_ITEMS = 6
UNROLLED_PASSES = 16
"""Of loops that are unrolled inside each other. Any other loop runs once for all of its items."""
LOOP_PASSES = 3
TEXT_LENGTH = 500
"""A longer text is not compared with other paths."""
MATCHING_WINDOW = 6
"""How many rank tests are considered together when collectives are paired, and how many open tests between them."""


class LimitHit(NamedTuple):
    """A place from which some code was not followed."""

    path: Path
    line: int
    text: str
