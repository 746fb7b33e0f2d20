import pytest

from tests.rules.openings import FSDP_YAML, with_accelerator, with_prepared


def test_work_without_collectives():
    with_prepared("""
        with accelerator.main_process_first():
            rows = dataset.map(len)
        accelerator.gather(torch.ones(1))
    """)


def test_bare_barrier():
    with_prepared("""
        with accelerator.main_process_first():
            accelerator.wait_for_everyone()
    """)


def test_nested():
    with_prepared("""
        with accelerator.main_process_first():
            with accelerator.main_process_first():
                load_data()
    """)


@pytest.mark.parametrize(
    "region",
    [
        "accelerator.main_process_first()",
        "accelerator.local_main_process_first()",
        "accelerator.state.main_process_first()",
        "TrainingArguments('out').main_process_first(desc='map')",
    ],
)
@pytest.mark.parametrize("call", ["accelerator.gather(torch.ones(1))", "accelerator.prepare(model)"])
def test_collective(region, call):
    with_accelerator(f"""
        from transformers import TrainingArguments
        with {region}:
            result = {call}  # expect: collective-in-main-first error
    """)


def test_comes_before_the_rule_for_saves():
    with_prepared(
        """
        with accelerator.main_process_first():
            accelerator.get_state_dict(model)  # expect: collective-in-main-first
    """,
        **FSDP_YAML,
    )
