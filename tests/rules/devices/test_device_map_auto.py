import pytest

from tests.rules.openings import with_accelerator, with_transformers


def test_one_process():
    with_transformers("""
        model = AutoModelForSeq2SeqLM.from_pretrained("t5", device_map="auto")
        model(**dataset[0]).loss.backward()
    """)


@pytest.mark.parametrize(
    "device_map",
    ["{'': accelerator.local_process_index}", "None", "'auto' if accelerator.num_processes == 1 else None"],
)
def test_own_device(device_map):
    with_accelerator(f"model = accelerator.prepare(AutoModelForCausalLM.from_pretrained('a', device_map={device_map}))")


def test_replaced_when_distributed():
    with_transformers("""
        device_map = "auto"
        ddp = int(os.environ.get("WORLD_SIZE", 1)) != 1
        if ddp:
            device_map = {"": int(os.environ.get("LOCAL_RANK") or 0)}
        Trainer(AutoModelForSeq2SeqLM.from_pretrained("t5", device_map=device_map)).train()
    """)


def test_not_trained():
    with_accelerator("AutoModelForCausalLM.from_pretrained('a', device_map='auto').generate()")


def test_trained_by_several_processes():
    checked = with_accelerator("""
        from peft import get_peft_model
        model = AutoModelForCausalLM.from_pretrained("a", device_map="auto")  # expect: device-map-auto warning
        model = accelerator.prepare(get_peft_model(model, args.lora))
    """)
    checked.gains('device_map={"": accelerator.local_process_index}')
    checked.has_no_safe_fix()


def test_trainer_as_the_only_sign_is_a_hint():
    with_transformers(
        "Trainer(AutoModelForSeq2SeqLM.from_pretrained('a', device_map='auto')).train()  # expect: device-map-auto hint"
    )
