"""The guard fix in awkward places, where it must be right or absent."""

from tests.rules.checking import check
from tests.rules.openings import declaring, with_ddp, with_group, with_imports, with_prepared, with_transformers

MARK = "# expect: write-on-every-rank"


def test_one_line_body():
    with_prepared(f"if args.save: torch.save(1, 'a.pt')  {MARK}").gains("accelerator.is_main_process")


def test_statement_after_a_semicolon_stays_on_all_ranks():
    checked = with_prepared(f"torch.save(1, 'a.pt'); accelerator.wait_for_everyone()  {MARK}")
    assert all("\naccelerator.wait_for_everyone()" in text for _, text in checked.offers)


def test_else_keeps_its_meaning():
    with_prepared(f"""
        if args.save:
            torch.save(1, "a.pt")  {MARK}
        else:
            print("not saved")
    """).gains('    if accelerator.is_main_process:\n        torch.save(1, "a.pt")\nelse:')


def test_returned_value_is_not_lost():
    with_prepared(f"""
        def store():
            return shutil.copy("a", "b")  {MARK}
        print(store())
    """).has_no_fix()


def test_return_inside_a_file_block_stays_on_all_ranks():
    with_prepared(f"""
        def store():
            with open("a.txt", "w") as file:  {MARK}
                file.write("x")
                if args.short:
                    return
            accelerator.wait_for_everyone()
        store()
    """).has_no_fix()


def test_argument_that_changes_state():
    with_prepared(f"""
        queue = [1, 2]
        torch.save(queue.pop(), "a.pt")  {MARK}
        print(queue)
    """).has_no_safe_fix()


def test_argument_that_may_hide_a_collective():
    with_prepared(f"""
        from project import evaluate
        torch.save(evaluate(model, eval_loader, accelerator), "scores.pt")  {MARK}
    """).has_no_safe_fix()


def test_file_block_that_may_hide_a_collective():
    with_ddp(f"""
        from project import train_one_epoch
        with open("log.txt", "w") as file:  {MARK}
            print(train_one_epoch(model, loader), file=file)
    """).has_no_safe_fix()


def test_file_block_that_changes_shared_state():
    with_prepared(f"""
        history = {{}}
        with open("a.json", "w") as file:  {MARK}
            history["step"] = 1
            json.dump(history, file)
        print(history["step"])
    """).has_no_safe_fix()


def test_neighbour_that_all_ranks_need_is_not_joined():
    with_prepared(f"""
        torch.save(1, "a.pt")  {MARK}
        optimizer.step()
        torch.save(2, f"{{accelerator.process_index}}.pt")
        torch.save(3, "b.pt")  {MARK}
    """).gains('"a.pt")\noptimizer.step()\ntorch.save(2, f"{accelerator.process_index}.pt")\nif ')


def test_self_guarding_neighbour_is_not_joined():
    with_prepared(f"""
        accelerator.save_state("out")
        tokenizer.save_pretrained("out")  {MARK}
        accelerator.save_model(model, "out")
    """).gains('accelerator.save_state("out")\nif accelerator.is_main_process:\n    tokenizer.save_pretrained("out")\n')


def test_folder_that_is_emptied_and_filled_again():
    checked = with_prepared(f"""
        shutil.rmtree("out")  {MARK}
        accelerator.save_state("out")
    """)
    assert all("wait_for_everyone()" in text for fix, text in checked.offers if fix.safe)


def test_helper_that_one_process_scripts_call_too():
    checked = with_group(
        "import saving\nsaving.store()",
        saving=f"""
        import torch
        def store():
            torch.save(1, "a.pt")  {MARK}
    """,
        alone="import saving\nsaving.store()",
    )
    assert all("is_initialized()" in text or "environ" in text for _, text in checked.offers)


def test_after_the_group_is_destroyed():
    checked = with_imports(f"""
        dist.init_process_group()
        dist.destroy_process_group()
        torch.save(1, "a.pt")  {MARK}
    """)
    assert not any("dist." in text.split("destroy_process_group()")[1] for _, text in checked.offers)


def test_rank_parameter_of_a_spawned_function():
    with_imports(f"""
        def work(rank, size):
            dist.init_process_group(rank=rank, world_size=size)
            torch.save(1, "a.pt")  {MARK}
        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, (2,), 2)
    """).gains("if rank == 0:")


def test_rank_that_is_minus_one_in_a_run_alone():
    checked = with_imports(f"""
        rank = int(os.environ.get("RANK", -1))
        if rank != -1:
            dist.init_process_group()
        torch.save(1, "a.pt")  {MARK}
    """)
    assert checked.offers
    assert not any("if rank == 0:" in text for _, text in checked.offers)


def test_idiom_that_is_false_in_a_run_alone_is_not_copied():
    checked = with_imports(f"""
        if "RANK" in os.environ:
            dist.init_process_group()
        if dist.is_initialized() and dist.get_rank() == 0:
            print("distributed")
        x = 1
        torch.save(x, "a.pt")  {MARK}
    """)
    assert checked.offers
    assert not any(
        text.count("if dist.is_initialized() and") > 1 or "if dist.get_rank()" in text for _, text in checked.offers
    )


def test_callback_uses_its_state():
    with_transformers(
        f"""
        class Dump(TrainerCallback):
            def on_save(self, args, state, control, **kwargs):
                torch.save(1, "a.pt")  {MARK}
        Trainer(model, callbacks=[Dump()]).train()
    """,
        **declaring("ddp"),
    ).gains("if state.is_world_process_zero:")


def test_lightning_module_uses_its_trainer():
    check(f"""
        import lightning as L, torch
        class Model(L.LightningModule):
            def on_train_end(self):
                print(self.global_rank)
                torch.save(1, "a.pt")  {MARK}
    """).gains("if self.")


def test_notebook_function():
    check(
        [
            "import torch\nfrom accelerate import Accelerator, notebook_launcher",
            f"%%time\ndef work():\n  acc = Accelerator()\n  torch.save(1, 'a.pt')  {MARK}",
            "notebook_launcher(work, num_processes=2)",
        ]
    ).gains("  if acc.is_main_process:\n    torch.save(1, 'a.pt')")


def test_pasted_without_imports():
    check(f"""
        model = accelerator.prepare(model)
        tokenizer.save_pretrained("out")  {MARK}
    """).gains('if accelerator.is_main_process:\n    tokenizer.save_pretrained("out")')
