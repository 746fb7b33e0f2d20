import pytest

from tests.rules.openings import with_group, with_imports, with_transformers


def test_one_process():
    with_imports("train, test = torch.utils.data.random_split(dataset, [0.9, 0.1])")


@pytest.mark.parametrize(
    "seeding",
    [
        "torch.manual_seed(0)",
        "torch.manual_seed(args.seed)",
        "from accelerate.utils import set_seed; set_seed(1)",
        "from project import seed_everything; seed_everything(1)",
        "if args.seed is not None: torch.manual_seed(args.seed)",
    ],
)
def test_seeded_first(seeding):
    with_group(f"""
        {seeding}
        train, test = torch.utils.data.random_split(dataset, [0.9, 0.1])
    """)


@pytest.mark.parametrize(
    "split",
    [
        "dataset.train_test_split(0.1, seed=1)",
        "dataset.train_test_split(0.1, shuffle=False)",
        "train_test_split(dataset, random_state=args.seed)",
        "torch.utils.data.random_split(dataset, [9, 1], generator=torch.Generator().manual_seed(0))",
        "dataset.train_test_split(**args.split)",
    ],
)
def test_split_with_its_own_seed(split):
    with_group(f"""
        from sklearn.model_selection import train_test_split
        parts = {split}
    """)


def test_split_on_one_rank():
    with_group("""
        if rank == 0:
            dataset.train_test_split(0.1).save_to_disk("parts")
    """)


@pytest.mark.parametrize(
    ("split", "seed"),
    [
        ("dataset.train_test_split(0.1)", "seed="),
        ("train_test_split(dataset)", "random_state="),
        ("torch.utils.data.random_split(dataset, [9, 1])", "generator="),
    ],
)
def test_unseeded(split, seed):
    with_group(f"""
        from sklearn.model_selection import train_test_split
        parts = {split}  # expect: unseeded-split warning
    """).gains(seed)


@pytest.mark.parametrize(
    "seeding", ["torch.manual_seed(args.seed + rank)", "random.seed(0)", "torch.manual_seed(int(time.time()))"]
)
def test_seed_that_does_not_help(seeding):
    with_group(f"""
        {seeding}
        train, test = torch.utils.data.random_split(dataset, [0.9, 0.1])  # expect: unseeded-split
    """)


def test_trainer_as_the_only_sign_is_a_hint():
    with_transformers("""
        parts = dataset.train_test_split(0.1)  # expect: unseeded-split hint
        Trainer(model, train_dataset=parts["train"]).train()
    """)
