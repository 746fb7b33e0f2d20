import pytest

from tests.rules.openings import with_group, with_imports, with_prepared, with_transformers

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
