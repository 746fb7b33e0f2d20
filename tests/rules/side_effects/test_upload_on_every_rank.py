import pytest

from tests.rules.checking import check
from tests.rules.openings import declaring, with_accelerator, with_fsdp, with_group, with_prepared, with_transformers


def test_one_process():
    check("""
        from transformers import AutoModel
        AutoModel.from_pretrained("bert").push_to_hub("me/bert")
    """)


def test_guarded():
    with_prepared("""
        from huggingface_hub import HfApi, create_repo
        if accelerator.is_main_process and args.push:
            create_repo("me/model")
            HfApi().upload_folder(repo_id="me/model", folder_path="out")
            tokenizer.push_to_hub("me/model")
    """)


def test_trainer_guards_itself():
    with_transformers(
        """
        from trl import SFTTrainer
        def publish(trainer):
            trainer.push_to_hub()
        publish(Trainer(model=model))
        SFTTrainer(model).push_to_hub(dataset_name="x")
    """,
        **declaring("ddp"),
    )


def test_trainer_made_by_unseen_code():
    with_accelerator("""
        from project import make_trainer
        trainer = make_trainer()
        trainer.train()
        trainer.push_to_hub()
    """)


def test_each_rank_uploads_its_own_file():
    with_group("""
        from huggingface_hub import upload_file
        upload_file(path_or_fileobj="a", path_in_repo=f"shard-{rank}", repo_id="me/data")
    """)


@pytest.mark.parametrize(
    "call",
    [
        'hub.create_repo("me/model")',
        'hub.upload_folder(repo_id="me/model", folder_path="out")',
        'hub.HfApi().upload_file(path_or_fileobj="a", path_in_repo="a", repo_id="me/model")',
        'tokenizer.push_to_hub("me/model")',
        'accelerator.unwrap_model(model).push_to_hub("me/model")',
    ],
)
def test_unguarded(call):
    with_prepared(f"""
        import huggingface_hub as hub
        {call}  # expect: upload-on-every-rank warning
    """).gains(f"if accelerator.is_main_process:\n    {call}")


def test_wrapper_is_unwrapped_and_guarded_together():
    checked = with_prepared('model.push_to_hub("me/model")  # expect: upload-on-every-rank, wrapped-attribute')
    both = 'if accelerator.is_main_process:\n    accelerator.unwrap_model(model).push_to_hub("me/model")\n'
    assert {text for _, text in checked.offers} == {both}


def test_model_and_tokenizer_share_a_guard():
    with_prepared("""
        model.push_to_hub("me/model")  # expect: upload-on-every-rank, wrapped-attribute
        tokenizer.push_to_hub("me/model")  # expect: upload-on-every-rank
    """).becomes("""
        if accelerator.is_main_process:
            accelerator.unwrap_model(model).push_to_hub("me/model")
            tokenizer.push_to_hub("me/model")
    """)


def test_sharded_model_gets_no_safe_guard():
    with_fsdp('model.push_to_hub("me/model")  # expect: upload-on-every-rank').has_no_safe_fix()


def test_result_that_all_ranks_use():
    with_prepared("""
        from huggingface_hub import create_repo
        repo = create_repo("me/model").repo_id  # expect: upload-on-every-rank
        accelerator.wait_for_everyone()
        print(repo)
    """).has_no_fix()


def test_trainer_as_the_only_sign_is_a_hint():
    with_transformers("""
        Trainer(model=model).train()
        model.push_to_hub("me/model")  # expect: upload-on-every-rank hint
    """)
