"""The lines with which the usual kinds of script start, so that a test shows only what it is about."""

from tests.rules.checking import starting_with

_IMPORTS = """
    import json, os, random, shutil, sys, time
    from pathlib import Path
    import numpy as np
    import torch
    import torch.distributed as dist
    from torch import nn
    from torch.nn.parallel import DistributedDataParallel as DDP
    from torch.utils.data import DataLoader, DistributedSampler
    from project import Net, load_data, parse_args
    args = parse_args()
    dataset, held_out = load_data("train"), load_data("test")
"""
_ACCELERATOR = f"""{_IMPORTS}\
    from accelerate import Accelerator
    from transformers import AutoModelForCausalLM, AutoTokenizer
    accelerator = Accelerator()
    tokenizer = AutoTokenizer.from_pretrained("gpt2")
    model = AutoModelForCausalLM.from_pretrained("gpt2")
    optimizer = torch.optim.AdamW(model.parameters())
    loader = DataLoader(dataset, batch_size=8, shuffle=True)
    eval_loader = DataLoader(held_out, batch_size=8)
"""
_GROUP = f"""{_IMPORTS}\
    dist.init_process_group("cpu:gloo,cuda:nccl")
    rank, world_size = dist.get_rank(), dist.get_world_size()
    local_rank = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(local_rank)
"""

with_imports = starting_with(_IMPORTS)
with_accelerator = starting_with(_ACCELERATOR)
with_prepared = starting_with(f"""{_ACCELERATOR}\
    model, optimizer, loader, eval_loader = accelerator.prepare(model, optimizer, loader, eval_loader)
""")
with_group = starting_with(_GROUP)
with_nccl = starting_with(_GROUP.replace("cpu:gloo,cuda:", ""))
with_ddp = starting_with(f"""{_GROUP}\
    model = DDP(nn.Linear(4, 2).to(local_rank), device_ids=[local_rank])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loader = DataLoader(dataset, sampler=DistributedSampler(dataset, shuffle=False))
""")
with_fsdp = starting_with(f"""{_GROUP}\
    from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
    from transformers import AutoModelForCausalLM
    model = FSDP(AutoModelForCausalLM.from_pretrained("gpt2"), device_id=local_rank)
    optimizer = torch.optim.AdamW(model.parameters())
""")
with_transformers = starting_with(f"""{_IMPORTS}\
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, DataCollatorForSeq2Seq
    from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments, Trainer, TrainerCallback, TrainingArguments
    tokenizer = AutoTokenizer.from_pretrained("t5-small")
    model = AutoModelForSeq2SeqLM.from_pretrained("t5-small")
""")

FSDP_YAML = {"configs/fsdp.yaml": "distributed_type: FSDP\nfsdp_config:\n  fsdp_sharding_strategy: FULL_SHARD"}
DDP_YAML = {"configs/ddp.yaml": "distributed_type: MULTI_GPU\nnum_processes: 4"}
ZERO2_JSON = {"configs/zero2.json": '{"zero_optimization": {"stage": 2}}'}
ZERO3_JSON = {"configs/zero3.json": '{"zero_optimization": {"stage": 3}}'}


def declaring(*strategies):
    return {"rankwise.toml": f"strategies = {list(strategies)}"}
