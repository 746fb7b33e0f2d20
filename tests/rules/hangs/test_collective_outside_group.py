import pytest

from tests.rules.openings import with_group, with_imports, with_prepared


@pytest.mark.parametrize(
    "start",
    [
        "dist.init_process_group()",
        "if not dist.is_initialized(): dist.init_process_group()",
        "from project import boot; boot(args)",
        "from accelerate import PartialState; PartialState()",
        "import deepspeed; deepspeed.init_distributed()",
        "from transformers import TrainingArguments; TrainingArguments('out')",
        "import project.bootstrap",
    ],
)
def test_something_starts_the_group(start):
    with_imports(f"""
        {start}
        dist.barrier()
    """)


def test_asked_first():
    with_imports("""
        def wait():
            if dist.is_initialized():
                dist.barrier()
        wait()
        dist.init_process_group()
        dist.destroy_process_group()
        wait()
    """)


def test_group_for_each_trial():
    with_imports("""
        for trial in args.trials:
            dist.init_process_group()
            dist.barrier()
            dist.destroy_process_group()
    """)


def test_only_a_subgroup_is_destroyed():
    with_group("""
        dist.destroy_process_group(dist.new_group([0, 1]))
        dist.barrier()
    """)


def test_destroyed_on_the_way_out():
    with_group("""
        if args.evaluate_only:
            dist.destroy_process_group()
            sys.exit()
        dist.barrier()
    """)


def test_function_without_a_caller():
    with_group("""
        def total(x):
            dist.all_reduce(x)
        dist.destroy_process_group()
    """)


def test_before_the_start():
    with_imports("""
        model = DDP(Net())  # expect: collective-outside-group error
        dist.init_process_group()
    """)


def test_after_the_end():
    with_group("""
        def cleanup():
            dist.destroy_process_group()
        cleanup()
        dist.barrier()  # expect: collective-outside-group error
    """).points_to("destroy_process_group")


def test_after_end_training():
    with_prepared("""
        accelerator.end_training()
        accelerator.wait_for_everyone()  # expect: collective-outside-group error
    """)
