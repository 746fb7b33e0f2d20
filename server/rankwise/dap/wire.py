"""DAP's framing, in both directions: to the editor, and to each rank's pydevd."""

import asyncio
import json
from typing import Any

Message = dict[str, Any]

_LARGEST = 1 << 30


class RequestError(Exception):
    """Fails a request. The text is for the user."""


class MalformedMessageError(Exception):
    """One message is unusable, and the next can still be read."""


class BrokenStreamError(Exception):
    """There is no telling where the next message starts."""


def encode(message: Message) -> bytes:
    body = json.dumps(message).encode()
    return b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


async def read(reader: asyncio.StreamReader) -> Message | None:
    """None at the end of the stream."""
    try:
        body = await reader.readexactly(await _read_length(reader))
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
    try:
        message = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise MalformedMessageError(f"it is not JSON: {error}") from error
    if not isinstance(message, dict):
        raise MalformedMessageError("it is not a JSON object")
    return message


async def _read_length(reader: asyncio.StreamReader) -> int:
    length = None
    while True:
        try:
            line = (await reader.readuntil(b"\n")).strip()
        except asyncio.LimitOverrunError as error:
            raise BrokenStreamError("a header has no end") from error
        if not line and length is not None:
            return length
        name, colon, value = line.partition(b":")
        if not colon:
            raise BrokenStreamError(f"expected a Content-Length header, not {line[:80].decode(errors='replace')!r}")
        if name.lower() == b"content-length":
            if not value.strip().isdigit() or len(value) > 12 or int(value) > _LARGEST:
                raise BrokenStreamError(f"{value.strip()[:80].decode(errors='replace')!r} is no Content-Length")
            length = int(value)
