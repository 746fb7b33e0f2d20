"""Which values are the same on all ranks, seen through whether a collective may depend on them."""

import pytest

from tests.rules.openings import with_ddp, with_group, with_imports


def branch_on(lines, mark=""):
    *before, test = lines.split("; ")
    body = "".join(f"    {line}\n" for line in before)
    loop = f"for step, x in enumerate(loader):\n    loss = model(x).sum()\n{body}"
    return with_ddp(f"{loop}    if {test}:\n        dist.barrier()  {mark}")


@pytest.mark.parametrize(
    "lines",
    [
        "work = dist.all_reduce(loss, async_op=True); work.wait(); loss < 1",
        "alias = loss; dist.all_reduce(alias); loss < 1",
        "both = torch.stack([loss, loss]); dist.all_reduce(both); total, count = both; total / count < 1",
        "both = [loss, loss * 2]; [dist.all_reduce(each) for each in both]; both[0] < 1",
        "args.loss = loss; dist.all_reduce(args.loss); args.loss < 1",
        "dist.all_reduce(loss.detach()); loss < 1",
        "out = torch.empty(world_size); dist.all_gather_into_tensor(out, loss); out.max() < 1",
        "flag = torch.zeros(1); flag[0] = loss < 1; dist.all_reduce(flag, dist.ReduceOp.MAX); flag",
        "flag = torch.tensor(rank == 0 and loss < 1); dist.broadcast(flag, 0); flag",
        "loss = torch.distributed.nn.all_reduce(loss); loss < 1",
        "from project import reduce_dict; reduce_dict({'a': loss})['a'] < 1",
        "from project import average_; average_(loss); loss < 1",
        "import torchmetrics; metric = torchmetrics.MeanMetric(); metric.update(loss); metric.compute() < 1",
        "args.seen += len(x) * world_size; args.seen > 1000",
        "tokens = x.numel() * step; tokens % 1000 == 0",
        "model.module.weight.norm() > 1",
        "os.path.exists('stop')",
        "step == len(loader) - 1",
        "hasattr(x, 'mask')",
        "x.get('images') is not None",
        "len(x) == 3",
        "model.training",
        "loss.requires_grad",
        "torch.rand(1, generator=torch.Generator().manual_seed(step)) < 0.5",
        "np.random.default_rng(step).random() < 0.5",
        "torch.device('cuda', local_rank).type == 'cuda'",
        "'cuda' in f'cuda:{local_rank}'",
        "f'cuda:{local_rank}'.startswith('cuda')",
        "torch.cuda.is_bf16_supported()",
        "log = open(f'{rank}.log', 'a'); log is not None",
        "len([None] * (world_size - 1) + [rank]) > 1",
        "rank // world_size == 0",
        "step * world_size + rank - rank < 9",
    ],
)
def test_same_on_all_ranks(lines):
    branch_on(lines)


@pytest.mark.parametrize(
    "lines",
    [
        "loss < 1",
        "mean = loss.clone(); dist.all_reduce(mean); loss < 1",
        "dist.all_reduce(loss); loss + x.sum() < 1",
        "dist.gather(loss); loss < 1",
        "import math; not math.isfinite(loss.item())",
        "history = []; history.append(float(loss)); np.mean(history) < 1",
        "{'loss': loss}['loss'] < 1",
        "(x > 0).any()",
        "np.random.rand() < 0.5",
        "import datetime; datetime.datetime.now().hour == 0",
        "random.seed(rank); random.random() < 0.5",
    ],
)
def test_local_to_a_rank(lines):
    branch_on(lines, "# expect: rank-local-branch")


def test_early_stopper_fed_a_local_loss():
    with_ddp("""
        class Stopper:
            def __init__(self):
                self.best, self.waited = float("inf"), 0
            def __call__(self, loss):
                if loss < self.best:
                    self.best, self.waited = loss, 0
                else:
                    self.waited += 1
                return self.waited > 3
        stopper = Stopper()
        for epoch in range(9):
            for x in loader:
                loss = model(x).sum()
                loss.backward()
            if stopper(loss.item()):
                break  # expect: rank-local-branch
    """)


def test_early_stop_that_only_rank_zero_takes():
    with_ddp(
        """
        for epoch in range(9):
            for x in loader:
                model(x).sum().backward()
            if rank == 0:
                if args.stopper(epoch):
                    break
    """,
        anywhere=["rank-guarded-collective"],
    )


def test_last_epoch_that_only_rank_zero_leaves_early():
    with_ddp("""
        for epoch in range(9):
            for x in loader:
                model(x).sum().backward()
        for name in args.names:
            if rank != 0:
                break
            print(name)
        dist.barrier()
    """)


def test_flag_set_by_a_signal_handler_is_unknown():
    with_ddp("""
        import signal
        stop = False
        def handle(*_):
            global stop
            stop = True
        signal.signal(signal.SIGTERM, handle)
        while not stop:
            model(torch.ones(4)).sum().backward()
        if rank == 0:
            dist.barrier()  # expect: rank-guarded-collective
    """)


def test_model_parallel_groups_from_a_mesh():
    with_group("""
        from torch.distributed.device_mesh import init_device_mesh
        mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("dp", "tp"))
        if mesh["dp"].get_local_rank() == 0:
            dist.all_reduce(torch.ones(1), group=mesh["tp"].get_group())
        if dist.get_rank(mesh.get_group("dp")) == 0:
            dist.barrier(mesh.get_group("tp"))
    """)


def test_ddp_over_a_subgroup():
    with_group("""
        learners = dist.new_group(list(range(1, world_size)))
        if rank != 0:
            model = DDP(nn.BatchNorm1d(1), process_group=learners)
            model(torch.ones(1)).sum().backward()
    """)


def test_new_group_needs_every_rank_but_not_for_local_synchronisation():
    with_group("""
        if rank < 2:
            pair = dist.new_group([0, 1], use_local_synchronization=True)
            dist.barrier(pair)
    """)


def test_group_of_one():
    with_imports("""
        dist.init_process_group("gloo", rank=0, world_size=1)
        if dist.get_rank() == 0:
            dist.barrier()
        torch.save({}, "a.pt")
    """)


def test_barrier_counted_through_a_flag():
    with_group("""
        waited = False
        if rank != 0:
            dist.barrier()
            waited = True
        load_data()
        if not waited:
            dist.barrier()
    """)


def test_barriers_in_callbacks_that_pair_across_methods():
    with_imports("""
        class Gate:
            def close(self):
                if dist.get_rank() != 0:
                    dist.barrier()
            def open(self):
                if dist.get_rank() == 0:
                    dist.barrier()
    """)


def test_barriers_in_two_functions_without_a_caller_may_pair():
    with_imports("""
        def others_wait():
            if dist.get_rank() != 0:
                dist.barrier()
        def release_others():
            if dist.get_rank() == 0:
                dist.barrier()
    """)


def test_other_ranks_run_code_that_cannot_be_seen():
    with_group("""
        from project import worker_loop
        if rank == 0:
            dist.broadcast(torch.ones(1), 0)
        else:
            worker_loop()
    """)


def test_cache_that_rank_zero_builds_while_the_others_wait():
    with_group("""
        def features(evaluate):
            if local_rank not in [-1, 0] and not evaluate:
                dist.barrier()
            if os.path.exists(args.cache):
                rows = torch.load(args.cache)
            else:
                rows = load_data()
                if local_rank in [-1, 0]:
                    torch.save(rows, f"{args.cache}")  # expect: write-on-every-rank hint
            if local_rank == 0 and not evaluate:
                dist.barrier()
            return rows
        features(False)
        if local_rank in [-1, 0]:
            features(True)
    """)
