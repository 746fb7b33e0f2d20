import pytest

from tests.rules.checking import check
from tests.rules.openings import with_ddp, with_group, with_imports, with_prepared


def test_one_process():
    check("""
        import wandb
        wandb.init(project="a")
        wandb.log({})
    """)


@pytest.mark.parametrize(
    "call",
    [
        'wandb.init(group="job")',
        'wandb.init(mode="online" if rank == 0 else "disabled")',
        'wandb.init(mode="disabled")',
        'SummaryWriter(f"runs/{rank}")',
        "SummaryWriter() if rank == 0 else None",
        "rank == 0 and wandb.init()",
    ],
)
def test_one_run_or_one_for_each_rank_on_purpose(call):
    with_group(f"""
        import wandb
        from torch.utils.tensorboard import SummaryWriter
        run = {call}
    """)


def test_disabled_on_other_ranks():
    with_group("""
        import wandb
        if rank == 0:
            wandb.init(project="a")
        else:
            wandb.init(mode="disabled")
        wandb.log({})
    """)


def test_disabled_through_the_environment():
    with_group("""
        import wandb
        if rank != 0:
            os.environ["WANDB_MODE"] = "disabled"
        wandb.init(project="a")
        wandb.log({})
    """)


@pytest.mark.parametrize("test", ["rank == 0", "wandb.run is not None", "wandb.run", "run", "use_wandb"])
def test_logging_only_where_there_is_a_run(test):
    with_group(f"""
        import wandb
        use_wandb = args.wandb and rank == 0
        run = wandb.init() if use_wandb else None
        if {test}:
            wandb.log({{}})
    """)


def test_flag_switched_off_on_other_ranks():
    with_group("""
        import wandb
        if rank != 0:
            args.wandb = False
        if args.wandb:
            wandb.init()
            wandb.log({})
    """)


def test_accelerates_trackers():
    with_prepared("""
        accelerator.init_trackers("a")
        accelerator.log({})
        accelerator.end_training()
    """)


def test_wandb_is_guarded_with_its_uses():
    with_prepared("""
        import wandb
        wandb.init(project="a")  # expect: tracker-on-every-rank warning
        for batch in loader:
            wandb.log({"step": 1})
    """).becomes("""
        import wandb
        if accelerator.is_main_process:
            wandb.init(project="a")
        for batch in loader:
            if accelerator.is_main_process:
                wandb.log({"step": 1})
    """)


def test_writer_is_guarded_with_its_uses():
    with_imports("""
        from torch.utils.tensorboard import SummaryWriter
        class Runner:
            def __init__(self, accelerator):
                self.accelerator = accelerator
                self.writer = SummaryWriter("runs")  # expect: tracker-on-every-rank
            def log(self, loss):
                self.writer.add_scalar("loss", loss)
    """).gains(':\n            self.writer.add_scalar("loss", loss)')


def test_no_guard_around_a_use_that_gathers():
    with_prepared("""
        import wandb
        wandb.init()  # expect: tracker-on-every-rank
        wandb.log({"loss": accelerator.gather(torch.ones(1)).mean()})
    """).has_no_fix()


def test_no_guard_when_all_ranks_read_the_runs_settings():
    with_prepared("""
        import wandb
        wandb.init(config={"lr": 1})  # expect: tracker-on-every-rank
        lr = wandb.config.lr
    """).has_no_safe_fix()


def test_no_guard_when_another_file_logs():
    with_group(
        """
        import wandb
        from reporting import report
        wandb.init()  # expect: tracker-on-every-rank
        report()
    """,
        reporting="""
        import wandb
        def report():
            wandb.log({})
    """,
    ).has_no_fix()


def test_no_guard_when_the_writer_is_passed_on():
    with_group("""
        from torch.utils.tensorboard import SummaryWriter
        from project import fit
        writer = SummaryWriter()  # expect: tracker-on-every-rank
        fit(writer)
    """).has_no_fix()


def test_no_guard_around_training_inside_a_run():
    with_ddp("""
        import mlflow
        with mlflow.start_run():  # expect: tracker-on-every-rank
            for x in loader:
                model(x).sum().backward()
    """).has_no_fix()


def test_logging_on_ranks_without_a_run():
    with_group("""
        import wandb
        if rank == 0:
            wandb.init()
        dist.barrier()
        wandb.log({})  # expect: tracker-on-every-rank
    """).gains("if rank == 0:\n    wandb.log({})")


def test_logging_to_the_run_that_accelerate_started():
    with_prepared("""
        import wandb
        if accelerator.is_main_process:
            wandb.init()
        for batch in loader:
            wandb.log({})  # expect: tracker-on-every-rank
    """)
