"""Each fix that can be safe, in an ordinary use, and beside it in a use that it might harm."""

from textwrap import dedent

import pytest

from tests.rules.checking import verdicts

GROUP = """
import os, torch, torch.distributed as dist, torch.multiprocessing as mp
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler
from elsewhere import Net, data, unknown
dist.init_process_group()
rank = dist.get_rank()
model = DDP(torch.nn.Sequential(torch.nn.BatchNorm1d(2)))
"""
SEQ2SEQ = """
import torch
from accelerate import Accelerator
from transformers import *
from elsewhere import data, unknown
torch.multiprocessing.set_start_method("spawn")
tokenizer, model = AutoTokenizer.from_pretrained("t5"), AutoModelForSeq2SeqLM.from_pretrained("t5")
args = Seq2SeqTrainingArguments("out", dataloader_num_workers=2)
""".replace("*", "AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, DataCollatorForSeq2Seq, Seq2SeqTrainer")
SEQ2SEQ = "from transformers import Seq2SeqTrainingArguments" + SEQ2SEQ
COLLATES = """
trainer = Seq2SeqTrainer(model, args, DataCollatorForSeq2Seq(tokenizer, model=model), data)
trainer.train()
"""
EPOCHS = (
    "def train(loader):\n    for epoch in range(3):\n        for x in loader:\n            model(x).sum().backward()\n"
)
SAMPLED = "train(DataLoader(data, sampler=DistributedSampler(data)))\n"
RESTORES = "def restore():\n    return torch.load('m.pt', 'cpu')\nif rank == 0:\n    torch.save(1, 'm.pt')\nrestore()\n"
EVALUATES = "def score():\n    with torch.no_grad():\n        return model(data)\nif rank == 0:\n    score()\n"
LAUNCH = "import torch.multiprocessing as mp\nfrom elsewhere import unknown\ndef work(rank, size): pass\n"
WRAPS = "def wrap(ids):\n    return DDP(Net(), device_ids=ids)\nwrap(0)\n"
SHUFFLES = "sampler = DistributedSampler(data, shuffle=False)\nDataLoader(data, sampler=sampler, shuffle=True)\n"
CASES = {
    "label smoothing may be among the options": (
        "collator that does not",
        SEQ2SEQ + COLLATES,
        SEQ2SEQ.replace("workers=2", "workers=2, **unknown()") + COLLATES,
    ),
    "label smoothing is set later": (
        "collator that does not",
        SEQ2SEQ + "args.learning_rate = 0.1" + COLLATES,
        SEQ2SEQ + "def smooth(of):\n    of.label_smoothing_factor = 0.1\nunknown(smooth)" + COLLATES,
    ),
    "only an encoder-decoder model needs its decoder's inputs": (
        "collator that does not",
        SEQ2SEQ.replace("workers=2", "workers=2, **unknown()").replace("Seq2SeqLM.", "CausalLM.") + COLLATES,
        SEQ2SEQ.replace('AutoModelForSeq2SeqLM.from_pretrained("t5")', "unknown()") + COLLATES,
    ),
    "another call brings a plain sampler": (
        "set_epoch",
        GROUP + EPOCHS + SAMPLED,
        GROUP + EPOCHS + SAMPLED + "train(unknown())",
    ),
    "unseen code calls it too": ("set_epoch", GROUP + EPOCHS + SAMPLED, GROUP + EPOCHS + SAMPLED + "unknown(train)"),
    "some ranks may call it again": (
        "Wait for",
        GROUP + RESTORES + "restore()",
        GROUP + RESTORES + "if unknown():\n    restore()",
    ),
    "ranks wait for each other by other means": ("Wait for", GROUP + RESTORES, GROUP + RESTORES + "dist.recv(data)"),
    "the attribute is the wrapper's": (
        "Unwrap",
        GROUP + "model.register_buffer('other', data)\nmodel.steps",
        GROUP + "def add(to):\n    to.steps = 1\nunknown(add)\nmodel.steps",
    ),
    "the method is DeepSpeed's": ("Unwrap", GROUP + "model.generate()", GROUP + "model.save_checkpoint('out')"),
    "all ranks run the same forward pass": ("Unwrap", GROUP + EVALUATES, GROUP + EVALUATES + "unknown(score)"),
    "the arguments may be a tuple": (
        "comma",
        LAUNCH + "if __name__ == '__main__':\n    mp.spawn(work, args=(2))",
        LAUNCH + "if __name__ == '__main__':\n    mp.spawn(work, args=(unknown()))",
    ),
    "a test keeps the ranks from spawning": (
        "__main__",
        LAUNCH + "mp.spawn(work, args=(2,))",
        LAUNCH + "if unknown():\n    mp.spawn(work, args=(2,))\nunknown()",
    ),
    "another call passes a list": ("in a list", GROUP + WRAPS, GROUP + WRAPS + "wrap([0])"),
    "another loader has the sampler": (
        "sampler shuffle",
        GROUP + SHUFFLES,
        GROUP + SHUFFLES + "DataLoader(data, sampler=sampler)",
    ),
}


@pytest.mark.parametrize(("title", "ordinary", "doubtful"), CASES.values(), ids=CASES)
def test_safe_only_where_proved(title, ordinary, doubtful):
    assert {fix.safe for fix in verdicts(ordinary) if title in fix.title} == {True}
    (fix,) = (fix for fix in verdicts(doubtful) if title in fix.title)
    assert not fix.safe and fix.check


def test_an_accelerator_that_another_call_lacks_is_not_used_to_unwrap():
    script = dedent("""
        import torch
        from accelerate import Accelerator
        def width(model, accelerator):
            return model.in_features
        def main():
            accelerator = Accelerator()
            width(accelerator.prepare(torch.nn.Linear(2, 2)), accelerator)
        main()
    """)
    assert [fix.title for fix in verdicts(script)] == ["Unwrap with accelerator.unwrap_model"]
    (fix,) = verdicts(script + "width(torch.nn.Linear(2, 2), None)")
    assert (fix.title, fix.safe) == ("Unwrap with getattr", True)
