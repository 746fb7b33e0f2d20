import pytest

from tests.rules.openings import with_imports


def launch(parameters, call, mark=""):
    return with_imports(f"""
        from functools import partial
        def work({parameters}):
            pass
        if __name__ == "__main__":
            torch.multiprocessing.spawn({call})  {mark}
    """)


@pytest.mark.parametrize(
    ("parameters", "call"),
    [
        ("rank", "work"),
        ("rank, a, b=1", "work, (1,)"),
        ("*everything", "work, (1, 2)"),
        ("rank, a", "partial(work, a=1)"),
        ("a, rank", "partial(work, 1)"),
        ("rank, a, b", "work, (*args.rest,)"),
        ("rank, *, a=1", "fn=work"),
    ],
)
def test_target_takes_the_rank_and_the_arguments(parameters, call):
    launch(parameters, call)


def test_method_and_decorated_target():
    with_imports("""
        from project import with_config
        class Job:
            def work(self, rank, size):
                pass
            @staticmethod
            def other(rank):
                pass
        @with_config
        def work(rank, config):
            pass
        if __name__ == "__main__":
            torch.multiprocessing.spawn(Job().work, (2,))
            torch.multiprocessing.spawn(Job().other)
            torch.multiprocessing.spawn(work)
    """)


@pytest.mark.parametrize(
    ("parameters", "call"),
    [("size", "work, (2,)"), ("", "work"), ("rank, a, b", "work, args=(1,)"), ("rank, *, a", "work")],
)
def test_mismatch(parameters, call):
    launch(parameters, call, "# expect: spawn-signature-mismatch error")
