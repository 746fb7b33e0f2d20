"""Reads variables for an editor that has attached to a job under `rankwise run`. The rank is not stopped for it."""

from typing import Any

from ...runtime.protocol.messages import Relay, Request, from_line
from .. import stacks
from .inspector import Inspector

_handlers = Inspector().handlers()


def answer(relay: Relay) -> Any:
    """Frames are found by their depth, at which a rank that runs may have another by now."""
    stack = stacks.standing()
    if relay.depth and (relay.depth > len(stack) or stack[-relay.depth][0].f_code.co_name != relay.function):
        raise LookupError(f"the rank has left {relay.function}. Continue (F5) to look again.")
    request = from_line(relay.line.encode(), Request)[0]
    return _handlers[type(request)](request)
