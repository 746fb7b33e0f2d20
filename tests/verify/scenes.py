"""Small training jobs, each right or wrong in one way. Importing torch takes longest, so their ranks are forked.

Runs the scenes that its arguments name, or else one for each line of its input. A scene's name may have options, as in
`ddp:bypassed,steps=70`. It prints what each rank has ended with.
"""

import contextlib
import copy
import gc
import hashlib
import itertools
import json
import multiprocessing
import os
import pickle
import sys
import tempfile
import warnings
import weakref

import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler, Subset, SubsetRandomSampler, TensorDataset

try:
    from torch.distributed.fsdp import fully_shard
except ImportError:
    from torch.distributed._composable.fsdp import fully_shard


class Root(nn.Module):
    """At 0 its value is finite, and its gradient is not."""

    offset = 1.0

    def forward(self, values):
        return (values * 0 + self.offset).sqrt() * values


class Net(nn.Module):
    reentrant = None

    def __init__(self):
        super().__init__()
        self.embed, self.drop, self.root, self.head = nn.Linear(8, 16), nn.Dropout(0.1), Root(), nn.Linear(16, 1)

    def forward(self, inputs):
        hidden = self.root(self.drop(self.embed(inputs)))
        if self.reentrant is not None:
            return checkpoint(self.head, hidden, use_reentrant=self.reentrant)
        return self.head(hidden)


def dataset(size=96):
    inputs = torch.randn(size, 8, generator=torch.Generator().manual_seed(7))
    return TensorDataset(inputs, inputs.sum(1, keepdim=True))


def batches(seed, steps):
    generator = torch.Generator().manual_seed(seed)
    for step in range(1, steps + 1):
        inputs = torch.randn(4, 8, generator=generator)
        yield step, inputs, inputs.sum(1, keepdim=True)


def train(model, optimizer, inputs, targets):
    (model(inputs) - targets).square().mean().backward()  # @backward
    optimizer.step()  # @step
    optimizer.zero_grad()


def average(tensors):
    for tensor in tensors:
        dist.all_reduce(tensor)
        tensor /= dist.get_world_size()


def ddp(rank, steps=8, at=3, **on):
    net = Net()
    net.reentrant = True if "reentrant" in on else False if "checkpointed" in on else None
    model = DistributedDataParallel(net, gradient_as_bucket_view="views" in on)
    if "compiled_outside" in on:
        model = torch.compile(model, backend="aot_eager")
    if "compiled_inside" in on:
        model = DistributedDataParallel(torch.compile(net, backend="aot_eager", fullgraph=True))
    optimized = copy.deepcopy(net) if "other_model" in on else net
    optimizer = torch.optim.AdamW(optimized.parameters(), lr=0.01)
    step_once = torch.compile(train, backend="eager") if "compiled_step" in on else train
    for step, inputs, targets in batches(0 if "same_batches" in on else rank, steps):
        strikes = step == at and rank == 1
        if "rate_zero" in on or ("warm_up" in on and step <= 6):
            optimizer.param_groups[0]["lr"] = 0.0
        elif "warm_up" in on or (strikes and "own_rate" in on):
            optimizer.param_groups[0]["lr"] = 0.02
        if strikes:
            inputs[0, 0] = torch.nan if "nan_batch" in on else torch.inf if "inf_batch" in on else inputs[0, 0]
            targets[0] = torch.nan if "nan_loss" in on else targets[0]
            net.root.offset = -1.0 if "nan_module" in on else 0.0 if "nan_gradient" in on else 1.0
            net.head.bias.data += 1 if "nudged" in on else torch.nan if "nan_weight" in on else 0
        if "accumulates" in on:
            with model.no_sync():
                model(inputs + 1).mean().backward()
        with model.no_sync() if "no_sync" in on else contextlib.nullcontext():
            step_once(net if step >= on.get("bypassed", steps + 1) else model, optimizer, inputs, targets)
        if "averaged" in on and step % on.get("period", 5) == 0:
            average(each.data for each in net.parameters())
            optimizer = torch.optim.AdamW(net.parameters(), lr=0.01) if "rounds" in on else optimizer
        if "copied" in on:
            assert b"rankwise" not in pickle.dumps((copy.deepcopy(net), optimizer))
    return net


class Sequences(nn.Module):
    """Each rank may keep a slice of the positions: of the tokens, or of the hidden states after dropout."""

    def __init__(self, rank, on):
        super().__init__()
        self.rank, self.on = rank, on
        self.embed, self.head = nn.Embedding(16, 8), nn.Linear(8, 1)
        self.drop = nn.Dropout(0.0 if "no_dropout" in on else 0.2)

    def forward(self, tokens):
        hidden = self.drop(self.embed(tokens.chunk(2, 1)[self.rank].contiguous() if "early" in self.on else tokens))
        if "late_cut" in self.on:
            hidden = hidden.chunk(2, 1)[self.rank].contiguous()
            dist.all_gather([torch.empty_like(hidden) for _ in range(2)], hidden.detach())
        if "random_cut" in self.on:
            hidden = hidden[:, torch.randperm(6)[:3]]
        return self.head(hidden)


def sequences(rank, **on):
    """All ranks get the same batches, and have their own seeds."""
    net = Sequences(rank, on)
    model, optimizer = DistributedDataParallel(net), torch.optim.SGD(net.parameters(), lr=0.01)
    torch.manual_seed(rank)
    for _, inputs, _ in batches(0, 6):
        outputs = model(inputs[:, :6].mul(4).abs().long() % 16)
        (outputs.chunk(2, 1)[rank] if "in_loss" in on else outputs).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return net


def drawn(rank, **on):
    """Batches are drawn at random, as in nanoGPT, and rank 0 draws some more to evaluate."""
    net, data = Net(), dataset()
    model, optimizer = DistributedDataParallel(net), torch.optim.SGD(net.parameters(), lr=0.01)
    torch.manual_seed(1337 + rank * ("same_seed" not in on))
    for step in range(6):
        batch = data[:4] if "dummy" in on and not step else data[torch.randint(96, (4,))]
        if rank == step == 0:
            torch.randint(96, (40,))
        train(model, optimizer, *batch)
    return net


def scaled(rank, steps=8, fused=0, broken=0):
    net, scaler = Net(), torch.amp.GradScaler("cpu", init_scale=2.0**127 if not broken else 1.0)
    model, optimizer = DistributedDataParallel(net), torch.optim.Adam(net.parameters(), fused=bool(fused))
    net.root.offset = 0.0 if broken and rank == 1 else 1.0
    for _, inputs, targets in batches(rank, steps):
        scaler.scale((model(inputs) - targets).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    assert scaler.get_scale() < 2.0**126, "it has never overflowed"
    return net


def loader(rank, **on):
    net, data = Net(), dataset()
    model, optimizer = DistributedDataParallel(net), torch.optim.SGD(net.parameters(), lr=0.01)
    data = Subset(data, range(rank, 96, 2)) if "subset" in on else data
    data = Subset(data, list(torch.arange(rank, 96, 2).numpy())) if "numpy_subset" in on else data
    sampler = DistributedSampler(data, num_replicas=4 if "four" in on else 2, rank=0 if "rank_zero" in on else rank)
    sampler.shuffle = "in_order" not in on
    sampler = SubsetRandomSampler(range(rank, 60, 2)) if "part" in on else sampler
    workers = {"num_workers": 1, "persistent_workers": True} if "workers" in on else {}
    training = DataLoader(data, 7, sampler=sampler, drop_last="drop_last" in on, **workers)
    validation = DataLoader(data, 4, sampler=DistributedSampler(data, num_replicas=4, rank=0))
    limit = len(training) if "counted" in on else on.get("only")
    endless = (batch for _ in itertools.count() for batch in validation)
    next(iter(training))
    for epoch in range(3):
        if "no_set_epoch" not in on and "part" not in on:
            sampler.set_epoch(epoch)
        for inputs, targets in itertools.islice(training, limit):  # @loader
            train(model, optimizer, inputs, targets)
            if "peeks" in on:
                with torch.no_grad():
                    net(next(endless)[0])
        with torch.no_grad():
            for inputs, _ in validation:
                model(inputs)
    return net


def zipped(rank):
    net = Net()
    model, optimizer = DistributedDataParallel(net), torch.optim.SGD(net.parameters(), lr=0.01)
    first, second = (DataLoader(each, 8, sampler=DistributedSampler(each)) for each in (dataset(), dataset()))
    for epoch in range(2):
        first.sampler.set_epoch(epoch)
        for one, other in zip(first, second, strict=True):
            train(model, optimizer, *map(torch.cat, zip(one, other, strict=True)))
    return net


class Attention(nn.Module):
    """A row that is wholly masked gives NaN, between two of its modules."""

    def __init__(self, dtype):
        super().__init__()
        self.query, self.out = nn.Linear(8, 8), nn.Linear(8, 1)
        self.phase = nn.Parameter(torch.ones(1, dtype=dtype))

    def forward(self, inputs, mask):
        inputs = inputs.to_dense().float()
        return self.out((self.query(inputs) @ inputs.T + mask).softmax(-1) @ inputs) * self.phase.abs()


def masked(rank, **on):
    """The mask changes with the step, and is the same on all ranks."""
    net = Attention(torch.complex64 if "nan_complex" in on else torch.float32)
    model, optimizer = DistributedDataParallel(net), torch.optim.SGD(net.parameters(), lr=0.01)
    for step, inputs, targets in batches(rank, 5):
        strikes = (step, rank) == (3, 1)
        mask = torch.full((4, 4), -torch.inf).triu(0 if strikes and "whole_row" in on else 1) + step
        targets[0] = torch.nan if strikes and "nan_target" in on else targets[0]
        inputs = inputs.to_sparse() if "sparse" in on else inputs.requires_grad_() * 2 if "hidden" in on else inputs
        with torch.autocast("cpu", torch.bfloat16, enabled="autocast" in on):
            outputs = model(inputs.half() if "autocast" in on else inputs, mask)
        nn.MSELoss()(outputs, targets).backward()
        net.phase.grad *= torch.nan if strikes and "nan_complex" in on else 1
        optimizer.step()
        optimizer.zero_grad()
    return net


def adversarial(rank):
    """The second optimiser's loss is NaN in the third round."""
    nets = [Net(), Net()]
    players = [(DistributedDataParallel(net), torch.optim.SGD(net.parameters(), lr=0.01)) for net in nets]
    for step, inputs, targets in batches(rank, 4):
        train(*players[0], inputs, targets)
        train(*players[1], inputs, targets * (torch.nan if (step, rank) == (3, 1) else 1))
    return nets[0]


def dropped(rank):
    """A model is freed when the program drops it, though results that concern it are still under way."""
    net = Net()
    optimizer, (_, inputs, targets) = torch.optim.SGD(net.parameters(), lr=0.01), next(batches(rank, 1))
    train(net, optimizer, inputs, targets)
    train(net, optimizer, inputs, targets)
    net(inputs)
    references = [weakref.ref(each) for each in (*net.modules(), *net.parameters())]
    del net, optimizer
    gc.collect()
    assert not any(each() is not None for each in references)
    return Net()


def prepared(rank, **on):
    from accelerate import Accelerator
    from accelerate.local_sgd import LocalSGD

    accelerator, net, data = Accelerator(cpu=True, gradient_accumulation_steps=2), Net(), dataset()
    order = {"sampler": DistributedSampler(data, shuffle=False)} if "twice" in on else {"shuffle": True}
    optimizer, training = accelerator.prepare(torch.optim.SGD(net.parameters(), lr=0.01), DataLoader(data, 4, **order))
    model = net if "forgotten" in on else accelerator.prepare(net)
    with LocalSGD(accelerator, model, 100, enabled="local_sgd" in on):
        for _ in range(2):
            for inputs, targets in training:
                with accelerator.accumulate(model):
                    accelerator.backward((model(inputs) - targets).square().mean())
                    optimizer.step()
                    optimizer.zero_grad()
    return net


def sharded(rank, version=2, ranks=2, **on):
    net = model = Net()
    early = torch.optim.AdamW(net.parameters())
    if version == 1:
        model = FullyShardedDataParallel(net, device_id=torch.device("cpu"), use_orig_params="original" in on)
    else:
        mesh = init_device_mesh("cpu", (2, 2) if ranks == 4 else (2,), mesh_dim_names=("copy", "shard")[-ranks // 2 :])
        for module in (net.embed, net.head, net):
            fully_shard(module, mesh=mesh)
    optimizer = early if "early" in on else torch.optim.AdamW(model.parameters())
    for step, inputs, targets in batches(0 if "same_batches" in on else rank, 6):
        net.root.offset = 0.0 if "nan_gradient" in on and (step, rank) == (3, 1) else 1.0
        optimizer.param_groups[0]["lr"] = 0.1 if "own_rate" in on and (step, rank) == (3, 3) else 0.01
        train(model, optimizer, inputs, targets)
    return model


def unwrapped(rank, **on):
    """Hand-made data parallelism, tensor parallelism whose shards start equal, and an ensemble."""
    net = Net()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    for step, inputs, targets in batches(0 if "tensor" in on or "same_batches" in on else rank, 8):
        net.root.offset = 0.0 if "nan_gradient" in on and rank == 1 else 1.0
        outputs = net(inputs) * (1 + rank * ("tensor" in on))
        if "tensor" in on:
            dist.all_reduce(outputs.data)
        (outputs - targets).square().mean().backward()
        if "reduced" in on and (step < 6 or "stops" not in on):
            average(each.grad for each in net.parameters())
        optimizer.step()
        optimizer.zero_grad()
    return net


def pipeline(rank, ranks=4):
    """Two stages of the same shape, each with two replicas."""
    stage, groups = rank // 2, [dist.new_group([0, 1]), dist.new_group([2, 3])]
    net = nn.Linear(8, 8)
    model, optimizer = (
        DistributedDataParallel(net, process_group=groups[stage]),
        torch.optim.SGD(net.parameters(), 0.01),
    )
    for _, inputs, targets in batches(rank % 2, 6):
        if stage == 0:
            outputs, gradient = model(inputs), torch.empty(4, 8)
            dist.send(outputs.detach(), rank + 2)
            dist.recv(gradient, rank + 2)
            outputs.backward(gradient)
        else:
            dist.recv(inputs, rank - 2)
            (model(inputs.requires_grad_()) - targets).square().mean().backward()
            dist.send(inputs.grad, rank - 2)
        optimizer.step()
        optimizer.zero_grad()
    return net


def tensor_parallel(rank):
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
    mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("tp",))
    parallelize_module(net, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    for _, inputs, targets in batches(0, 6):
        train(net, optimizer, inputs, targets)
    return net


def several(rank, **on):
    """Two models. One's input is the same on all ranks, its optimiser steps less often, and a third never has work."""
    nets = [Net(), Net(), Net()]
    models = [DistributedDataParallel(net) for net in nets]
    optimizers = [torch.optim.Adam(net.parameters()) for net in nets]
    if "zero" in on:
        from torch.distributed.optim import ZeroRedundancyOptimizer

        optimizers[0] = ZeroRedundancyOptimizer(nets[0].parameters(), torch.optim.Adam)
    for (step, inputs, targets), (_, noise, _) in zip(batches(rank, 24), batches(9, 24), strict=True):
        train(models[0], optimizers[0], inputs, targets)
        optimizers[2].step()
        if step % 3 == 0:
            train(models[1], optimizers[1], noise, targets)
    return nets[0]


def joined(rank):
    net = Net()
    model, optimizer = DistributedDataParallel(net), torch.optim.SGD(net.parameters(), lr=0.01)
    for _ in range(2):
        with model.join():
            for _, inputs, targets in batches(rank, 3 + rank):
                train(model, optimizer, inputs, targets)
    return net


def exported(rank):
    net = ddp(rank, steps=2).eval()
    return torch.export.export(net, (torch.ones(1, 8),), strict=True).module()


def outside(rank):
    net, head = Net(), nn.Linear(1, 1)
    model = nn.Sequential(DistributedDataParallel(net), head)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _, inputs, targets in batches(rank, 6):
        train(model, optimizer, inputs, targets)
    return net


class LateEvent:
    """As a GPU's, when the host is some steps ahead of it."""

    def __init__(self, _):
        self.queries = itertools.count()

    def query(self):
        return next(self.queries) > 2


def run_rank(rank, size, store, scene, options, results):
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(size), "LOCAL_WORLD_SIZE": str(size)}
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=size)
    torch.manual_seed(0)
    if options.pop("late", None):
        sys.modules["_rankwise.agent.checks.fetching"]._mark = LateEvent
    with warnings.catch_warnings(record=True) as warned:
        net = scene(rank, **options)
    weights = [getattr(each, "_local_tensor", each).detach().flatten().tolist() for each in net.parameters()]
    results.put(
        {
            "rank": rank,
            "weights": hashlib.sha256(pickle.dumps(weights)).hexdigest(),
            "random": torch.rand(1).item(),
            "collectives": dist.group.WORLD._get_sequence_number_for_group(),
            "graphs": torch._dynamo.utils.counters["stats"]["unique_graphs"],
            "breaks": sum(torch._dynamo.utils.counters["graph_break"].values()),
            "warnings": sorted({str(each.message)[:80] for each in warned}),
        }
    )
    dist.barrier()


def run(line):
    name, _, words = line.strip().partition(":")
    options = {key: int(value or 1) for key, _, value in (each.partition("=") for each in words.split(",") if each)}
    size, context = options.get("ranks", 2), multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}
        arguments = (size, f"{folder}/store", globals()[name], options, results)
        ranks = [context.Process(target=run_rank, args=(rank, *arguments)) for rank in range(size)]
        for each in ranks:
            each.start()
        for each in ranks:
            each.join()
    ended = [results.get() for _ in ranks] if not any(each.exitcode for each in ranks) else []
    print(json.dumps(sorted(ended, key=lambda each: each["rank"])), flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with contextlib.suppress(ImportError):
        import accelerate  # noqa: F401
    for line in sys.argv[1:] or sys.stdin:
        run(line)
