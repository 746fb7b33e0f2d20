import pytest

from tests.rules.checking import starting_with

with_work = starting_with("""
    import torch.multiprocessing as mp
    def work(rank):
        pass
    def main():
        mp.spawn(work, nprocs=2)
""")


@pytest.mark.parametrize(
    "script",
    [
        "",
        "if __name__ == '__main__':\n    main()",
        "if '__main__' == __name__:\n    main()",
        "if __name__ in ('__main__',):\n    main()",
        "mp.start_processes(work, nprocs=2, start_method='fork')",
        "if mp.current_process().name == 'MainProcess':\n    main()",
    ],
)
def test_not_run_by_the_children(script):
    with_work(script)


def test_at_the_top():
    with_work("mp.spawn(work, nprocs=2)  # expect: spawn-without-main-guard error").unsafely_becomes("""
        if __name__ == "__main__":
            mp.spawn(work, nprocs=2)
    """)


def test_through_a_call():
    with_work("main()  # expect: spawn-without-main-guard").gains('if __name__ == "__main__":\n    main()')
