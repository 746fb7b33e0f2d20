import pytest

from tests.rules.openings import with_group


@pytest.mark.parametrize(
    "arguments",
    [
        "sampler=sampler, shuffle=False",
        "sampler=sampler, shuffle=sampler is None",
        "sampler=None, shuffle=True",
        "sampler=maybe, shuffle=(maybe is None)",
        "sampler=maybe, shuffle=not args.distributed",
        "sampler=maybe, shuffle=False if maybe else True",
        "sampler=sampler, shuffle=args.shuffle",
    ],
)
def test_never_both(arguments):
    with_group(f"""
        sampler = DistributedSampler(dataset)
        maybe = sampler if args.distributed else None
        DataLoader(dataset, {arguments})
    """)


def test_shuffle_moves_to_the_sampler():
    checked = with_group("""
        sampler = DistributedSampler(dataset, shuffle=False)
        loader = DataLoader(dataset, shuffle=True, sampler=sampler)  # expect: sampler-with-shuffle error
    """)
    checked.gains("DataLoader(dataset, sampler=sampler)")
    assert "shuffle=False" not in checked.fixed_unsafely


def test_positional():
    with_group("DataLoader(dataset, 8, True, DistributedSampler(dataset))  # expect: sampler-with-shuffle")


def test_only_when_distributed():
    with_group("""
        sampler = DistributedSampler(dataset) if world_size > 1 else None
        loader = DataLoader(dataset, shuffle=True, sampler=sampler)  # expect: sampler-with-shuffle
    """).gains("shuffle=sampler is None")
