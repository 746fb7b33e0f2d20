"""Shapes of code that real projects have, each with the verdict that it should get."""

import pytest

from tests.rules.checking import check
from tests.rules.openings import with_accelerator, with_ddp, with_group, with_imports, with_prepared, with_transformers


def test_a_guarded_collective_is_found_however_often_its_function_is_called():
    with_group("""
        def collect():
            for item in dataset:
                if rank == 0:
                    dist.all_gather_object([], item)  # expect: rank-guarded-collective
                dist.all_reduce(torch.ones(1))
        for _ in range(args.epochs):
            collect()
            dist.all_gather_object([], 1)
        collect()
    """)


def test_rank_0_leaves_a_loop_though_some_launcher_gives_every_process_that_number():
    with_group("""
        index = rank if args.launcher == "torchrun" else 0
        for epoch in range(args.epochs):
            if index == 0:
                if args.patience < epoch:
                    break  # expect: rank-guarded-collective
            dist.barrier()
    """)


def test_the_closure_of_an_optimiser_may_communicate():
    with_ddp("""
        signal = torch.zeros(1)
        def closure():
            dist.broadcast(signal, src=0)
        if rank == 0:
            optimizer.step(closure)
        else:
            dist.broadcast(signal, src=0)
    """)


def test_a_main_block_with_an_accelerator_also_runs_in_one_process():
    with_imports("""
        from accelerate import Accelerator
        def main():
            model = Accelerator().prepare(nn.Linear(2, 2))
            print(model.module.weight)  # expect: module-on-unwrapped
        if __name__ == "__main__":
            main()
    """)


def test_the_command_that_exports_is_not_the_one_that_trains():
    checks = "".join(f"    if args.a{n} and args.b{n} or args.c{n}:\n        raise ValueError()\n" for n in range(60))
    with_imports(f"""
def export():
{checks}
    torch.save({{}}, "merged.pt")
if args.command == "train":
    dist.init_process_group("gloo")
    torch.save({{}}, "last.pt")  # expect: write-on-every-rank
elif args.command == "export":
    export()
""")


@pytest.mark.parametrize(("start", "mark"), [("", ""), ("dist.init_process_group()", "# expect: write-on-every-rank")])
def test_a_script_for_jax(start, mark):
    checked = with_imports(f"""
        import jax
        {start}
        print(os.environ.get("LOCAL_RANK"))
        np.save("weights.npy", [1])  {mark}
    """)
    assert len(checked.findings) == bool(start)


@pytest.mark.parametrize(
    ("layer", "mark"), [("nn.Linear(2, 2)", ""), ("nn.BatchNorm1d(2)", "# expect: rank-guarded-forward")]
)
def test_layers_that_are_set_by_name(layer, mark):
    with_group(f"""
        class Model(nn.Module):
            def __init__(self, names):
                super().__init__()
                self.head = nn.Linear(2, 2)
                for name in names:
                    setattr(self, name, {layer})
            def forward(self, x):
                return self.head(x)
        model = DDP(Model(args.names))
        if rank == 0:
            model(torch.ones(2))  {mark}
    """)


def test_a_method_that_wraps_comes_before_the_others_also_in_a_subclass():
    check(
        """
        from base import Runner
        class Captioner(Runner):
            def __init__(self, model):
                self.model = model
            def caption(self, images):
                return self.model.generate(images)  # expect: wrapped-attribute
        """,
        base="""
        from torch.nn.parallel import DistributedDataParallel
        class Runner:
            def init_distributed(self):
                self.model = DistributedDataParallel(self.model)
        """,
    )


def test_an_object_of_one_of_several_asserted_classes():
    with_prepared("""
        class Plain:
            def loss(self, net):
                return net.config  # expect: wrapped-attribute
        class Other:
            def loss(self, net):
                return 0
        method = load_data("method")
        assert isinstance(method, (Plain, Other))
        method.loss(model)
    """)


def test_a_training_pass_is_each_ranks_own_wherever_its_batch_came_from():
    check("""
        import torch
        from accelerate import Accelerator
        class Learner:
            def __init__(self, model):
                self.accelerator = Accelerator()
                self.model = self.accelerator.prepare(model)
            def fit(self, batches):
                for batch in batches:
                    loss = self.model(batch)
                    self.accelerator.backward(loss)
                    if loss < 0.1:
                        break  # expect: rank-local-branch
            def validate(self, batches):
                self.model.eval()
                for batch in batches:
                    if self.model(batch) < 0.1:
                        break
                    self.accelerator.wait_for_everyone()
    """)


def test_rows_that_a_converted_mask_selects():
    with_prepared("""
        for x, keep in eval_loader:
            accelerator.gather(x[keep.bool()])  # expect: collective-shape-mismatch, gather-duplicates-samples
    """)


def test_weights_that_are_converted_keep_their_prefix():
    with_ddp("""
        weights = {name: each.half() for name, each in model.state_dict().items()}  # expect: wrapped-state-dict
        if rank == 0:
            torch.save(weights, "half.pt")
    """)


def test_a_checkpoint_that_is_filtered_into_the_models_own():
    with_group("""
        def restore(net):
            saved = torch.load("pretrained.pt")  # expect: load-without-map-location
            own = net.state_dict()
            own.update({name: each for name, each in saved.items() if name in own})
            net.load_state_dict(own)
        restore(Net())
    """)


def test_the_rank_that_unseen_code_returns_beside_the_worlds_size():
    with_group("""
        from mmcv.runner import get_dist_info
        rank, world_size = get_dist_info()
        if rank == 0:
            dist.barrier()  # expect: rank-guarded-collective
    """)


def test_a_callback_from_another_file_in_a_script_for_several_ranks():
    with_transformers(
        """
        from callbacks import Copy
        device = int(os.environ["LOCAL_RANK"])
        Trainer(model, TrainingArguments("out"), callbacks=[Copy]).train()
        """,
        callbacks="""
        import shutil
        from transformers import TrainerCallback
        class Copy(TrainerCallback):
            def on_save(self, args, state, control, **kwargs):
                shutil.copy("out/adapter.bin", "out/model.bin")  # expect: write-on-every-rank warning
        """,
    )


def test_lines_that_every_rank_appends():
    with_group("""
        with open("losses.csv", "a") as file:  # expect: write-on-every-rank warning
            file.write(args.name)
        with open("ranks.log", "a") as file:  # expect: write-on-every-rank hint
            file.write(f"{rank} is up")
    """)


@pytest.mark.parametrize(("caught", "mark"), [("OSError", ""), ("RuntimeError", "# expect: write-on-every-rank")])
def test_only_a_handler_for_it_settles_a_race_to_delete(caught, mark):
    with_group(f"""
        try:
            os.remove("latest.pt")  {mark}
        except {caught}:
            pass
    """)


def test_a_finding_in_a_helper_names_its_other_calls():
    with_accelerator("""
        def keep(name):
            torch.save({}, "state.pt")  # expect: write-on-every-rank
        keep("step")
        keep("epoch")
    """).points_to('keep("step")', 'keep("epoch")')


def test_what_runs_at_exit_has_not_ended_the_group():
    with_group("""
        import atexit
        def clean_up():
            dist.destroy_process_group()
        atexit.register(clean_up)
        dist.barrier()
    """)


def test_a_flag_that_says_which_rank_has_an_attribute():
    check("""
        from accelerate import Accelerator
        class Trainer:
            def __init__(self):
                self.accelerator = Accelerator()
                self.has_average = False
                if self.accelerator.is_main_process:
                    self.start_average()
            def start_average(self):
                self.average, self.has_average = [], True
            def last(self):
                self.accelerator.wait_for_everyone()
                return self.average if self.has_average else None
    """)


def test_plain_backward_where_the_accelerator_is_not_used():
    with_accelerator("""
        class Trainer:
            def __init__(self):
                self.model = accelerator.prepare(model) if args.use_accelerate else model
            def step(self, batch):
                loss = self.model(batch)
                if args.use_accelerate:
                    accelerator.backward(loss)
                else:
                    loss.backward()
                optimizer.step()
        Trainer().step(dataset)
    """)


def test_a_barrier_only_in_the_passes_that_every_rank_makes():
    with_group("""
        shared_passes = len(dataset) // world_size
        for index, case in enumerate(dataset[rank::world_size]):
            if index < shared_passes:
                dist.barrier()
    """)


def test_a_test_speaks_only_for_its_own_file():
    check(
        """
        import torch
        def load(net):
            net.load_state_dict(torch.load("weights.pt"))
        """,
        **{
            "tests/test_loading.py": """
            import torch, torch.distributed as dist
            from train import load
            def test_load():
                dist.init_process_group("gloo")
                load(torch.nn.Linear(2, 2).to("cuda:0"))
                if dist.get_rank() == 0:
                    dist.barrier()  # expect: rank-guarded-collective
            """
        },
    )


def test_a_possible_exit_of_rank_0_does_not_unpair_later_branches():
    with_group(
        """
        for epoch in range(args.epochs):
            if rank == 0 and args.stop_early:
                break  # expect: rank-guarded-collective
            if rank == 0:
                dist.gather_object(epoch, [None] * world_size)
            else:
                dist.gather_object(epoch)
    """,
        anywhere=["rank-guarded-collective"],
    )


def test_the_option_that_a_helper_starts_the_group_with_is_the_rank():
    with_imports("""
        def start(index):
            dist.init_process_group("gloo", rank=index, world_size=args.gpus)
        def train(index):
            start(index)
            if index == 0:
                dist.barrier()  # expect: rank-guarded-collective
        train(args.index)
    """)


def test_a_race_for_one_of_two_paths():
    with_group("""
        adapters = Path(args.out) / "adapters"
        folder = adapters if args.lora else Path(args.out) / "model"
        if rank == 0:
            torch.save({}, folder)
        if args.lora:
            torch.load(adapters, map_location="cpu")  # expect: missing-barrier
    """)


@pytest.mark.parametrize("loader", ["DataLoader", "GraphDataLoader"])
def test_a_training_sampler_whose_shuffling_is_an_option(loader):
    with_ddp(f"""
        from graphs import GraphDataLoader
        batches = {loader}(dataset, sampler=DistributedSampler(dataset, shuffle=args.shuffle))
        for epoch in range(args.epochs):
            for batch in batches:  # expect: missing-set-epoch
                model(batch).backward()
    """)


@pytest.mark.parametrize(
    ("telling", "mark"), [("pass", "# expect: missing-set-epoch"), ("sampler.set_epoch(epoch)", "")]
)
def test_a_loader_that_is_read_with_next(telling, mark):
    with_ddp(f"""
        sampler = DistributedSampler(dataset)  {mark}
        shuffled = DataLoader(dataset, sampler=sampler)
        for epoch in range(args.epochs):
            {telling}
            batches = iter(shuffled)
            for step in range(len(shuffled)):
                model(next(batches)).backward()
    """)


def test_a_shared_logger_makes_no_script_distributed():
    check(
        """
        import torch
        from logs import log
        log("converting")
        torch.save({}, "converted.pt")
        """,
        logs="""
        from accelerate import PartialState
        def log(text):
            if PartialState().is_main_process:
                print(text)
        """,
    )


@pytest.mark.parametrize("name", ["__local_rank", "_WHO"])
@pytest.mark.parametrize(("test", "mark"), [("job.leads()", ""), ("job.is_loud()", "# expect: write-on-every-rank")])
def test_a_rank_kept_in_a_variable_of_another_module(name, test, mark):
    with_imports(
        f"""
        import job
        job.start()
        if {test}:
            torch.save({{}}, "last.pt")  {mark}
        """,
        job=f"""
        import os, sys, torch
        {name}, _LOUD = 0, False
        def start():
            global {name}, _LOUD
            if not torch.cuda.is_available():
                return
            torch.distributed.init_process_group()
            index = int(os.environ["RANK"]) % torch.cuda.device_count()
            {name}, _LOUD = index, "-v" in sys.argv
        def who():
            return {name}
        def leads():
            return who() == 0
        def is_loud():
            return _LOUD
        """,
    )


@pytest.mark.parametrize(("use", "mark"), [("self.model.eval()", ""), ("pass", "# expect: rank-guarded-collective")])
def test_a_wrapper_that_is_made_on_first_use(use, mark):
    with_group(f"""
        class Runner:
            def __init__(self):
                self.bare, self.wrapped = Net(), None
            @property
            def model(self):
                if self.bare.device != args.device:
                    self.bare = self.bare.to(args.device)
                    if self.wrapped is None:
                        self.wrapped = DDP(self.bare)
                return self.wrapped
            def run(self):
                if args.evaluate:
                    {use}
                if rank == 0:
                    print(self.model)  {mark}
        Runner().run()
    """)


@pytest.mark.parametrize(("default", "mark"), [("=True", "hint"), ("", "warning")])
def test_a_saving_function_that_is_for_one_process_unless_told_otherwise(default, mark):
    check(f"""
        import torch
        def export(model, folder, is_main_process{default}):
            if is_main_process:
                model.save_config(folder)
            torch.save(model.state_dict(), folder + "/weights.bin")  # expect: write-on-every-rank {mark}
    """)


@pytest.mark.parametrize(
    ("header", "mark"),
    [
        ("if args.fsdp", ""),
        ("with dist.fsdp.FullyShardedDataParallel.state_dict_type(model, args.kind)", ""),
        ("if args.keep", "# expect: wrapped-state-dict"),
    ],
)
def test_weights_that_are_saved_for_another_strategy(header, mark):
    with_prepared(f"""
        {header}:
            weights = model.state_dict()  {mark}
            if accelerator.is_main_process:
                torch.save(weights, "last.pt")
    """)


@pytest.mark.parametrize(("variable", "mark"), [("LOCAL_RANK", ""), ("RANK", "# expect: global-rank-as-device")])
def test_a_group_of_the_local_ranks_is_on_one_node(variable, mark):
    with_imports(f"""
        dist.init_process_group("gloo", rank=int(os.environ["{variable}"]))
        torch.cuda.set_device(dist.get_rank())  {mark}
    """)


@pytest.mark.parametrize(
    ("rows", "mark"), [("mixed(dataset)", "hint"), ("dataset.shuffle()", "hint"), ("dataset", "warning")]
)
def test_data_that_is_shuffled_anew_for_each_epoch(rows, mark):
    with_ddp(f"""
        def mixed(rows):
            return rows.map(str).shuffle()
        for epoch in range(args.epochs):
            rows = {rows}
            for batch in DataLoader(rows, sampler=DistributedSampler(rows)):  # expect: missing-set-epoch {mark}
                model(batch).backward()
    """)


@pytest.mark.parametrize(("more", "mark"), [("**args.options", "# expect: wrapped-attribute"), ("size=1", "")])
def test_a_default_holds_only_if_the_key_is_known_to_be_missing(more, mark):
    with_ddp(f"""
        def describe(model, **options):
            if options.get("verbose", False):
                print(model.in_features)  {mark}
        describe(model, {more})
    """)


@pytest.mark.parametrize(("more", "mark"), [("**args.options", ""), ("size=1", "# expect: write-on-every-rank")])
def test_a_rank_that_may_be_among_unknown_keywords(more, mark):
    with_group(f"""
        def save(**options):
            if options.get("rank", 0) == 0:
                torch.save({{}}, "last.pt")  {mark}
        save({more})
    """)


_LOSSES = ", ".join(f"loss_{number}=loss" for number in range(20))


@pytest.mark.parametrize(
    "loop",
    [
        "for name, value in batch.items():",
        "for name, value in model(batch)[1].items():",
        f"for name, value in dict({_LOSSES}).items():",
        f"for name, value in sorted(dict({_LOSSES}).items()):",
    ],
)
@pytest.mark.parametrize(("test", "mark"), [('name != "lr"', ""), ("value > 3", "# expect: rank-local-branch")])
def test_the_keys_of_a_ranks_own_values_are_not_its_own(loop, test, mark):
    with_ddp(f"""
        for batch in DataLoader(rows, sampler=DistributedSampler(rows, shuffle=False)):
            loss = model(batch)
            {loop}
                if {test}:
                    dist.all_reduce(torch.ones(1))  {mark}
    """)


def test_files_that_are_named_by_the_keys_of_a_ranks_own_results():
    with_ddp("""
        for batch in DataLoader(rows, sampler=DistributedSampler(rows, shuffle=False)):
            for image, mask in model(batch).items():
                torch.save(mask, f"{image}.pt")
    """)


@pytest.mark.parametrize(
    ("before", "inside", "mark"),
    [
        ("pass", "layer.eval()", ""),
        ("layer.train(False)", "pass", ""),
        ("pass", "pass", "# expect: rank-guarded-collective"),
        ("layer.eval(); layer.train()", "pass", "# expect: rank-guarded-collective"),
    ],
)
def test_a_layer_that_communicates_only_in_training(before, inside, mark):
    with_group(f"""
        class Codebook(torch.nn.Module):
            def forward(self, usage):
                if self.training:
                    dist.all_reduce(usage)
                return usage
        layer = Codebook()
        {before}
        if rank == 0:
            {inside}
            layer(torch.ones(1))  {mark}
    """)


@pytest.mark.parametrize(
    ("region", "mark"),
    [
        ("iopath.common.file_io.file_lock('a')", ""),
        ("portalocker.Lock('a')", ""),
        ("fasteners.InterProcessLock('a')", ""),
        ("torch.no_grad()", "# expect: write-on-every-rank"),
    ],
)
def test_a_cache_that_is_written_under_a_lock(region, mark):
    with_group(f"""
        import fasteners, iopath, portalocker
        with {region}:
            if not os.path.exists("cache.pt"):
                torch.save([], "cache.pt")  {mark}
    """)


@pytest.mark.parametrize(("more", "path", "severity"), [(", path", "path", "hint"), ("", "'stats.pt'", "warning")])
def test_an_uncalled_method_that_is_told_where_to_write(more, path, severity):
    with_imports(f"""
        class Statistics:
            def add(self, features):
                dist.all_reduce(features)
            def save(self{more}):
                torch.save(self.sums, {path})  # expect: write-on-every-rank {severity}
    """)
