import pytest

from tests.rules.checking import check
from tests.rules.openings import with_imports


def launch(arguments, mark=""):
    return with_imports(f"""
        import torch.multiprocessing as mp
        def work(rank, size):
            pass
        if __name__ == "__main__":
            size = torch.cuda.device_count()
            mp.spawn(work, {arguments}, nprocs=size)  {mark}
    """)


@pytest.mark.parametrize("arguments", ["args=(size,)", "args=[2]", "(size,)", "args=tuple([size])", "args=args.packed"])
def test_sequences(arguments):
    launch(arguments)


@pytest.mark.parametrize("value", ["size", "2", "args", "'path'", "args.world_size"])
def test_parentheses_without_a_comma(value):
    launch(f"args=({value})", "# expect: spawn-args-not-tuple error").gains(f"args=({value},)")


def test_bare_number():
    launch("args=size", "# expect: spawn-args-not-tuple").gains("args=(size,)")


def test_tuple_in_needless_parentheses():
    with_imports("""
        def work(rank, a, b):
            pass
        if __name__ == "__main__":
            known, unknown = (1, 2), load_data()
            torch.multiprocessing.spawn(work, args=(known))
            torch.multiprocessing.spawn(work, args=(unknown))
    """)


def test_pasted_without_imports():
    check("""
        def run():
            mp.spawn(train, args=(world_size), nprocs=world_size)  # expect: spawn-args-not-tuple
    """).gains("args=(world_size,)")


def test_notebook_launcher():
    check(
        [
            "from accelerate import notebook_launcher\ndef work(precision):\n    pass",
            "notebook_launcher(work, args=('fp16'))  # expect: spawn-args-not-tuple",
        ]
    ).gains("args=('fp16',)")
