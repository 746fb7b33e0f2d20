from pathlib import Path

from rankwise.rules.catalogue import RULES


def test_every_rule_has_its_tests():
    here = Path(__file__).parent
    paths = (here / rule.family / f"test_{name.replace('-', '_')}.py" for name, rule in RULES.items())
    assert [path.name for path in paths if not path.exists()] == []
