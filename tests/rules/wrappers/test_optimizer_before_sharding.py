import pytest

from tests.rules.checking import tidy
from tests.rules.openings import with_group

MARK = "  # expect: optimizer-before-sharding"
MODEL = """
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP, fully_shard
model, teacher = Net(), nn.Linear(4, 4)
"""
OPTIMIZER = "optimizer = torch.optim.AdamW(model.parameters())"


@pytest.mark.parametrize(
    "later",
    [
        "model = DDP(model)",
        "model = FSDP(model, use_orig_params=True)",
        "model = FSDP(model, **args.options)",
        "fully_shard(teacher)",
        f"fully_shard(model)\n{OPTIMIZER}\noptimizer.step()",
    ],
)
def test_parameters_stay_or_the_optimiser_does_not(later):
    with_group(f"{MODEL}{OPTIMIZER}\n{later}")


@pytest.mark.parametrize(
    "parameters",
    [
        "model.parameters()",
        "[p for p in model.parameters() if p.requires_grad]",
        "filter(lambda p: p.requires_grad, model.parameters())",
        "[{'params': [p for name, p in model.named_parameters() if 'bias' in name]}]",
        "model.head.parameters()",
    ],
)
@pytest.mark.parametrize("sharding", ["model = FSDP(model)", "fully_shard(model)"])
def test_built_first(parameters, sharding):
    with_group(f"{MODEL}optimizer = torch.optim.AdamW({parameters}){MARK} error\n{sharding}\noptimizer.step()")


def test_scheduler_moves_along():
    with_group(f"""{MODEL}\
{OPTIMIZER}{MARK}
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
print("sharding")
fully_shard(model)
""").gains(
        tidy(f"""
        print("sharding")
        fully_shard(model)
        {OPTIMIZER}
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    """)
    )


def test_sharded_by_a_helper_under_an_option():
    with_group(f"""{MODEL}\
def shard(net):
    for block in net.blocks:
        fully_shard(block)
    fully_shard(net)
{OPTIMIZER}{MARK} warning
if args.shard:
    shard(model)
""").gains(f"    shard(model)\n{OPTIMIZER}")


def test_built_either_before_or_after():
    with_group(f"""{MODEL}\
def build():
    return torch.optim.AdamW(model.parameters())
if not args.delay:
    optimizer = build()
if args.shard:
    fully_shard(model)
if args.delay:
    optimizer = build()
optimizer.step()
""")
