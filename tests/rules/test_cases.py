"""Whole scripts modelled on public bug reports. `bad.py` has the pitfall, and `good.py` is correct."""

from pathlib import Path

import pytest

from tests.rules.checking import check

CASES = Path(__file__).with_name("cases")
SCRIPTS = sorted([*CASES.glob("*/bad.py"), *CASES.glob("*/good.py")])


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: f"{script.parent.name}-{script.stem}")
def test_case(script):
    shared = [path for path in script.parent.glob("*.py") if not path.stem.startswith(("bad", "good"))]
    helpers = [*shared, *script.parent.glob(f"{script.stem}_*.py")]
    imported = {path.name: path.read_text(encoding="utf-8") for path in helpers}
    checked = check(script.read_text(encoding="utf-8"), **imported)
    assert checked.findings if script.stem == "bad" else all(each.severity == "hint" for each in checked.findings)
