import pytest

from tests.rules.openings import with_group, with_imports, with_nccl, with_prepared, with_transformers

MARK = "  # expect: rank-local-path"
IMPORTS = "import tempfile, uuid\nfrom datetime import datetime\n"
SAVE = "\ntorch.save(args.shard, os.path.join(folder, f'shard-{rank}.pt'))"


@pytest.mark.parametrize(
    "naming",
    [
        "folder = datetime.now().strftime('runs/%Y-%m-%d')",
        "folder = tempfile.mkdtemp()",
        "folder = f'runs/{time.time()}-rank{rank}'",
        "random.seed(0); folder = f'runs/{random.randint(0, 999)}'",
        "names = [str(uuid.uuid4())]; dist.broadcast_object_list(names); folder = names[0]",
        "now = torch.tensor(time.time(), device=local_rank); dist.broadcast(now, 0); folder = f'runs/{now.item()}'",
    ],
)
def test_ranks_agree_or_mean_to_differ(naming):
    with_group(IMPORTS + naming + SAVE)


def test_only_rank_0_uses_it():
    with_group("folder = f'runs/{time.time()}'\nif rank == 0: torch.save(args.weights, f'{folder}/a.pt')")


def test_unique_name_of_a_file():
    with_group(f"{IMPORTS}torch.save(args.sample, f'samples/{{uuid.uuid4()}}.pt')")


def test_named_before_the_ranks_are_spawned():
    with_imports("""
        def train(rank, folder):
            dist.init_process_group("gloo", rank=rank, world_size=2)
            torch.save(args.shard, f"{folder}/{rank}.pt")
        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, args=(f"runs/{time.time()}",), nprocs=2)
    """)


@pytest.mark.parametrize(
    "naming",
    [
        "folder = os.path.join('runs', datetime.now().strftime('%Y%m%d-%H%M%S'))",
        "folder = Path(args.out) / f'{datetime.now():%H%M%S}'",
        "folder = 'runs/' + time.strftime('%H-%M-%S')",
        "folder = f'runs/{int(time.time())}'",
        "folder = Path('runs', uuid.uuid4().hex[:8])",
        "folder = 'runs/{}'.format(random.randint(0, 999))",
    ],
)
def test_own_name(naming):
    with_group(f"{IMPORTS}{naming}{MARK} warning{SAVE}").gains("dist.broadcast_object_list(shared)")


def test_weaker_signs():
    with_group(f"folder = time.strftime('%H-%M'){MARK} hint{SAVE}")
    with_group(f"folder = time.strftime('%H-%M-%S'){MARK} hint\nos.makedirs(folder, exist_ok=True)")


def test_name_from_a_helper_for_save_state():
    with_prepared(f"""
        def run_folder():
            stamp = time.strftime("%Y%m%d_%H%M%S"){MARK} warning
            return Path("runs") / stamp
        accelerator.save_state(run_folder() / "last")
    """).gains("stamp = broadcast_object_list([stamp])[0]")


def test_trainer():
    with_transformers(f"""
        settings = TrainingArguments(f"runs/{{time.time()}}"){MARK} hint
        Trainer(model, settings, train_dataset=dataset).train()
    """).has_no_fix()


def test_scratch_folder_of_each_rank():
    with_group(
        f"{IMPORTS}folder = f'/tmp/{{uuid.uuid4()}}'{MARK} hint\ntorch.save(args.x, f'{{folder}}/a.pt')"
    ).has_no_fix()


def test_all_read_what_rank_0_has_written():
    with_group(f"""
        folder = f"runs/{{time.time()}}"{MARK} warning
        if rank == 0:
            torch.save(args.weights, f"{{folder}}/best.pt")
        dist.barrier()
        torch.load(f"{{folder}}/best.pt", map_location="cpu")
    """).says("do not find")


def test_named_for_each_checkpoint():
    with_prepared(f"for epoch in range(args.epochs):\n    accelerator.save_state(f'runs/{{time.time()}}'){MARK}")


def test_what_is_made_from_the_name_is_not_broadcast():
    with_prepared(f"""
        from transformers import Trainer, TrainingArguments
        settings = TrainingArguments(f"runs/{{time.time()}}"){MARK}
        Trainer(Net(), settings, train_dataset=dataset).train()
    """).has_no_fix()


def test_helper_that_rank_0_also_calls_alone():
    with_group(f"""
        def now():
            stamp = time.strftime("%H%M%S"){MARK}
            return stamp
        torch.save(args.shard, f"runs/{{now()}}/{{rank}}.pt")
        if rank == 0:
            print(now())
    """).has_no_fix()


def test_nccl_cannot_broadcast_before_the_device_is_set():
    naming = f"folder = f'runs/{{time.time()}}'{MARK}{SAVE}"
    with_nccl(naming).gains("broadcast_object_list")
    start = "dist.init_process_group('nccl')\nrank = dist.get_rank()"
    with_imports(f"{start}\n{naming}\ntorch.cuda.set_device(args.local_rank)").has_no_fix()


def test_project_folder_of_accelerate():
    with_imports(f"""
        from accelerate import Accelerator
        from accelerate.utils import ProjectConfiguration
        folder = f"run-{{time.time()}}"{MARK} warning
        Accelerator(project_config=ProjectConfiguration(project_dir=folder)).save_state()
    """)
