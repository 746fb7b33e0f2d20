"""Shapes of code, met in public training repositories, that look like a pitfall and are none or only a slight one."""

import pytest

from tests.rules.checking import check
from tests.rules.openings import with_accelerator, with_ddp, with_group, with_imports, with_prepared


def test_schedule_scaled_by_a_product_that_holds_the_world_size():
    with_accelerator("""
        from transformers import get_scheduler
        steps = args.epochs * accelerator.num_processes * (len(loader) // accelerator.num_processes)
        scheduler = get_scheduler("linear", optimizer, num_training_steps=steps)
        model, loader, scheduler = accelerator.prepare(model, loader, scheduler)
    """)


def test_helper_that_rebinds_its_own_parameter_to_the_unwrapped_model():
    with_accelerator("""
        def bare(model):
            model = accelerator.unwrap_model(model)
            return model
        if args.train_it:
            model = accelerator.prepare(model)
        print(bare(model).dtype)
        accelerator.backward(model(args.batch).loss)
    """)


def test_unwrapping_by_the_exact_type():
    with_ddp("""
        def is_parallel(net):
            return type(net) in (nn.DataParallel, DDP)
        print((model.module if is_parallel(model) else model).names)
    """)


def test_unwrapping_in_a_loop():
    with_ddp("""
        inner = model
        while isinstance(inner, DDP):
            inner = inner.module
        print(inner.names)
    """)


def test_model_that_may_be_absent_is_unwrapped_where_it_is_not():
    with_accelerator("""
        from diffusers import DiffusionPipeline
        encoder = Net()
        if args.train_it:
            encoder = accelerator.prepare(encoder)
        if args.precomputed:
            encoder = None
        bare = accelerator.unwrap_model(encoder) if encoder is not None else encoder
        DiffusionPipeline.from_pretrained("a", encoder=bare)
    """)


def test_attribute_behind_a_type_test_that_is_not_followed():
    with_ddp("""
        from project import is_compiled
        if is_compiled(model):
            print(model._orig_mod)
    """)


def test_mode_that_the_distributed_branch_rules_out():
    with_imports("""
        local_rank = int(os.getenv("LOCAL_RANK", -1))
        if local_rank != -1:
            assert not args.evolve
            dist.init_process_group("gloo")
        if args.evolve:
            torch.save({}, "population.pt")
    """)


def test_module_that_only_bundles_an_optimizer_is_not_wrapped():
    with_accelerator("""
        class Stepper(nn.Module):
            def __init__(self, optimizer):
                super().__init__()
                self.optimizer = optimizer
            def step(self):
                self.optimizer.step()
        accelerator.prepare(Stepper(optimizer)).step()
    """)


def test_pieces_that_are_a_multiple_of_the_ranks_are_shared_evenly():
    with_group("""
        pieces = torch.as_tensor(args.seeds).tensor_split(args.rounds * world_size)
        for piece in pieces[rank::world_size]:
            dist.barrier()
    """)


def test_collective_that_the_guarded_strategy_never_reaches():
    with_group("""
        if rank == 0 or args.use_fsdp:
            if args.use_fsdp:
                dist.broadcast(torch.zeros(1), src=0)
    """)


def test_function_that_is_sent_to_another_process():
    with_group("""
        from project import run_remotely
        def train():
            dist.barrier()
        if rank == 0:
            run_remotely("trainer", train)
    """)


def test_main_that_returns_an_error_status_on_one_rank():
    with_group("""
        def main():
            if rank == 0 and os.path.exists("log"):
                return -1
            dist.barrier()
        sys.exit(main())
    """)


def test_buffer_that_only_a_fallback_registers():
    with_group("""
        class Attention(nn.Module):
            def __init__(self):
                super().__init__()
                self.project = nn.Linear(4, 4)
                if not args.flash:
                    self.register_buffer("mask", torch.ones(4))
        model = DDP(Attention())
        if rank == 0:
            with torch.no_grad():
                model(torch.ones(4))
    """)


def test_misuse_that_a_test_expects_to_raise():
    with_accelerator("""
        import pytest
        with pytest.raises(AttributeError):
            accelerator.prepare(model)
    """)


def test_script_that_never_starts_the_group_of_its_helper():
    check(
        'from training import train\ntrain()\nopen("done", "w")',
        training="""
            import os, torch
            def train():
                model = torch.nn.Linear(1, 1)
                if int(os.getenv("RANK", -1)) != -1:
                    model = torch.nn.parallel.DistributedDataParallel(model)
        """,
    )


def test_download_that_a_helper_decides_on_is_a_race_all_the_same():
    with_group(
        "from weights import fetch\nfetch()",
        weights="""
            import os
            def fetch():
                if not os.path.exists("cache.bin"):
                    open("cache.bin", "wb")  # expect: write-on-every-rank warning
        """,
    )


def test_tested_folder_is_a_warning_and_in_an_optional_mode_a_hint():
    with_prepared("""
        if not os.path.exists("out"):
            os.makedirs("out")  # expect: write-on-every-rank warning
        if args.with_prior:
            if not os.path.exists("prior"):
                os.makedirs("prior")  # expect: write-on-every-rank hint
    """)


def test_upload_that_the_other_ranks_never_reach_is_one_finding():
    with_prepared("""
        if accelerator.is_main_process:
            repo = Net()
        repo.push_to_hub()  # expect: rank-only-state
    """)


def test_statistics_that_are_summed_into_a_tensor_and_then_reduced():
    with_ddp("""
        for epoch in range(args.epochs):
            totals = torch.zeros(2)
            for x in loader:
                loss = model(x).sum()
                loss.backward()
                totals[0] += loss.item()
            dist.all_reduce(totals)
            if totals[0].item() < args.goal:
                break
    """)


@pytest.mark.parametrize(
    "wrapped, tested",
    [
        ("torch.cuda.device_count() > 1", "torch.cuda.device_count() > 1"),
        ("len(args.cards) > 1", "len(args.cards) > 1"),
        ("args.n_gpu > 1", "args.multi_gpu"),
    ],
)
def test_wrapping_and_its_test_repeated(wrapped, tested):
    with_imports(f"""
        model = nn.Linear(2, 2)
        if {wrapped}:
            model = nn.DataParallel(model)
        if {tested}:
            print(model.module.in_features)
        else:
            print(model.in_features)
    """)


def test_deeply_nested_model_without_buffers():
    with_group("""
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.parts = nn.ModuleDict(dict(layers=nn.ModuleList([nn.Sequential(nn.LayerNorm(4))])))
        model = DDP(nn.ModuleDict(dict(blocks=nn.ModuleList([Block() for _ in range(args.depth)]))))
        if rank == 0:
            with torch.no_grad():
                model(torch.ones(4))
    """)


def test_group_of_one_that_stands_in_without_a_launcher():
    with_imports("""
        if args.distributed:
            dist.init_process_group("gloo")
        else:
            dist.init_process_group("gloo", rank=0, world_size=1)
        torch.save({}, "a.pt")  # expect: write-on-every-rank
    """)


def test_offline_tracker_is_still_one_run_for_each_rank():
    with_group("""
        import wandb
        if args.offline:
            os.environ["WANDB_MODE"] = "offline"
        wandb.init()  # expect: tracker-on-every-rank
    """)


def test_code_that_a_setting_turns_off_today():
    with_group("""
        from dataclasses import dataclass
        @dataclass
        class Settings:
            report: bool = False
        if Settings().report and rank == 0:
            dist.barrier()  # expect: rank-guarded-collective
    """)


@pytest.mark.parametrize(
    "test", ["hasattr(model, 'module')", "isinstance(model, DDP)", "type(model) in (DDP, nn.DataParallel)"]
)
def test_unknown_that_the_program_has_found_to_be_a_wrapper(test):
    with_group(f"""
        model = Net()
        if {test}:
            print(model.module.names, model.no_sync)
            print(model.names)  # expect: wrapped-attribute warning
        print(model.names)
    """)


def test_finding_that_an_uncalled_method_shares_with_its_caller():
    check("""
        from accelerate import Accelerator
        class Runner:
            def __init__(self):
                self.accelerator = Accelerator()
            def step(self, loss):
                if self.accelerator.is_main_process:
                    self.accelerator.gather(loss)  # expect: rank-guarded-collective
            def run(self):
                self.step(1)
    """)


def test_spawn_stays_possible_beside_another_way_to_start():
    with_imports("""
        def work(gpu, args):
            if args.distributed:
                dist.init_process_group("gloo")
            torch.save({}, "a.pt")  # expect: write-on-every-rank
        if __name__ == "__main__":
            args.distributed = args.nodes > 1 or args.spawn
            if args.spawn:
                torch.multiprocessing.spawn(work, args=(args,), nprocs=2)
            else:
                work(0, args)
    """)


@pytest.mark.parametrize(("other", "mark"), [("model.module.config", ""), ("1", "# expect: wrapped-attribute")])
def test_unknown_test_that_chooses_between_the_wrapper_and_its_module(other, mark):
    with_prepared(f"""
        if args.mode.value != "several":
            print(model.config)  {mark}
        else:
            print({other})
    """)


@pytest.mark.parametrize(("leave", "mark"), [("break", ""), ("pass", "# expect: unwrapped-training")])
def test_model_that_is_unwrapped_in_the_last_step(leave, mark):
    with_prepared(f"""
        goes_on = True
        for epoch in range(args.epochs):
            for step, batch in enumerate(loader):
                accelerator.backward(model(**batch).loss)
                if step == args.steps:
                    model = accelerator.unwrap_model(model)  {mark}
                    goes_on = False
                    break
            if not goes_on:
                {leave}
    """)


def test_inherited_method_that_meets_a_wrapper_of_the_subclass():
    check(
        """
        from base import Base
        class Runner(Base):
            def __init__(self, model):
                super().__init__(model)
                self.model = self.accelerator.prepare(self.model)
        """,
        base="""
            from accelerate import Accelerator
            class Base:
                def __init__(self, model):
                    self.accelerator, self.model = Accelerator(), model
                def describe(self):
                    return self.model.config  # expect: wrapped-attribute
                def report(self):
                    self.accelerator.print(self.describe())

        """,
    )


@pytest.mark.parametrize(
    "weights",
    [
        "{name: each.detach() for name, each in MODEL.named_parameters() if each.requires_grad}",
        "{f'{name}.scale': each.scale for name, each in MODEL.named_modules()}",
    ],
)
@pytest.mark.parametrize(("model", "mark"), [("model", "# expect: wrapped-state-dict"), ("model.module", "")])
def test_weights_that_are_collected_by_name(weights, model, mark):
    with_ddp(f"""
        weights = {weights.replace("MODEL", model)}  {mark}
        if rank == 0:
            torch.save(weights, "a.pt")
    """)


@pytest.mark.parametrize(("asks", "severity"), [('print(os.environ["RANK"])', "warning"), ("", "hint")])
def test_checkpoint_that_each_node_saves(asks, severity):
    with_ddp(f"""
        {asks}
        if local_rank == 0:
            torch.save(model.module.state_dict(), "a.pt")  # expect: write-on-every-rank {severity}
    """).points_to("if local_rank == 0")


@pytest.mark.parametrize(("made", "mark"), [("out", "# expect: missing-barrier"), ("out/run", "")])
def test_folder_of_which_every_rank_has_made_only_the_parent(made, mark):
    with_group(f"""
        os.makedirs("{made}", exist_ok=True)
        if rank == 0:
            os.makedirs("out/run", exist_ok=True)
        torch.save({{}}, f"out/run/{{rank}}.pt")  {mark}
    """)


@pytest.mark.parametrize(("key", "mark"), [("engine", ""), ("time", "# expect: rank-local-branch")])
def test_entry_beside_one_that_is_the_ranks_own(key, mark):
    with_group(f"""
        info = {{**vars(args), "time": time.time()}}
        if info["{key}"] > 1:
            dist.barrier()  {mark}
    """)


@pytest.mark.parametrize(("test", "mark"), [("'fsdp'", ""), ("'fast'", "# expect: rank-guarded-save")])
def test_save_behind_a_test_for_the_strategy_by_its_name(test, mark):
    with_group(f"""
        from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
        model = FSDP(Net()) if args.shards else Net()
        if args.engine != {test} and rank == 0:
            torch.save(model.state_dict(), "a.pt")  {mark}
    """)


@pytest.mark.parametrize(
    ("work", "mark"), [("print(x)", ""), ("model(x).sum().backward()", "# expect: missing-set-epoch")]
)
def test_sampler_that_is_made_anew_for_each_trial(work, mark):
    with_ddp(f"""
        for trial in range(args.trials):
            for x in DataLoader(dataset, sampler=DistributedSampler(dataset)):  {mark}
                {work}
    """)
