import pytest

from tests.rules.openings import with_accelerator, with_ddp, with_group


@pytest.mark.parametrize(
    "use",
    [
        "if rank == 0: print(bar)",
        "if main: print(bar)",
        "if args.log and main: print(bar)",
        "print(bar if main else None)",
        "main and print(bar)",
    ],
)
def test_used_where_it_is_set(use):
    with_group(f"""
        main = rank == 0
        if main:
            bar = 1
        {use}
    """)


def test_optional_value_that_is_tested():
    with_group("""
        class Runner:
            def __init__(self):
                self.bar = Net() if rank == 0 else None
                if rank == 0:
                    self.log = Net()
            def step(self):
                if self.bar is not None:
                    self.bar.update()
                if hasattr(self, "log"):
                    self.log.update()
        Runner().step()
    """)


def test_value_that_only_feeds_a_broadcast():
    with_group("""
        name = None
        if rank == 0:
            name = str(time.time())
        box = [name]
        dist.broadcast_object_list(box)
        print(box[0].upper())
    """)


def test_weights_loaded_on_rank_zero_before_wrapping():
    with_group("""
        model = nn.Linear(1, 1)
        if rank == 0:
            model.load_state_dict(torch.load("a.pt", map_location="cpu"))
        model = DDP(model)
        model(torch.ones(1)).sum().backward()
    """)


def test_best_weights_loaded_for_a_last_evaluation():
    with_ddp("""
        model(torch.ones(4)).sum().backward()
        if rank == 0:
            model.module.load_state_dict(torch.load("a.pt", map_location="cpu"))
            model.module(torch.ones(4))
    """)


def test_name():
    with_group("""
        if rank == 0:
            folder = "out"
        print(folder)  # expect: rank-only-state warning
    """).points_to('folder = "out"')


def test_attribute():
    with_group("""
        class Runner:
            def __init__(self):
                if rank == 0:
                    self.best = 0
            def step(self):
                print(self.best)  # expect: rank-only-state
        Runner().step()
    """)


def test_none_on_the_other_ranks():
    with_group("""
        from tqdm import tqdm
        bar = tqdm() if rank == 0 else None
        bar.update()  # expect: rank-only-state
    """)


def test_model_changed_on_one_rank():
    with_accelerator("""
        if accelerator.is_main_process:
            model.resize_token_embeddings(9)  # expect: rank-only-state
        model = accelerator.prepare(model)
    """)


def test_dataset_changed_on_one_rank():
    with_accelerator("""
        import datasets
        rows = datasets.load_dataset("imdb")
        if accelerator.is_main_process:
            rows = rows.filter(len)  # expect: rank-only-state
        loader = accelerator.prepare(DataLoader(rows))
    """)
