import pytest

from tests.rules.openings import (
    DDP_YAML,
    FSDP_YAML,
    ZERO2_JSON,
    ZERO3_JSON,
    declaring,
    with_ddp,
    with_fsdp,
    with_group,
    with_imports,
    with_prepared,
    with_transformers,
)

SAVES = [
    "accelerator.save_state('out')",
    "accelerator.load_state('out')",
    "accelerator.get_state_dict(model)",
    "accelerator.save_model(model, 'out')",
]


def on_main(save, severity, **other_files):
    mark = f"# expect: rank-guarded-save {severity}" if severity else ""
    return with_prepared(
        f"""
        if accelerator.is_main_process:
            {save}  {mark}
    """,
        **other_files,
    )


@pytest.mark.parametrize("save", SAVES)
def test_declared_strategies_override_those_detected(save):
    on_main(save, None, **declaring("ddp"), **FSDP_YAML)


@pytest.mark.parametrize(
    "test",
    [
        "accelerator.distributed_type == DistributedType.DEEPSPEED",
        "accelerator.distributed_type in (DistributedType.DEEPSPEED, DistributedType.FSDP)",
        "accelerator.state.deepspeed_plugin is not None",
    ],
)
def test_guard_that_opens_when_sharded(test):
    with_prepared(
        f"""
        from accelerate import DistributedType
        if accelerator.is_main_process or {test}:
            accelerator.save_state("out")
    """,
        **ZERO3_JSON,
    )


def test_separate_arm_for_the_sharded_run():
    with_prepared(
        """
        if accelerator.distributed_type == "FSDP":
            accelerator.save_state("out")
        elif accelerator.is_main_process:
            accelerator.save_state("out")
    """,
        **FSDP_YAML,
    )


def test_weights_gathered_first():
    with_prepared(
        """
        weights = accelerator.get_state_dict(model)
        if accelerator.is_main_process:
            accelerator.unwrap_model(model).save_pretrained("out", state_dict=weights)
            tokenizer.save_pretrained("out")
    """,
        **FSDP_YAML,
    )


def test_fsdp2_state_dict_stays_local():
    with_group("""
        from torch.distributed.fsdp import fully_shard
        model = nn.Linear(1, 1)
        fully_shard(model)
        if rank == 0:
            print(model.state_dict().keys())
    """)


def test_model_that_is_not_the_sharded_one():
    with_fsdp("""
        average = AutoModelForCausalLM.from_pretrained("gpt2")
        if rank == 0:
            average.save_pretrained("out")
    """)


def test_checkpoint_without_the_group():
    with_group("""
        import torch.distributed.checkpoint as dcp
        if rank == 0:
            dcp.save({}, checkpoint_id="out", no_dist=True)
    """)


@pytest.mark.parametrize("save", SAVES)
def test_nothing_suggests_sharding(save):
    on_main(save, "hint")


@pytest.mark.parametrize(
    "save",
    [*SAVES, "accelerator.unwrap_model(model).save_pretrained('out')", "accelerator.unwrap_model(model).state_dict()"],
)
def test_one_of_the_projects_configurations_shards(save):
    on_main(save, "warning error", **FSDP_YAML, **DDP_YAML).says("configs/fsdp.yaml")


def test_zero_3():
    on_main(SAVES[3], "warning error", **ZERO3_JSON).says("configs/zero3.json")


def test_zero_2_keeps_whole_weights():
    on_main(SAVES[2], None, **ZERO2_JSON)


def test_deepspeed_checkpoints_need_all_ranks_at_any_stage():
    on_main(SAVES[0], "warning error", **ZERO2_JSON)


def test_declared_sharding():
    on_main(SAVES[0], "warning error", **declaring("fsdp")).unsafely_becomes(SAVES[0])


def test_automatic_naming_has_a_barrier():
    with_imports("""
        from accelerate import Accelerator
        from accelerate.utils import ProjectConfiguration
        accelerator = Accelerator(project_config=ProjectConfiguration("out", automatic_checkpoint_naming=True))
        if accelerator.is_main_process:
            accelerator.save_state()  # expect: rank-guarded-save error
    """)


@pytest.mark.parametrize(
    "save",
    [
        "model.state_dict()",
        "model.module.state_dict()",
        "model.save_pretrained('out')",
        "model.push_to_hub('me/model')",
        "dcp.save({}, checkpoint_id='out')",
        "get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))",
        "FSDP.optim_state_dict(model, optimizer)",
    ],
)
def test_fsdp_in_the_script(save):
    with_fsdp(f"""
        import torch.distributed.checkpoint as dcp
        from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
        if rank == 0:
            {save}  # expect: rank-guarded-save error
    """)


def test_consolidating_a_sharded_optimizer():
    with_ddp("""
        optimizer = torch.distributed.optim.ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)
        if rank == 0:
            optimizer.consolidate_state_dict()  # expect: rank-guarded-save error
    """)


@pytest.mark.parametrize("save", ["save_model()", "push_to_hub()"])
def test_trainer_told_to_shard(save):
    with_transformers(f"""
        trainer = Trainer(model, TrainingArguments("out", fsdp="full_shard"))
        if trainer.is_world_process_zero():
            trainer.{save}  # expect: rank-guarded-save error
    """)


def test_fix_never_takes_the_write_out_of_its_guard():
    checked = with_fsdp("""
        if rank == 0:
            torch.save(model.state_dict(), "a.pt")  # expect: rank-guarded-save
    """)
    assert all("if rank == 0:\n    torch.save(" in text for _, text in checked.offers)
