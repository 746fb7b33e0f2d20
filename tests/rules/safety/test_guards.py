"""A guard is safe where it is proved to be, and only there. tests/ranks/test_safe_fixes.py runs such programs."""

from textwrap import dedent

import pytest

from tests.rules.checking import check, verdicts
from tests.rules.openings import FSDP_YAML, with_group

IMPORTS = """
import argparse, fcntl, json, os, random, shutil, sys, time
from dataclasses import dataclass, asdict
from pathlib import Path
import torch, torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler
from tqdm import tqdm
from elsewhere import Net, load_data, unknown
parser = argparse.ArgumentParser()
parser.add_argument("--out", default="runs")
parser.add_argument("--epochs", type=int, default=3)
args = parser.parse_args()
"""
DDP = f"""{IMPORTS}
dist.init_process_group()
rank, data = dist.get_rank(), load_data()
model = DDP(Net().to(rank), device_ids=[rank])
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
loader = DataLoader(data, sampler=DistributedSampler(data, shuffle=False))
"""
ACCELERATE = f"""{IMPORTS}
from accelerate import Accelerator
from transformers import AutoModelForCausalLM, AutoTokenizer
accelerator = Accelerator()
tokenizer, model = AutoTokenizer.from_pretrained("gpt2"), AutoModelForCausalLM.from_pretrained("gpt2")
optimizer = torch.optim.AdamW(model.parameters())
model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(load_data()))
"""
SAVE = 'torch.save(model.state_dict(), "m.pt")'


def guards(opening, script, **other_files):
    found = verdicts(opening + dedent(script), **other_files)
    return [fix for fix in found if "uard with" in fix.title]


@pytest.mark.parametrize(
    "script",
    [
        SAVE,
        'torch.save(model.module.state_dict(), os.path.join(args.out, "m.pt"))',
        """
        for epoch in range(args.epochs):
            for x in loader:
                model(x).sum().backward()
            state = {"epoch": epoch, "model": model.module.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state, Path(args.out) / f"{epoch}.pt")
        """,
        """
        step = 0
        for epoch in range(args.epochs):
            for index, x in enumerate(tqdm(loader, disable=rank != 0)):
                model(x).sum().backward()
                step += 1
                if step % 100 == 0 or index == len(loader) - 1:
                    torch.save(model.state_dict(), f"{args.out}/{step}.pt")
        """,
        """
        def save(net, folder, epoch):
            torch.save(net.state_dict(), f"{folder}/{epoch}.pt")
        def main():
            for epoch in range(3):
                unknown(model, loader, epoch, args)
                save(model, args.out, epoch)
        if __name__ == "__main__":
            main()
        """,
        """
        class Trainer:
            def __init__(self, net, rank, every):
                self.net, self.rank, self.every = net, rank, every
            def save(self, epoch):
                weights = self.net.module.state_dict()
                torch.save(weights, f"{epoch}.pt")
            def train(self, epochs):
                for epoch in range(epochs):
                    if epoch % self.every == 0:
                        self.save(epoch)
        Trainer(model, rank, 2).train(args.epochs)
        """,
        f"""
        best = float("inf")
        for epoch in range(3):
            loss = unknown(model)
            dist.all_reduce(loss)
            if loss.item() < best:
                best = loss.item()
                {SAVE}
        """,
        """
        with open("args.json", "w") as file:
            json.dump(vars(args), file, indent=2)
        """,
        """
        @dataclass
        class Config:
            lr: float = 0.1
            out: str = "runs"
        config = Config(lr=0.2)
        Path(config.out, "config.json").write_text(json.dumps(asdict(config)))
        """,
        'json.dump({"epochs": args.epochs}, open("a.json", "w"))',
        "if not os.path.exists(args.out):\n    os.makedirs(args.out)",
        f"try:\n    {SAVE}\nfinally:\n    dist.destroy_process_group()",
        """
        start = 0
        if os.path.exists("last.pt"):
            start = torch.load("last.pt", map_location="cpu")["epoch"]
        for epoch in range(start, 3):
            model(torch.ones(1)).sum().backward()
            torch.save({"epoch": epoch}, "last.pt")
        """,
    ],
)
def test_ordinary_writes_under_ddp_stay_safe(script):
    assert [fix.check for fix in guards(DDP, script)] == [""]


@pytest.mark.parametrize(
    "script",
    [
        "tokenizer.save_pretrained(args.out)",
        "tokenizer.pad_token = tokenizer.eos_token\nunknown(tokenizer)\ntokenizer.push_to_hub('name')",
        "model.push_to_hub('name')",
        "for name, p in model.named_parameters():\n    p.requires_grad = unknown(name)\nmodel.push_to_hub('name')",
        "tokenizer(unknown())\nmodel.module.resize_token_embeddings(len(tokenizer))\nmodel.push_to_hub('name')",
        "accelerator.unwrap_model(model).push_to_hub(args.out, private=True)",
        "torch.save(accelerator.unwrap_model(model).state_dict(), 'm.pt')",
        "bare = accelerator.unwrap_model(model)\nbare.push_to_hub('name', commit_message=f'{args.epochs} epochs')",
        """
        for epoch in range(args.epochs):
            model.train()
            for step, batch in enumerate(loader, start=1):
                with accelerator.accumulate(model):
                    accelerator.backward(model(**batch).loss)
                    optimizer.step()
                if accelerator.sync_gradients and step % 5 == 0:
                    model.push_to_hub("name")
        """,
        """
        seen = []
        for batch in loader:
            seen.extend(accelerator.gather_for_metrics(batch).tolist())
        with open("seen.json", "w") as file:
            json.dump({"seen": seen}, file)
        """,
    ],
)
def test_ordinary_writes_under_accelerate_stay_safe(script):
    assert {fix.check for fix in guards(ACCELERATE, script)} == {""}


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ('torch.save(unknown(), "a.pt")', "`unknown()`"),
        ('metric = unknown()\ntorch.save(metric.compute(), "a.pt")', "`metric.compute()`"),
        ('torch.save(torch.rand(2), "a.pt")', "`torch.rand(2)`"),
        ('torch.manual_seed(0)\ntorch.save(torch.rand(2), "a.pt")', "`torch.rand(2)`"),
        ('torch.save(1, os.environ["OUT"])', "environ"),
        ('shutil.copy("data.bin", "/tmp/data.bin")', "all nodes share"),
        ('shutil.copy("a.bin", args.out)\nunknown(args.out)', "all nodes share"),
        ('Path("made.py").write_text("x = 1")\nimport made', "imports"),
        ('with open("a.txt", "a") as file:\n    file.write("x")', "other ranks add"),
        ('with open("a.txt", "w") as file:\n    fcntl.flock(file, 2)\n    file.write("x")', "flock"),
        ('os.chdir(unknown())\ntorch.save(1, "a.pt")', "`unknown()`"),
        (f"if unknown():\n    {SAVE}", "`unknown()`"),
        (f"for item in unknown():\n    {SAVE}", "`unknown()`"),
        (f"def save():\n    if unknown():\n        return\n    {SAVE}\nsave()", "`unknown()`"),
        (f"if unknown():\n    sys.exit()\n{SAVE}", "`unknown()`"),
        (f"try:\n    unknown()\nexcept ValueError:\n    pass\nelse:\n    {SAVE}", "fails alone"),
        (f"with unknown():\n    {SAVE}", "pass `unknown()` together"),
        (f"def save():\n    {SAVE}\nsave()\nunknown(save)", "every caller of `save`"),
        (f"@unknown\ndef save():\n    {SAVE}\nsave()", "every caller of `save`"),
        (f"def save():\n    {SAVE}\nsave()\nlater = lambda: save()", "suits the call"),
        ('items = [1]\nunknown(items)\ntorch.save(items, "a.pt")', "`unknown(items)`"),
        ('items = twin = []\nunknown(twin)\ntorch.save(items, "a.pt")', "`unknown(twin)`"),
        ('torch.save(max([1, 2], key=random.random), "a.pt")', "random.random"),
        (f"class A:\n    def save(self):\n        {SAVE}\n(A() if unknown() else Net()).save()", "`unknown()`|`Net()`"),
        ('items = [1, 2]\nrandom.shuffle(items)\ntorch.save(items, "a.pt")', "shuffle"),
        ('torch.save(list({"a", "b"}), "a.pt")', "'a', 'b'"),
        (
            'parser.add_argument("--name", default=unknown())\nargs = parser.parse_args()\ntorch.save(1, args.name)',
            "`unknown()`",
        ),
        ("def name():\n    args.out = unknown()\nunknown(name)\ntorch.save(1, args.out)", "same on all ranks"),
        ('other = Net()\nother(data).sum().backward()\ntorch.save(other.state_dict(), "a.pt")', "state_dict"),
        (f"for each in model.parameters():\n    each.data.add_(unknown())\n{SAVE}", "`unknown()`"),
        (f"model.load_state_dict(unknown())\n{SAVE}", "`unknown()`"),
        (f"group = dist.new_group([0, 1])\n{SAVE}", "every rank has all|collective"),
    ],
)
def test_what_is_not_known_makes_a_guard_unsafe_and_is_named(script, named):
    (fix,) = guards(DDP, script)
    assert not fix.safe
    assert any(each in fix.check for each in named.split("|")), fix.check


def test_a_model_that_the_project_may_shard():
    assert not any(fix.safe for fix in guards(ACCELERATE, "model.push_to_hub('name')", **FSDP_YAML))
    assert all(fix.safe for fix in guards(ACCELERATE, "tokenizer.push_to_hub('name')", **FSDP_YAML))


def test_a_write_that_cannot_be_proved_does_not_spoil_its_neighbour():
    assert [fix.safe for fix in guards(DDP, f'{SAVE}\ntorch.save(unknown(), "a.pt")')] == [True, False]


def test_a_barrier_follows_where_unknown_code_may_read_the_file():
    assert [fix.title for fix in guards(DDP, f"{SAVE}\nunknown()")] == ["Guard with rank == 0, then wait for all ranks"]
    assert [fix.title for fix in guards(DDP, f"{SAVE}\ndist.barrier()\nunknown()")] == ["Guard with rank == 0"]


def test_no_barrier_once_the_accelerator_has_ended():
    (fix,) = guards(ACCELERATE, "accelerator.end_training()\ntokenizer.save_pretrained('out')\nunknown()")
    assert "wait" not in fix.title and not fix.safe


def test_a_barrier_in_a_script_that_also_runs_alone():
    check("""
        import os, torch, torch.distributed as dist
        if "RANK" in os.environ:
            dist.init_process_group()
        torch.save(1, "a.pt")  # expect: write-on-every-rank
        torch.load("a.pt", map_location="cpu")
    """).gains('"a.pt")\nif dist.is_initialized():\n    dist.barrier()\n')


@pytest.mark.parametrize(
    "script",
    [
        "def save():\n    torch.save(1, 'a.pt')\ndist.init_process_group()\nsave()\nrank = dist.get_rank()",
        "dist.init_process_group()\nfor i in (0, 5):\n    if dist.get_rank() == i: print()\ntorch.save(1, 'a.pt')",
        "dist.init_process_group()\nrank = 8\ntorch.save(1, 'a.pt')\nrank = dist.get_rank()",
        "dist.init_process_group()\nrank = dist.get_rank()\nif rank == 0: print()\nrank = 8\ntorch.save(1, 'a.pt')",
    ],
)
def test_a_name_that_is_not_the_rank_yet_or_any_more_is_not_used(script):
    assert [fix.title for fix in guards(IMPORTS, script)] == ["Guard with torch.distributed.get_rank() == 0"]


def test_a_helper_s_guard_is_safe_only_while_every_importer_agrees():
    helper = "import torch\ndef save():\n    torch.save(1, 'a.pt')"
    script = "import saving\nsaving.save()"
    assert [fix.safe for fix in guards(DDP, script, saving=helper)] == [True]
    unrelated = "from saving import torch"
    assert [fix.safe for fix in guards(DDP, script, saving=helper, other=unrelated)] == [True]
    last_rank = f"{DDP}\nfrom saving import save\nif rank == 1:\n    save()"
    assert [fix.safe for fix in guards(DDP, script, saving=helper, other=last_rank)] == [False]


def test_a_rank_s_own_share_is_told_to_gather_and_gets_the_rank_in_its_name():
    checked = check(
        """
        predictions = []
        for batch in loader:
            predictions.extend(model(**batch).logits.tolist())
        with open(os.path.join(args.out, "predictions.json"), "w") as file:  # expect: write-on-every-rank
            json.dump(predictions, file)
        """,
        opening=ACCELERATE,
    )
    checked.says("its own share", "Gather it").has_no_safe_fix()
    checked.gains('os.path.join(args.out, f"predictions-rank{accelerator.process_index}.json")')
    assert len(checked.offers) == 1


@pytest.mark.parametrize(
    ("path", "named"),
    [
        ("'a.tar.gz'", "f'a-rank{rank}.tar.gz'"),
        ('f"{args.out}/a"', 'f"{args.out}/a-rank{rank}"'),
        ('Path(args.out) / "a.pt"', 'Path(args.out) / f"a-rank{rank}.pt"'),
    ],
)
def test_the_rank_goes_before_the_suffix(path, named):
    with_group(f"torch.save(dataset[rank::world_size], {path})  # expect: write-on-every-rank").gains(named)
