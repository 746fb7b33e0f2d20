"""Whole scripts modelled on public bug reports. `bad.py` has the pitfall, and `good.py` is correct."""

from pathlib import Path

import pytest

from tests.rules.checking import check

CASES = Path(__file__).with_name("cases")
SCRIPTS = sorted([*CASES.glob("*/bad.py"), *CASES.glob("*/good.py")])


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: f"{script.parent.name}-{script.stem}")
def test_case(script):
    imported = {path.name: path.read_text(encoding="utf-8") for path in script.parent.glob(f"{script.stem}_*.py")}
    checked = check(script.read_text(encoding="utf-8"), **imported)
    assert bool(checked.findings) == (script.stem == "bad")
