"""The fix that puts a side effect under a guard."""

import pytest

from tests.rules.openings import FSDP_YAML, with_ddp, with_fsdp, with_group, with_imports, with_prepared


def test_neighbours_share_a_guard():
    with_prepared("""
        # What the run leaves behind.
        tokenizer.save_pretrained("out")  # expect: write-on-every-rank
        with open("out/metrics.json", "w") as file:  # expect: write-on-every-rank
            json.dump({}, file)  # small
        print("done")
    """).becomes("""
        # What the run leaves behind.
        if accelerator.is_main_process:
            tokenizer.save_pretrained("out")
            with open("out/metrics.json", "w") as file:
                json.dump({}, file)  # small
        print("done")
    """)


def test_a_collective_between_two_writes_stays_outside():
    with_prepared("""
        torch.save({}, "a.pt")  # expect: write-on-every-rank
        accelerator.wait_for_everyone()
        torch.save({}, "b.pt")  # expect: write-on-every-rank
    """).gains('"a.pt")\naccelerator.wait_for_everyone()\nif accelerator.is_main_process:')


@pytest.mark.parametrize(
    ("opening", "idiom"),
    [
        ("", "rank == 0"),
        ("master = rank == 0", "master"),
        ("def is_main(): return dist.get_rank() == 0", "is_main()"),
        ("", "rank in (-1, 0)"),
        ("", "dist.get_rank() == 0"),
    ],
)
def test_the_files_own_idiom(opening, idiom):
    with_group(f"""
        {opening}
        if {idiom}:
            print("start")
        x = 1
        torch.save(x, "a.pt")  # expect: write-on-every-rank
    """).gains(f'if {idiom}:\n    torch.save(x, "a.pt")')


def test_a_local_idiom_is_not_copied():
    checked = with_prepared("""
        if accelerator.is_local_main_process:
            print("start")
        x = 1
        torch.save(x, "a.pt")  # expect: write-on-every-rank
    """)
    checked.gains('if accelerator.is_main_process:\n    torch.save(x, "a.pt")')


def test_an_idiom_with_another_condition_is_not_copied_whole():
    with_group("""
        if rank == 0 and args.verbose:
            print("start")
        x = 1
        torch.save(x, "a.pt")  # expect: write-on-every-rank
    """).gains('if rank == 0:\n    torch.save(x, "a.pt")')


def test_accelerator_under_another_name_and_a_long_call():
    with_imports('''
        import accelerate
        def main():
            acc = accelerate.Accelerator()
            Path("notes.md").write_text(  # expect: write-on-every-rank
                f"""# Run
        seed {args.seed}
        """
            )
        main()
    ''').gains(
        '    if acc.is_main_process:\n        Path("notes.md").write_text(\n'
        '            f"""# Run\nseed {args.seed}\n"""\n        )\n'
    )


def test_a_name_that_means_something_else_there_is_not_used():
    checked = with_group("""
        if rank == 0:
            print("start")
        def export(rank):
            torch.save({"r": rank}, "lora.pt")  # expect: write-on-every-rank
        export(16)
    """)
    checked.gains("dist.get_rank() == 0")


@pytest.mark.parametrize(
    "write",
    ['torch.save(accelerator.gather(torch.ones(1)), "a.pt")', 'torch.save(accelerator.get_state_dict(model), "a.pt")'],
)
def test_no_safe_guard_around_a_collective_argument(write):
    with_prepared(f"{write}  # expect: write-on-every-rank").has_no_safe_fix()


def test_no_guard_around_a_file_block_with_a_collective():
    checked = with_prepared("""
        with open("out.txt", "w") as file:  # expect: write-on-every-rank
            for batch in eval_loader:
                file.write(str(accelerator.gather_for_metrics(batch)))
    """)
    checked.has_no_fix()


def test_no_guard_around_a_file_block_that_trains():
    with_ddp("""
        def step(x):
            model(x).sum().backward()
        with open("out.txt", "w") as file:  # expect: write-on-every-rank
            for x in loader:
                step(x)
    """).has_no_fix()


def test_no_guard_around_a_file_block_that_reads_a_ranks_share():
    with_prepared("""
        with open("predictions.txt", "w") as file:  # expect: write-on-every-rank
            for batch in eval_loader:
                file.write(str(batch))
    """).has_no_safe_fix()


def test_no_guard_around_a_binding_that_others_use():
    with_group("""
        log = open("log.txt", "w")  # expect: write-on-every-rank
        for step in range(3):
            dist.barrier()
            log.write("x")
    """).has_no_fix()


def test_no_guard_around_a_block_that_binds_what_others_use():
    with_group("""
        with open("log.txt", "w") as file:  # expect: write-on-every-rank
            steps = 10
            file.write(str(steps))
        print(steps)
    """).has_no_fix()


def test_no_safe_guard_around_sharded_weights():
    with_fsdp('torch.save(model.state_dict(), "a.pt")  # expect: write-on-every-rank').has_no_safe_fix()


def test_no_safe_guard_where_the_project_shards():
    with_prepared(
        "torch.save(accelerator.unwrap_model(model).state_dict(), 'a.pt')  # expect: write-on-every-rank", **FSDP_YAML
    ).has_no_safe_fix()


def test_barrier_when_the_file_is_read_later():
    with_group("""
        torch.save({}, "a.pt")  # expect: write-on-every-rank
        state = torch.load("a.pt", map_location="cpu")
    """).gains('    torch.save({}, "a.pt")\ndist.barrier()\nstate')


def test_barrier_when_ranks_write_into_the_new_folder():
    checked = with_prepared("""
        os.makedirs(args.out)  # expect: write-on-every-rank
        torch.save({}, os.path.join(args.out, f"{accelerator.process_index}.pt"))
    """)
    assert all("wait_for_everyone()" in text or "exist_ok=True" in text for _, text in checked.offers)


def test_barrier_when_a_caller_reads_the_file():
    checked = with_prepared("""
        def store():
            tokenizer.save_pretrained("out")  # expect: write-on-every-rank
        store()
        again = AutoTokenizer.from_pretrained("out")
    """)
    assert all("wait_for_everyone()" in text for _, text in checked.offers)


def test_barrier_when_unseen_code_gets_the_path():
    checked = with_group("""
        from project import read_vocabulary
        path = os.path.join(args.out, "vocabulary.json")
        Path(path).write_text("{}")  # expect: write-on-every-rank
        vocabulary = read_vocabulary(path)
    """)
    assert all("barrier()" in text for fix, text in checked.offers if fix.safe)


def test_no_barrier_where_ranks_take_turns():
    checked = with_prepared("""
        with accelerator.main_process_first():
            torch.save({}, "cache.pt")  # expect: write-on-every-rank
            cache = torch.load("cache.pt", map_location="cpu")
    """)
    assert not any("wait_for_everyone()" in text for _, text in checked.offers)


def test_no_rank_test_before_the_group_starts():
    checked = with_imports("""
        torch.save({}, "a.pt")  # expect: write-on-every-rank
        dist.init_process_group()
        dist.barrier()
    """)
    assert not any("if dist.get_rank()" in text for _, text in checked.offers)


def test_script_that_also_runs_alone_still_does():
    checked = with_imports("""
        if "RANK" in os.environ:
            dist.init_process_group()
        torch.save({}, "a.pt")  # expect: write-on-every-rank
    """)
    assert not any("if dist.get_rank()" in text for _, text in checked.offers)


def test_write_under_a_rank_local_condition_is_not_safely_guarded():
    with_ddp("""
        for x in loader:
            loss = model(x).sum()
            loss.backward()
            if loss.isnan():
                torch.save(x, "bad-batch.pt")  # expect: write-on-every-rank
    """).has_no_safe_fix()
