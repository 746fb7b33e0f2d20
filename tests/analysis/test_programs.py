"""What counts as one program: other files, code without a caller, and code that is not whole."""

import pytest

from tests.rules.checking import check
from tests.rules.openings import with_ddp, with_group

PLACE = """
    import torch.distributed as dist
    def get_rank():
        return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0
    def is_main():
        return get_rank() == 0
    def wait():
        dist.barrier()
"""


@pytest.mark.parametrize(
    ("imports", "prefix"),
    [
        ("from lib.place import is_main, wait", ""),
        ("from lib.place import *", ""),
        ("import lib.place", "lib.place."),
        ("from lib import place as p", "p."),
        ("from lib import is_main, wait", ""),
    ],
)
def test_ways_to_import(imports, prefix):
    with_group(
        f"""
        {imports}
        if {prefix}is_main():
            torch.save({{}}, "a.pt")
            {prefix}wait()  # expect: rank-guarded-collective
    """,
        **{"lib/__init__.py": "from .place import is_main, wait", "lib/place.py": PLACE},
    )


def test_modules_that_import_each_other():
    with_group(
        "import a\na.run()",
        a="""
        import b
        import torch.distributed as dist
        def run():
            if dist.get_rank() == 0:
                b.back()  # expect: rank-guarded-collective
        def wait():
            dist.barrier()
    """,
        b="import a\ndef back(): a.wait()",
    )


def test_guard_in_the_importer_protects_a_helper_that_uses_ranks():
    with_group(
        """
        from saving import save
        if rank == 0:
            save()
    """,
        saving="""
        import torch
        def save():
            torch.save({"ranks": torch.distributed.get_world_size(), "by": torch.distributed.get_rank()}, "a.pt")
    """,
    )


def test_main_block_of_an_imported_file_is_not_part_of_the_program():
    with_group(
        "import convert",
        convert="""
        import torch
        if __name__ == "__main__":
            torch.save({}, "a.pt")
    """,
    )


def test_annotations_say_what_a_parameter_is():
    check("""
        from accelerate import Accelerator
        from torch.nn.parallel import DistributedDataParallel
        def report(launcher: "Accelerator | None", net: DistributedDataParallel):
            print(net.config)  # expect: wrapped-attribute
            if launcher.is_main_process:
                launcher.gather(1)  # expect: rank-guarded-collective
    """)


def test_annotation_that_allows_a_bare_model_too():
    check("""
        from torch import nn
        from torch.nn.parallel import DistributedDataParallel
        def report(net: nn.Module | DistributedDataParallel):
            bare = net.module if isinstance(net, DistributedDataParallel) else net
            print(bare.config)
    """)


def test_defaults_of_the_command_line_prune_nothing():
    with_group("""
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--evaluate", action="store_true")
        parser.add_argument("--every", type=int, default=0)
        options = parser.parse_args()
        if options.evaluate and options.every > 0 and torch.cuda.device_count() == 8 and rank == 0:
            dist.barrier()  # expect: rank-guarded-collective
    """)


def test_one_cause_gives_one_finding():
    with_ddp("""
        def evaluate():
            dist.all_reduce(torch.ones(1))
            dist.barrier()
        for epoch in range(args.epochs):
            for x in loader:
                model(x).sum().backward()
            if rank == 0:
                evaluate()  # expect: rank-guarded-collective
        dist.barrier()
    """)


def test_separate_causes_give_separate_findings():
    with_group("""
        if rank == 0:
            dist.all_reduce(torch.ones(1))  # expect: rank-guarded-collective
        dist.barrier()
        if rank == 0:
            dist.broadcast(torch.ones(1), 0)  # expect: rank-guarded-collective
    """)


def test_syntax_error_costs_only_its_function():
    with_ddp(
        """
        def broken(:
            pass
        print(model.config)  # expect: wrapped-attribute
    """,
        broken=True,
    )


def test_unreadable_guard_does_not_leave_its_body_unguarded():
    with_group(
        """
        if rank ==:
            torch.save({}, "a.pt")
    """,
        broken=True,
    )


def test_unreadable_barrier_does_not_unpair_the_other():
    with_group(
        """
        if rank != 0:
            dist.barrier(
        load_data()
        if rank == 0:
            dist.barrier()
    """,
        broken=True,
    )


def test_names_of_the_project_win_over_conventions():
    check("""
        import torch
        from scipy.spatial import distance as dist
        class Accelerator:
            def prepare(self, beam):
                return beam
        accelerator = Accelerator()
        model = accelerator.prepare(torch.nn.Linear(1, 1))
        for rank, name in enumerate(["a", "b"]):
            if rank == 0:
                dist.barrier()
        torch.save(model.weight, "a.pt")
    """)


def test_recursion_generators_and_rare_syntax_end():
    with_ddp("""
        def walk(node):
            yield from walk(node.left)
            yield node
        async def serve(queue, /, *rest, **options):
            async with queue as q, options["lock"]:
                async for item in q:
                    await item
        def ping(n):
            return pong(n - 1) + pong(n - 2) if n else 0
        def pong(n):
            return ping(n) * ping(n)
        class Loop(Loop if args.again else object, metaclass=type):
            def __getattr__(self, name):
                return self.missing
        ring = []
        ring.append(ring)
        first, *rest = ring[0][0][0], 1 // 0, 9**9**9, "a" * 10**12, rank % 0, -"a"
        del first
        while True:
            if {n: {*walk(n)} for n in range(10**9) if ping(50)} or Loop().x:
                break
        else:
            print(f"{rank!r:>{world_size}}", ...)
        print(model.config)  # expect: wrapped-attribute
    """)


def test_function_that_writes_only_in_a_late_call():
    padding = "; ".join(f"value_{number} = {number}" for number in range(30))
    with_group(f"""
        def run(mode):
            {padding}
            print(mode)
            if mode == "save":
                torch.save({{}}, "a.pt")  # expect: write-on-every-rank
        run("load")
        run("train")
        run("test")
        run("save")
    """)


def test_member_of_an_imported_class_that_is_another_ones_alias():
    check(
        """
        import torch.distributed as dist
        from hooks import Hook
        dist.init_process_group()
        if dist.get_rank() == 0:
            Hook()()  # expect: rank-guarded-collective
        """,
        hooks="""
        import torch.distributed as dist
        class Hook:
            def wait(self):
                dist.barrier()
            __call__ = wait
        """,
    )


@pytest.mark.parametrize(("stars", "found"), [(64, ["rank-guarded-collective"]), (65, [])])
def test_star_imports_are_searched_up_to_a_limit(stars, found):
    others = {f"part_{number}": "" for number in range(1, stars)}
    with_group(
        """
        from parts import wait
        if rank == 0:
            wait()
        """,
        anywhere=found,
        parts="".join(f"from part_{number} import *\n" for number in range(stars)),
        part_0="import torch.distributed as dist\ndef wait():\n    dist.barrier()",
        **others,
    )
