"""Hangs that stand among correct collectives, as they do in bug reports."""

from tests.rules.checking import check
from tests.rules.openings import with_group, with_imports, with_prepared, with_transformers


def test_extra_barrier_beside_one_that_all_reach():
    with_prepared("""
        for epoch in range(args.epochs):
            accelerator.wait_for_everyone()
            if accelerator.is_main_process:
                if epoch % args.every == 0:
                    accelerator.wait_for_everyone()  # expect: rank-guarded-collective
        accelerator.wait_for_everyone()
    """)


def test_main_process_evaluates_on_the_shuffled_loader_through_a_progress_bar():
    with_imports("""
        from accelerate import Accelerator
        from tqdm import tqdm
        class Runner:
            def __init__(self):
                self.acc = Accelerator()
                self.loaders = {"test": self.acc.prepare(DataLoader(held_out, shuffle=True))}
            def evaluate(self, split):
                bar = tqdm(self.loaders[split])
                for step, batch in enumerate(bar):
                    print(batch)
            def fit(self):
                if self.acc.is_main_process:
                    self.evaluate("test")  # expect: rank-guarded-collective
        Runner().fit()
    """)


def test_only_the_main_process_leaves_at_the_last_step():
    with_prepared("""
        for step, batch in enumerate(loader):
            accelerator.backward(model(**batch).loss)
            if accelerator.is_main_process:
                print(step)
                if step >= args.steps:
                    break  # expect: rank-guarded-collective
    """)


def test_context_manager_entered_by_one_rank():
    with_group("""
        from contextlib import contextmanager
        @contextmanager
        def zero_first():
            if rank:
                dist.barrier()
            yield
            if not rank:
                dist.barrier()
        def loader():
            with zero_first():
                return load_data()
        train = loader()
        if rank == 0:
            test = loader()  # expect: rank-guarded-collective
    """)


def test_collective_in_a_property_read_for_a_log_line():
    with_group("""
        class Meter:
            @property
            def mean(self):
                dist.all_reduce(self.total)
                return self.total
        meter = Meter()
        if rank == 0:
            print(f"loss {meter.mean:.3f}")  # expect: rank-guarded-collective
    """)


def test_collective_in_the_models_own_forward():
    with_group("""
        class Contrastive(nn.Module):
            def forward(self, x):
                dist.all_gather([x] * world_size, x)
                return x
        model = DDP(Contrastive())
        if rank == 0:
            model.module(torch.ones(1))  # expect: rank-guarded-collective
    """)


def test_collective_beside_a_call_that_cannot_be_followed():
    with_group("""
        from project import logger
        if rank == 0:
            logger.info("saving")
            dist.all_reduce(torch.ones(1))  # expect: rank-guarded-collective
        else:
            logger.info("waiting")
    """)


def test_others_wait_in_a_barrier_while_rank_zero_gathers():
    with_prepared("""
        if accelerator.is_main_process:
            for batch in eval_loader:
                accelerator.gather_for_metrics(batch)  # expect: rank-guarded-collective
        accelerator.wait_for_everyone()
    """)


def test_override_that_logs_on_one_rank():
    with_transformers("""
        class Mine(Trainer):
            def compute_loss(self, model, inputs, **kwargs):
                loss = model(**inputs).loss
                if self.args.local_rank in (-1, 0) and self.state.global_step % 10 == 0:
                    self.log({"loss": self.accelerator.gather(loss).mean()})  # expect: rank-guarded-collective
                return loss
    """)


def test_callback_that_evaluates_on_one_rank():
    with_transformers("""
        class Again(TrainerCallback):
            def __init__(self, trainer):
                self.trainer = trainer
            def on_epoch_end(self, args, state, control, **kwargs):
                if state.is_world_process_zero:
                    self.trainer.evaluate(held_out)  # expect: rank-guarded-collective
        trainer = Trainer(model)
        trainer.add_callback(Again(trainer))
        trainer.train()
    """)


def test_fabric_saves_on_one_rank():
    with_imports("""
        from lightning import Fabric
        def main(fabric):
            if fabric.global_rank == 0:
                fabric.save("a.pt", {})  # expect: rank-guarded-collective
        Fabric(devices=2).launch(main)
    """)


def test_deepspeed_saves_on_one_rank():
    with_imports("""
        import deepspeed
        engine = deepspeed.initialize(args=args, model=Net())[0]
        if dist.get_rank() == 0:
            engine.save_checkpoint("out")  # expect: rank-guarded-save error
    """)


def test_function_given_to_the_notebook_launcher():
    check(
        [
            "from accelerate import Accelerator, notebook_launcher",
            "def work():\n    acc = Accelerator()\n    if acc.is_main_process:\n"
            "        acc.wait_for_everyone()  # expect: rank-guarded-collective",
            "notebook_launcher(work)",
        ]
    )


def test_processes_started_by_hand():
    with_imports("""
        def work(rank, size):
            dist.init_process_group("gloo", rank=rank, world_size=size)
            if rank == 0:
                dist.barrier()  # expect: rank-guarded-collective
        if __name__ == "__main__":
            for index in range(2):
                torch.multiprocessing.Process(target=work, args=(index, 2)).start()
    """)


def test_barriers_on_both_sides_of_an_early_return():
    with_group("""
        def load():
            if rank != 0:
                dist.barrier()
            if args.cached:
                if rank == 0:
                    dist.barrier()
                return
            if rank == 0:
                dist.barrier()
        load()
    """)


def test_barrier_that_either_of_two_branches_opens():
    with_group("""
        if args.cached:
            if rank != 0:
                dist.barrier()
        else:
            if rank != 0:
                dist.barrier()
        if rank == 0:
            dist.barrier()
    """)


def test_second_closing_barrier_on_the_same_path():
    with_group("""
        if rank != 0:
            dist.barrier()
        if args.cached:
            if rank == 0:
                dist.barrier()
        if rank == 0:
            dist.barrier()  # expect: rank-guarded-collective
    """)
