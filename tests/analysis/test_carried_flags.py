"""A flag keeps its meaning on the way from `given` to `taken`, whichever part of Python carries it."""

from textwrap import dedent

import pytest

from tests.rules.openings import with_ddp

BOX = """
class Box:
    def __init__(self):
        self.flag = False
    @property
    def lead(self):
        return self.flag
    @lead.setter
    def lead(self, value):
        self.flag = value
    def __setitem__(self, name, value):
        setattr(self, name, value)
box = Box()
"""
ON_AN_OBJECT = {
    "setter": "box.lead = given",
    "setitem": "box['flag'] = given",
    "dict": "box.__dict__['flag'] = given",
    "vars": "vars(box)['flag'] = given",
    "frozen": "object.__setattr__(box, 'flag', given)",
}
WAYS = {
    **{name: f"{BOX}{setting}\ntaken = box.flag" for name, setting in ON_AN_OBJECT.items()},
    "getattr": """
        class Proxy:
            def __init__(self, value):
                self.value = value
            def __getattr__(self, name):
                return self.value
        taken = Proxy(given).anything
    """,
    "classmethod": """
        class Settings:
            flag = False
            @classmethod
            def choose(cls, value):
                cls.flag = value
        Settings.choose(given)
        taken = Settings.flag
    """,
    "environment": "os.environ['LEAD'] = '1' if given else '0'\ntaken = os.environ['LEAD'] == '1'",
    "key": "sinks = {}\nif given:\n    sinks['file'] = 1\ntaken = 'file' in sinks",
    "alias": "flags = [False]\nsame = flags\nsame += [given]\ntaken = flags[-1]",
}
OVERRIDES = {"item": "taken = False\nglobals()[args.name] = given", "update": "taken = False\nglobals().update(given)"}


def saving(given, way, mark):
    with_ddp(f"given = {given}\n{dedent(way)}\nif taken:\n    torch.save({{}}, 'last.pt')  {mark}\n")


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_rank_test_still_guards(way):
    saving("rank == 0", way, "")


@pytest.mark.parametrize("way", (WAYS | OVERRIDES).values(), ids=WAYS | OVERRIDES)
def test_an_option_neither_guards_nor_rules_code_out(way):
    saving("args.keep", way, "# expect: write-on-every-rank")
