from tests.rules.openings import with_group


def test_same_dataset_by_two_names():
    with_group("""
        splits = {"train": dataset, "test": held_out}
        for name in splits:
            DataLoader(splits[name], sampler=DistributedSampler(splits[name]))
        DataLoader(splits["train"], sampler=DistributedSampler(dataset))
    """)


def test_same_rows():
    with_group("""
        import datasets
        raw = datasets.load_dataset("imdb", split="train")
        DataLoader(raw.map(len).with_format("torch"), sampler=DistributedSampler(raw))
    """)


def test_helper_called_for_each_dataset():
    with_group("""
        def make(rows):
            return DataLoader(rows, sampler=DistributedSampler(rows))
        train, test = make(dataset), make(held_out)
    """)


def test_training_sampler_on_the_test_set():
    with_group("""
        from torchvision.datasets import MNIST
        train, test = MNIST(".", train=True), MNIST(".", train=False)
        DataLoader(test, sampler=DistributedSampler(train))  # expect: sampler-dataset-mismatch error
    """)


def test_sampler_from_before_the_split():
    with_group("""
        sampler = DistributedSampler(dataset)
        train, test = torch.utils.data.random_split(dataset, [8, 2], torch.Generator().manual_seed(0))
        DataLoader(train, sampler=sampler)  # expect: sampler-dataset-mismatch
    """)
