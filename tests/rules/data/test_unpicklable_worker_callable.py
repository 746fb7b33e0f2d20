import pytest

from tests.rules.checking import starting_with
from tests.rules.openings import with_imports

with_spawn = starting_with("""
    import functools, torch
    from torch.utils.data import DataLoader
    from project import load_data
    torch.multiprocessing.set_start_method("spawn")
    dataset = load_data()
""")


@pytest.mark.parametrize(
    "arguments",
    [
        "collate_fn=lambda rows: rows",
        "collate_fn=lambda rows: rows, num_workers=0",
        "collate_fn=collate, num_workers=2",
        "collate_fn=functools.partial(collate, pad=1), num_workers=2",
        "collate_fn=Collator(), num_workers=2",
        "collate_fn=Collator().method, num_workers=2",
        "collate_fn=lambda rows: rows, num_workers=2, multiprocessing_context='fork'",
    ],
)
def test_picklable_or_never_pickled(arguments):
    with_spawn(f"""
        def collate(rows, pad=0):
            return rows
        class Collator:
            def method(self, rows):
                return rows
        DataLoader(dataset, {arguments})
    """)


def test_lambda_given_to_map_runs_at_once():
    with_spawn("""
        import datasets
        rows = datasets.load_dataset("imdb").map(lambda row: row).filter(lambda row: True)
        DataLoader(rows, num_workers=2)
    """)


def test_dataset_that_uses_a_lambda_without_keeping_it():
    with_spawn("""
        class Rows(torch.utils.data.Dataset):
            def __init__(self, rows, key):
                self.rows = sorted(rows, key=key)
        DataLoader(Rows([], key=lambda row: row[0]), num_workers=2)
    """)


def test_unknown_start_method_is_a_hint():
    with_imports(
        "DataLoader(dataset, collate_fn=lambda rows: rows, num_workers=2)  # expect: unpicklable-worker-callable hint"
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "collate_fn=lambda rows: rows",
        "worker_init_fn=lambda worker: torch.manual_seed(worker)",
        "collate_fn=functools.partial(lambda pad, rows: rows, 0)",
    ],
)
def test_lambdas(arguments):
    with_spawn(f"DataLoader(dataset, num_workers=2, {arguments})  # expect: unpicklable-worker-callable warning")


def test_transform_of_the_dataset():
    with_spawn("""
        from torchvision import datasets, transforms
        double = transforms.Lambda(lambda x: x * 2)  # expect: unpicklable-worker-callable
        steps = transforms.Compose([transforms.ToTensor(), double])
        DataLoader(datasets.MNIST(".", transform=steps), num_workers=2)
    """)


def test_local_function_is_lifted_with_what_it_captures():
    checked = with_spawn("""
        def main(pad):
            def collate(rows):
                return [row + [pad] for row in rows]
            return DataLoader(dataset, collate_fn=collate, num_workers=2)  # expect: unpicklable-worker-callable
        main(0)
    """)
    checked.gains("\ndef collate(")
    checked.gains("functools.partial(collate, ")


def test_captured_name_that_changes_later_is_not_frozen():
    with_spawn("""
        def main():
            length = 8
            loader = DataLoader(
                dataset, collate_fn=lambda rows: rows[:length], num_workers=2  # expect: unpicklable-worker-callable
            )
            for length in (16, 32):
                list(loader)
        main()
    """).has_no_safe_fix()


def test_children_of_spawn_spawn_their_workers():
    with_imports("""
        def work(rank):
            DataLoader(dataset, collate_fn=lambda x: x, num_workers=2)  # expect: unpicklable-worker-callable warning
        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, nprocs=2)
    """)


def test_lambda_under_the_main_guard_is_lifted_above_it():
    checked = with_imports("""
        if __name__ == "__main__":
            pad = 0
            DataLoader(
                dataset, num_workers=2, multiprocessing_context="spawn",
                collate_fn=lambda rows: rows + [pad],  # expect: unpicklable-worker-callable
            )
    """)
    checked.gains("partial(")
    assert checked.fixed_unsafely.index("def ") < checked.fixed_unsafely.index("__main__")
