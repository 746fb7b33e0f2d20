"""Replaces a file's bytes all at once, or not at all."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from rankwise.source.saved import SourceError


def replace_file(path: Path, expected: bytes, data: bytes) -> None:
    """`path` is a real path, so links to the file stay links. Raises `SourceError`."""
    try:
        if not os.access(path, os.W_OK):
            raise SourceError("it is read-only" if path.exists() else "it was deleted while it was being checked")
        descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".rankwise-", suffix=".tmp")
        try:
            with open(descriptor, "wb") as file:
                _copy_access(path, temporary)
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            if path.read_bytes() != expected:
                raise SourceError("it changed while it was being checked")
            os.replace(temporary, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary)
            raise
    except OSError as error:
        raise SourceError(f"it cannot be written: {error.strerror}") from None


def _copy_access(path: Path, target: str) -> None:
    status = path.stat()
    # Only root may give a file away, but anybody may keep a group that they are in.
    for owner in (-1, status.st_uid) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(target, owner, status.st_gid)
    # Carries access control lists too. The times are set again by the write.
    shutil.copystat(path, target)
