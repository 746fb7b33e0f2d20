import pytest

from tests.rules.openings import (
    ZERO2_JSON,
    ZERO3_JSON,
    with_fsdp,
    with_group,
    with_imports,
    with_prepared,
    with_transformers,
)

MARK = "  # expect: sharded-state-dict"
SHARDED = """
from torch.distributed.fsdp import fully_shard
model = nn.Linear(4, 4)
fully_shard(model)
"""


@pytest.mark.parametrize(
    "saving",
    [
        "torch.save(model.state_dict(), f'shard-{rank}.pt')",
        "import torch.distributed.checkpoint as dcp\ndcp.save(model.state_dict(), checkpoint_id='out')",
        "full = {k: v.full_tensor() for k, v in model.state_dict().items()}\nif rank == 0: torch.save(full, 'a.pt')",
    ],
)
def test_shards_are_meant(saving):
    with_group(SHARDED + saving)


def test_fully_shard():
    with_group(f"{SHARDED}weights = model.state_dict(){MARK}\nif rank == 0: torch.save(weights, 'a.pt')").gains(
        "get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))"
    )
    with_group(f"{SHARDED}if rank == 0: torch.save(model.state_dict(), 'a.pt'){MARK}").has_no_fix()


@pytest.mark.parametrize(("kind", "mark"), [("FULL", ""), ("SHARDED", MARK)])
def test_first_fsdp(kind, mark):
    with_fsdp(f"""
        from torch.distributed.fsdp import StateDictType
        with FSDP.state_dict_type(model, StateDictType.{kind}_STATE_DICT):
            weights = model.state_dict(){mark}
        if rank == 0:
            torch.save(weights, "a.pt")
    """)


@pytest.mark.parametrize(("files", "mark"), [({}, ""), (ZERO2_JSON, ""), (ZERO3_JSON, MARK)])
def test_project_says_how_it_is_run(files, mark):
    script = (
        f"accelerator.unwrap_model(model).save_pretrained('out', is_main_process=accelerator.is_main_process){mark}"
    )
    checked = with_prepared(script, **files)
    if mark:
        checked.says("zero3.json").gains("state_dict=accelerator.get_state_dict(model)")


def test_gathered_under_zero_3():
    with_prepared(
        """
        import deepspeed
        accelerator.unwrap_model(model).save_pretrained("out", state_dict=accelerator.get_state_dict(model))
        with deepspeed.zero.GatheredParameters(model.parameters()):
            accelerator.save(accelerator.unwrap_model(model).state_dict(), "a.pt")
        if accelerator.state.deepspeed_plugin is None:
            accelerator.save(accelerator.unwrap_model(model).state_dict(), "b.pt")
        """,
        **ZERO3_JSON,
    )


@pytest.mark.parametrize(("stage", "mark"), [(2, ""), (3, MARK)])
def test_deepspeed_engine(stage, mark):
    with_imports(f"""
        import deepspeed
        engine, *_ = deepspeed.initialize(model=Net(), config={{"zero_optimization": {{"stage": {stage}}}}})
        if engine.global_rank == 0:
            torch.save(engine.module.state_dict(), "a.pt"){mark}
    """)


@pytest.mark.parametrize(
    ("saving", "mark"),
    [
        ("trainer.save_model('out')", ""),
        ("model.save_pretrained('out')", MARK),
        ("trainer.model.save_pretrained('out')", MARK),
    ],
)
def test_trainer(saving, mark):
    with_transformers(
        f"""
        trainer = Trainer(model, TrainingArguments("out", deepspeed="configs/zero3.json"), train_dataset=dataset)
        trainer.train()
        {saving}{mark}
        """,
        **ZERO3_JSON,
    )
