import pytest

from tests.rules.checking import check
from tests.rules.openings import declaring, with_accelerator, with_group, with_imports, with_prepared, with_transformers

WRITES = [
    'torch.save({}, "a.pt")',
    'open("log.txt", "w").write("x")',
    'os.makedirs("out")',
    "os.mkdir(args.out)",
    'shutil.rmtree("out")',
    'os.remove("old.pt")',
    'Path("out").mkdir(parents=True)',
    '(Path(args.out) / "a.txt").write_text("x")',
    'np.save("a.npy", [1])',
    'tokenizer.save_pretrained("out")',
    'shutil.copy("a", "b")',
    'accelerator.unwrap_model(model).config.save_pretrained("out")',
    'json.dump({}, open("a.json", mode="w"))',
]


def test_one_process():
    check("""
        import argparse, torch
        parser = argparse.ArgumentParser()
        parser.add_argument("--rank", type=int, default=8, help="LoRA rank")
        args = parser.parse_args()
        if args.rank == 0:
            print("no adapter")
        torch.save({}, "adapter.pt")
    """)


@pytest.mark.parametrize(
    "call",
    [
        'accelerator.save({}, "a.pt")',
        'accelerator.save_model(model, "out")',
        'accelerator.save_state("out")',
        'accelerator.unwrap_model(model).save_pretrained("out")',
        'os.makedirs("out", exist_ok=True)',
        'Path("out").mkdir(parents=True, exist_ok=True)',
        'open("a.txt").read()',
        'open("a.bin", "rb").read()',
        'open(os.devnull, "w")',
        'open("/dev/null", "w")',
    ],
)
def test_calls_that_are_safe_on_every_rank(call):
    with_prepared(call)


@pytest.mark.parametrize(
    "path",
    [
        'f"shard{rank}.pt"',
        '"shard%d.pt" % rank',
        '"shard{}.pt".format(dist.get_rank())',
        'os.path.join(args.out, str(rank), "a.pt")',
        'Path(args.out) / f"{rank:05d}.pt"',
        'f"{os.getpid()}.pt"',
        '"a" + os.environ["RANK"]',
        'Path("a").with_suffix(f".{rank}")',
        '"a_X.pt".replace("X", str(rank))',
        '"_".join(["a", str(rank)])',
    ],
)
def test_rank_in_the_file_name(path):
    with_group(f"torch.save({{}}, {path})")


def test_temporary_files():
    with_group("""
        import io, tempfile
        torch.save({}, io.BytesIO())
        with tempfile.TemporaryDirectory() as folder:
            torch.save({}, os.path.join(folder, "a.pt"))
        with tempfile.NamedTemporaryFile() as file:
            torch.save({}, file.name)
    """)


def test_each_rank_writes_its_own_items():
    with_prepared("""
        with accelerator.split_between_processes(["a", "b", "c"]) as names:
            for name in names:
                torch.save({}, f"{name}.pt")
        for batch in eval_loader:
            np.save(batch["path"][0], [1])
    """)


def test_creation_whose_failure_is_caught():
    with_group("""
        import contextlib
        try:
            os.makedirs("out")
        except FileExistsError:
            pass
        with contextlib.suppress(FileNotFoundError):
            os.remove("stale")
    """)


def test_existence_test_where_rank_zero_goes_first():
    with_prepared("""
        with accelerator.main_process_first():
            if not os.path.exists("cache.pt"):
                torch.save({}, "cache.pt")
    """)


def test_existence_test_between_paired_barriers():
    with_group("""
        if rank != 0:
            dist.barrier()
        if os.path.exists("cache.pt"):
            features = torch.load("cache.pt", map_location="cpu")
        else:
            features = [1]
            torch.save(features, "cache.pt")
        if rank == 0:
            dist.barrier()
    """)


def test_ranks_take_turns():
    with_group("""
        for turn in range(world_size):
            if rank == turn:
                with open("all.txt", "a") as file:
                    file.write("x")
            dist.barrier()
    """)


def test_self_guarding_trainer():
    with_transformers("""
        trainer = Trainer(model=model)
        trainer.train()
        trainer.save_model("out")
        trainer.save_state()
        trainer.save_metrics("train", {})
        model.save_pretrained("out")
    """)


def test_uncalled_helper_that_knows_nothing_of_ranks():
    with_group("""
        def dump(state, path):
            torch.save(state, path)
    """)


def test_callback_that_asks_its_state():
    with_transformers("""
        class Dump(TrainerCallback):
            def on_log(self, args, state, control, logs=None, **kwargs):
                if state.is_world_process_zero:
                    Path("log.json").write_text(json.dumps(logs))
            def on_save(self, args, state, control, **kwargs):
                if not args.should_save:
                    return
                torch.save({}, "extra.pt")
        Trainer(model=model, callbacks=[Dump()]).train()
    """)


@pytest.mark.parametrize("write", WRITES)
def test_unguarded_write_is_guarded(write):
    with_prepared(f"{write}  # expect: write-on-every-rank warning").gains(
        f"if accelerator.is_main_process:\n    {write}\n"
    )


def test_peft_model_does_not_guard_itself():
    with_accelerator("""
        from peft import LoraConfig, get_peft_model
        model = accelerator.prepare(get_peft_model(model, LoraConfig(r=args.rank)))
        accelerator.unwrap_model(model).save_pretrained("lora")  # expect: write-on-every-rank
    """)


def test_local_guard_is_a_hint():
    with_prepared("""
        if accelerator.is_local_main_process:
            torch.save({}, "a.pt")  # expect: write-on-every-rank hint
    """)


def test_trainer_as_the_only_sign_is_a_hint():
    with_transformers("""
        Trainer(model=model).train()
        tokenizer.save_pretrained("out")  # expect: write-on-every-rank hint
    """)


def test_declared_strategy_makes_it_a_warning():
    with_transformers(
        """
        trainer = Trainer(model=model)
        trainer.train()
        tokenizer.save_pretrained("out")  # expect: write-on-every-rank warning
    """,
        **declaring("ddp"),
    ).gains("if trainer.")


def test_existence_test_alone_is_a_race():
    with_group("""
        if not os.path.exists("out"):
            os.makedirs("out")  # expect: write-on-every-rank
    """)


def test_one_of_two_callers_is_unguarded():
    with_group(
        """
        from saving import dump
        if rank == 0:
            dump("best.pt")
        dump("last.pt")
    """,
        saving="""
        import torch
        def dump(path):
            torch.save({}, path)  # expect: write-on-every-rank
    """,
    )


def test_uncalled_class_that_has_an_accelerator():
    with_imports("""
        class Runner:
            def __init__(self, accelerator):
                self.accelerator = accelerator
            def save(self):
                torch.save({}, "a.pt")  # expect: write-on-every-rank
    """).gains('        if self.accelerator.is_main_process:\n            torch.save({}, "a.pt")\n')


@pytest.mark.parametrize(
    "use",
    [
        "torch.save(1, f'{{{}}}.pt')",
        "torch.save(1, str({}).replace(':', '_'))",
        "if {}.index == 0: torch.save(1, 'a.pt')",
    ],
)
@pytest.mark.parametrize(
    ("device", "mark"),
    [
        ("torch.device('cuda', local_rank)", ""),
        ("torch.ones(1).cuda().device", ""),
        ("torch.device('cpu')", "# expect: write-on-every-rank"),
    ],
)
def test_device_stands_for_the_rank(use, device, mark):
    with_group(f"place = {device}\n{use.format('place')}  {mark}")


@pytest.mark.parametrize(
    ("test", "mark"),
    [
        ("torch.cuda.current_device() == 0", ""),
        ("str(torch.device(local_rank)) == 'cuda:0'", ""),
        ("torch.cuda.device_count() > 0", "# expect: write-on-every-rank"),
    ],
)
def test_guard_on_the_device(test, mark):
    with_group(f"if {test}:\n    torch.save(1, 'a.pt')  {mark}")


@pytest.mark.parametrize(("mode", "mark"), [("a", ""), ("w", "# expect: write-on-every-rank")])
def test_lock_that_is_taken_once_the_file_is_open(mode, mark):
    with_group(f"""
        import fcntl
        with open("log.txt", "{mode}") as file:  {mark}
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write("done")
    """)


@pytest.mark.parametrize(("mode", "mark"), [("x", ""), ("w", "# expect: write-on-every-rank")])
def test_file_that_only_the_first_rank_can_create(mode, mark):
    with_group(f"""
        try:
            open("log.txt", "{mode}").write(args.name)  {mark}
        except FileExistsError:
            pass
    """)
