import pytest

from tests.rules.openings import with_imports, with_nccl, with_prepared

MARK = "  # expect: cpu-tensor-in-nccl"


@pytest.mark.parametrize(
    "making",
    [
        "total = torch.zeros(2, device=local_rank)",
        "total = torch.zeros(2).to(local_rank)",
        "total = torch.zeros(2)\ntotal = total.cuda()",
        "total = torch.zeros(2)\nif args.gpu: total = total.cuda()",
        "total = torch.zeros_like(args.loss)",
        "total = torch.tensor(args.loss)",
        "total = 0\ntotal += args.loss\ntotal = torch.tensor(total)",
        "total = torch.zeros(2, **args.where)",
        "torch.set_default_device('cuda')\ntotal = torch.zeros(2)",
        "with torch.device('cuda'):\n    total = torch.zeros(2)",
    ],
)
def test_may_be_on_the_gpu(making):
    with_nccl(f"{making}\ndist.all_reduce(total)")


@pytest.mark.parametrize("backend", ["'gloo'", "", "'cpu:gloo,cuda:nccl'", "args.backend"])
def test_other_backend(backend):
    with_imports(f"dist.init_process_group({backend})\ndist.all_reduce(torch.zeros(2))")


def test_other_group():
    with_nccl("dist.all_reduce(torch.zeros(2), group=dist.new_group(backend='gloo'))")


@pytest.mark.parametrize(
    "making",
    [
        "total = torch.zeros(2)\ntotal += 1",
        "total = torch.tensor([len(dataset)]).float()",
        "total = torch.tensor(args.loss.item())",
        "total = torch.LongTensor([1])",
        "total = args.loss.detach().cpu()",
        "total = torch.from_numpy(np.ones(2))",
        "total = torch.ones(1) if rank == 0 else torch.zeros(1)",
    ],
)
def test_on_the_cpu(making):
    with_nccl(f"{making}\ndist.all_reduce(total){MARK} error")


def test_handed_to_a_helper():
    with_nccl(f"""
        def mean(tensor):
            tensor = tensor.clone()
            dist.all_reduce(tensor){MARK}
            return tensor / world_size
        mean(torch.tensor([1.0]))
    """).points_to("mean(torch.tensor").gains("device=torch.cuda.current_device()")


def test_default_of_an_option():
    with_imports(f"""
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--dist-backend", default="nccl")
        torch.cuda.set_device(args.gpu)
        dist.init_process_group(parser.parse_args().dist_backend)
        dist.all_reduce(torch.zeros(2)){MARK} warning
    """)


def test_accelerate():
    with_prepared(f"accelerator.gather(model(args.x).logits.sum().cpu()){MARK} warning")
    with_prepared(f"model.to(accelerator.device)\naccelerator.reduce(torch.tensor(1)){MARK} hint").gains(
        "torch.tensor(1, device=accelerator.device)"
    )


@pytest.mark.parametrize(
    ("making", "mark"),
    [("total = args.loss.item()", MARK), ("total = 0\ntotal += args.loss", ""), ("total = args.loss.float()", "")],
)
def test_number_is_handed_to_a_helper(making, mark):
    with_nccl(f"def reduce(value):\n    dist.all_reduce(torch.tensor(value)){mark}\n{making}\nreduce(total)")


@pytest.mark.parametrize(("part", "mark"), [("model(batch).cpu()", MARK), ("model(batch)", "")])
def test_collected_in_a_list(part, mark):
    with_prepared(f"""
        parts = []
        for batch in eval_loader:
            parts.append({part})
        accelerator.gather(torch.cat(parts)){mark}
    """)
