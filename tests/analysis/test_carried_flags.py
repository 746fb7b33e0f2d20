"""A flag keeps its meaning on the way from `given` to `taken`, whichever part of Python carries it."""

from textwrap import dedent

import pytest

from tests.rules.openings import with_accelerator, with_ddp, with_imports, with_transformers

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


@pytest.mark.parametrize("noting", ["self.on = {}", "if {}: self.on = True"])
@pytest.mark.parametrize(
    ("test", "mark"), [("state.is_world_process_zero", ""), ("state.epoch", "# expect: write-on-every-rank")]
)
def test_a_flag_that_another_hook_sets(noting, test, mark):
    with_transformers(f"""
        class Saver(TrainerCallback):
            def __init__(self):
                self.on = False
            def on_save(self, args, state, control):
                if self.on:
                    torch.save(1, "a.pt")  {mark}
            def on_train_begin(self, args, state, control):
                {noting.format(test)}
        dist.init_process_group()
        Trainer(model, callbacks=[Saver()]).train()
    """)


@pytest.mark.parametrize(
    ("action", "mark"),
    [
        ("torch.save(1, batch['name'][0])", ""),
        ("if rank_zero_only.rank == 0: torch.save(1, 'a.pt')", ""),
        ("rank_zero_only(torch.save)(1, 'a.pt')", ""),
        ("torch.save(1, f'{index}.pt')", "# expect: write-on-every-rank"),
    ],
)
def test_a_hook_for_each_batch(action, mark):
    with_imports(f"""
        import lightning
        from lightning.pytorch.utilities import rank_zero_only
        class Saver(lightning.Callback):
            def on_train_batch_end(self, trainer, module, outputs, batch, index):
                {action}  {mark}
        lightning.Trainer(devices=2, strategy="ddp", callbacks=[Saver()]).fit(Net())
    """)


@pytest.mark.parametrize(("wrap", "mark"), [("accelerator.on_main_process", ""), ("", "# expect: write-on-every-rank")])
def test_a_method_that_is_restricted_where_it_is_called(wrap, mark):
    with_accelerator(f"""
        class Saver:
            def write(self):
                torch.save(1, "a.pt")  {mark}
        {wrap}(Saver().write)()
    """)
