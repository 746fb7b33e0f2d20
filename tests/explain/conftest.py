import json

import pytest

from rankwise.cli.main import main


@pytest.fixture
def explain(tmp_path, capsys):
    """Runs the command on paths, and on texts as logs. Gives its report, or its complaint if it exits with 2."""

    def run(*sources):
        paths = []
        for index, source in enumerate(sources):
            paths.append(tmp_path / f"job{index}.log" if isinstance(source, str) else source)
            if isinstance(source, str):
                paths[-1].write_bytes(source.encode())
        target = tmp_path / "explained.json"
        code = main(["explain", *map(str, paths), "--report", str(target)])
        printed = capsys.readouterr()
        if code == 2:
            return printed.err
        report = json.loads(target.read_text())
        assert (code, printed.out) == (0, report["text"])
        return report

    return run
