import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from rankwise.cli.main import main
from tests.checker.projects import write


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def places(self):
        """Of JSON output: `file:row`, from the working folder."""
        return [
            f"{Path(one['filename']).relative_to(Path.cwd()).as_posix()}:{one['location']['row']}"
            for one in json.loads(self.out)
        ]


@pytest.fixture
def rankwise(tmp_path, monkeypatch, capsysbinary):
    """Writes some files to the working folder, and runs a command line there."""
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "NO_COLOR", "GITHUB_WORKSPACE"):
        monkeypatch.delenv(name, raising=False)

    def run(*words, files=None, stdin=b""):
        write(tmp_path, files or {})
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            status = main(words)
        except SystemExit as exit:
            status = exit.code
        return Result(status, *(text.decode() for text in capsysbinary.readouterr()))

    return run


@pytest.fixture
def check(rankwise):
    return lambda *words, **inputs: rankwise("check", "--output-format", "json", *words, **inputs)
