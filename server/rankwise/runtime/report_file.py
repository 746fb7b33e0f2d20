"""The file that `--report` names. A script that waits for it never reads half a report, or an empty one."""

import json
import os
import secrets
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rankwise.runtime.diagnosis.report import Report


def make_ready(path: Path) -> None:
    """Removes an earlier job's verdict. Raises `OSError` if this job's could not be written."""
    if _is_plain_file(path):
        tempfile.TemporaryFile(dir=path.parent).close()
        path.unlink(missing_ok=True)
    else:
        path.open("a").close()


def write(path: Path, report: Report) -> None:
    write_json(path, report.as_json())


def write_json(path: Path, report: Mapping[str, Any]) -> None:
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}") if _is_plain_file(path) else path
    draft.write_text(json.dumps(report, indent=2) + "\n")
    if draft != path:
        draft.replace(path)


def _is_plain_file(path: Path) -> bool:
    """Or nothing yet. Not so are /dev/stdout and a link."""
    return not os.path.lexists(path) or (path.is_file() and not path.is_symlink())
