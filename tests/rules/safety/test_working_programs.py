"""Pairs of programs that differ in one thing: the first keeps its safe fix, and that fix would harm the second."""

import pytest

from tests.rules.checking import check, verdicts

GROUP = """
import argparse, itertools, os, sys, torch, torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler
from torch.utils.tensorboard import SummaryWriter
from huggingface_hub import create_repo, hf_hub_download, upload_file, upload_folder
from elsewhere import data, unknown
dist.init_process_group()
rank = dist.get_rank()
model = DDP(torch.nn.BatchNorm1d(2))
optimizer = torch.optim.SGD(model.parameters())
sampler = DistributedSampler(data)
loader = DataLoader(data, sampler=sampler)
"""
SEQ2SEQ = """
import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForSeq2SeqLM, DataCollatorForSeq2Seq, Seq2SeqTrainer, Seq2SeqTrainingArguments
from elsewhere import data, tokenizer
torch.multiprocessing.set_start_method("spawn")
model = AutoModelForSeq2SeqLM.from_pretrained("t5")
collator = DataCollatorForSeq2Seq(tokenizer, model=model)
"""
BATCHES = SEQ2SEQ + "for batch in DataLoader(data, collate_fn=collator, num_workers=2):\n    @\n    model(**batch)"
TRAINS = SEQ2SEQ + (
    "args = Seq2SeqTrainingArguments('out', dataloader_num_workers=2)\n@\nSeq2SeqTrainer(model, args, collator).train()"
)
OPTION = GROUP + (
    "parser = argparse.ArgumentParser()\nparser.add_argument('--out')\n@\n"
    "args = parser.parse_args()\n$\ntorch.save(1, args.out)"
)
SAVES = GROUP + "@\ntorch.save(model.module.state_dict(), 'm.pt')"
EPOCHS = "for epoch in @:\n    for x in loader:\n        model(x).sum().backward()\n"
PASSES = "for epoch in range(3):\n    for i, x in $:\n        model(x).sum().backward()\n"
REPORTS = "with open('a.txt', 'w') as file:\n    file.write('a')\n    $"
COUNTS = (
    "rows = $\nfor x in DataLoader(rows, sampler=DistributedSampler(rows, %)):\n    model(x)\n    torch.save(1, 'm.pt')"
)
CLIPS = GROUP + (
    "for step, x in enumerate(loader):\n    model(x).sum().backward()\n"
    "    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)\n    @\n    if step % 2 == 0:\n        optimizer.step()"
)
ACCUMULATES = """
import torch
from accelerate import Accelerator
from elsewhere import data
accelerator = Accelerator(gradient_accumulation_steps=2)
model = accelerator.prepare(torch.nn.Linear(2, 2))
optimizer = @(torch.optim.SGD(model.parameters()))
for x in data:
    with accelerator.accumulate(model):
        accelerator.backward(model(x).sum())
        accelerator.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
"""
LIFTS = """
from torch.utils.data import DataLoader
SIZE = 1
def main(data, scale):
    @
    def collate(batch, seen=$):
        return batch[:SIZE] * scale
    DataLoader(data, collate_fn=collate, num_workers=2, multiprocessing_context="spawn")
    %
if __name__ == "__main__":
    main([], 2)
"""
SCORES = GROUP + "@\nif rank == 0:\n    with torch.no_grad():\n        model(data)"
RESTORES = GROUP + "@\nif rank == 0:\n    torch.save(1, 'm.pt')\ntorch.load('m.pt', 'cpu')"
TRACKS = GROUP + "writer = SummaryWriter('runs')\nif writer is not None:\n    writer.add_scalar('a', 1)\n@"
SKIPS_BARRIER = "    torch.save(1, 'm.pt')\n    if len(sys.argv) > 1:\n        @\n    dist.barrier()"
READS_IN = "class Lazy:\n    def @(self):\n        return unknown()\n"
TRIES = "try:\n    $\nexcept Exception:\n    @"


def lifts(before="pass", default="None", after="pass"):
    return LIFTS.replace("@", before).replace("$", default).replace("%", after)


# The fix's title, the program, and what stands for its `@` where the fix is safe and where it is not.
PAIRS = {
    "the rank is on the command line": (
        "Guard",
        "import os, sys, torch\nrank = int(@)\ntorch.distributed.init_process_group(rank=rank)\n"
        "torch.save(1, sys.argv[2])",
        "os.environ['RANK']",
        "sys.argv[1]",
    ),
    "the program goes on without a group": (
        "Guard",
        "import torch\n" + TRIES.replace("$", "torch.distributed.init_process_group()") + "\ntorch.save(1, 'm.pt')",
        "raise",
        "pass",
    ),
    "spawned ranks share a queue": (
        "Guard",
        "import torch, torch.multiprocessing as mp\ndef work(rank, jobs):\n    torch.distributed.init_process_group()\n"
        "    torch.save(1, str(jobs.get(1)))\nif __name__ == '__main__':\n    mp.spawn(work, args=(@,))",
        "{1: 'm.pt'}",
        "mp.Queue()",
    ),
    "an iterator is used up": (
        "Guard",
        GROUP + "def save(pairs):\n    torch.save(list(pairs), 'm.pt')\nsave(@(zip([1], [2])))",
        "list",
        "",
    ),
    "rows are appended": (
        "Guard",
        GROUP + "import pandas\npandas.DataFrame([1]).to_csv('a.csv', mode=@)",
        "'w'",
        "'a'",
    ),
    "another library takes the run": (
        "tracker",
        GROUP + "import wandb\nfrom other import @\nwandb.init()",
        "Logger",
        "WandbLogger",
    ),
    "the run takes each rank's file": (
        "tracker",
        GROUP + "import wandb\nwandb.init()\n@\nwandb.save('out/*')",
        "",
        "torch.save(1, f'out/{rank}.pt')",
    ),
    "an average has a module of its own": (
        "getattr",
        "import torch\nfrom other import Net\nmodel = @(Net())\nif torch.cuda.device_count() > 1:\n"
        "    model = torch.nn.DataParallel(model)\nmodel.n_averaged",
        "",
        "torch.optim.swa_utils.AveragedModel",
    ),
    "the command line is changed": ("Guard", OPTION.replace("$", ""), "sys.argv += ['a']", "sys.argv += [str(rank)]"),
    "more is parsed into the options": (
        "Guard",
        OPTION.replace("@", "").replace("$", "parser.parse_args(['--out', @], namespace=args)"),
        "'a'",
        "str(rank)",
    ),
    "the home folder is moved": (
        "Guard",
        GROUP + "os.environ[@] = str(rank)\ntorch.save(1, os.path.expanduser('~/m.pt'))",
        "'SEED'",
        "'HOME'",
    ),
    "a set has its own order": ("Guard", GROUP + "a = {'x': 1}\ntorch.save(list(@), 'm.pt')", "a", "a.keys() - {}"),
    "a model is cast in place": (
        "Guard",
        GROUP + "torch.save(@, 'm.pt')",
        "torch.ones(1).half()",
        "model.module.half().state_dict()",
    ),
    "a hook makes the state": ("Guard", SAVES, "", "model.module.register_state_dict_pre_hook(unknown)"),
    "extra state is reduced": (
        "Guard",
        SAVES.replace("@", "class Layer:\n    def get_extra_state(self):\n        @"),
        "return 1",
        "dist.all_reduce(data)",
    ),
    "one rank becomes another program": ("Guard", SAVES, "", "if rank == 0:\n    os.execv('serve', [])"),
    "the folder is not complete": (
        "Guard",
        GROUP + "torch.save(1, f'out/{rank}.pt')\n@\nupload_folder(folder_path='out', repo_id='a/b')",
        "dist.barrier()",
        "",
    ),
    "a test for the tracker holds more": ("tracker", TRACKS, "", "    optimizer.step()"),
    "a test for the tracker has another side": ("tracker", TRACKS, "", "else:\n    torch.save(rank, f'{rank}.pt')"),
    "the tracker's folder is needed": ("tracker", TRACKS, "", "torch.save(1, f'runs/{rank}.pt')"),
    "ranks meet in a store": ("Wait for", RESTORES, "torch.cuda.Event()", "dist.FileStore('store', 2)"),
    "the missing attribute is caught": ("Unwrap", GROUP + TRIES.replace("$", "model.eps"), "raise", "pass"),
    "the wrapper passes attributes on": ("Unwrap", GROUP + "@\nmodel.eps", "", "type(model).__getattr__ = unknown"),
    "the wrapper has hooks": ("Unwrap", SCORES, "", "model.register_forward_hook(unknown)"),
    "the loader's error is caught": (
        "sampler shuffle",
        GROUP + TRIES.replace("$", "DataLoader(data, sampler=sampler, shuffle=True)"),
        "raise",
        "pass",
    ),
    "epochs are not integers": ("set_epoch", GROUP + EPOCHS, "range(3)", "map(str, range(3))"),
    "epochs are counted in halves": ("set_epoch", GROUP + EPOCHS, "itertools.count(1)", "itertools.count(0.5)"),
    "each rank has its own epochs": ("set_epoch", GROUP + EPOCHS, "range(unknown(), 9)", "range(rank, rank + 9)"),
    "the order is kept": ("set_epoch", GROUP + "@(sampler)\n" + EPOCHS.replace("@", "range(3)"), "len", "list"),
    "gradients are read at every step": ("Move under", CLIPS, "print(step)", "print(model.module.weight.grad)"),
    "the model is handed on at every step": ("Move under", CLIPS, "unknown(step)", "unknown(model)"),
    "the optimiser always steps": ("sync_gradients", ACCUMULATES, "accelerator.prepare", ""),
    "the function's attribute is read": ("module-level", lifts(after="@"), "collate([])", "collate.__name__"),
    "a default is made afresh": ("module-level", lifts(default="@"), "()", "[]"),
    "a global is set in a function": ("module-level", lifts(before="@SIZE = 2"), "", "global SIZE; "),
    "keys are filtered": (
        "collator that does not",
        BATCHES.replace("@", "batch = {key: value.cuda() for key, value in batch.items() @}"),
        "",
        "if 'label' not in key",
    ),
    "items are taken by position": ("collator that does not", BATCHES, "batch.keys()", "a, b, c = batch.values()"),
    "the tracker makes the folder above its own": (
        "tracker",
        GROUP + "@\nSummaryWriter(os.path.join('out', 'tb'))\ntorch.save(1, f'out/{rank}.pt')",
        "os.makedirs('out', exist_ok=True)",
        "",
    ),
    "the tracker's default folder is needed": (
        "tracker",
        GROUP + "SummaryWriter()\ntorch.save(1, f'@/{rank}')",
        "a",
        "runs",
    ),
    "a log is kept in the tracker's folder": (
        "tracker",
        TRACKS.replace("@", "import logging\nlogging.basicConfig(@=unknown(rank))"),
        "level",
        "filename",
    ),
    "a file is uploaded while others add to it": (
        "Guard",
        GROUP + "open('a.txt', 'a').write(str(rank))\n@\nupload_file(path_or_fileobj='a.txt', repo_id='a/b')",
        "dist.barrier()",
        "",
    ),
    "another rank's file may be the one that is copied": (
        "Guard",
        GROUP + "import shutil\ntorch.save(1, f'{rank}@')\nshutil.copy('1.pt', 'last.pt')",
        ".log",
        ".pt",
    ),
    "the last rank finds all shares": (
        "Guard",
        GROUP + "torch.save(1, f'{rank}.pt')\n@\nif os.path.exists('1.pt'):\n    torch.save(1, 'done')",
        "dist.barrier()",
        "",
    ),
    "a rank interrupts itself": (
        "Guard",
        GROUP + "try:\n    @\n    torch.save(1, 'm.pt')\nexcept KeyboardInterrupt:\n    pass",
        "unknown()",
        "unknown()\n    if unknown():\n        raise KeyboardInterrupt",
    ),
    "the barrier would wait for a long evaluation": (
        "then wait",
        GROUP + "if rank == 0:\n    unknown()\ntorch.save(1, 'm.pt')\nunknown()\n@",
        "dist.all_reduce(data)",
        "",
    ),
    "an earlier pass is kept": (
        "set_epoch",
        GROUP + "@(x for x in loader)\n" + EPOCHS.replace("@", "range(3)"),
        "sum",
        "list",
    ),
    "batches are paired": ("set_epoch", GROUP + PASSES.replace("$", "zip(@, loader)"), "range(9)", "data"),
    "batches are looked up by their number": (
        "set_epoch",
        GROUP + PASSES.replace("$", "enumerate(loader)") + "        at = @\n        print(data[at])",
        "epoch * 9 + i",
        "2 * i",
    ),
    "samples are looked up by their position": (
        "set_epoch",
        GROUP + "at = 0\nfor epoch in range(3):\n    @\n    for x in loader:\n        model(x).sum().backward()\n"
        "        print(data[at])\n        at += 1",
        "pass",
        "at = 0",
    ),
    "the last batches step after the loop": ("Move under", CLIPS.replace("@", "pass") + "\n@", "", "optimizer.step()"),
    "another test steps too": (
        "Move under",
        CLIPS.replace("@", "pass") + "\n    if step % 3 == 0:\n        @",
        "print(step)",
        "optimizer.step()",
    ),
    "gradients are added after clipping": ("Move under", CLIPS, "pass", "model(x).sum().backward()"),
    "a global is filled in a function": ("module-level", lifts(before="SIZE.@(1)"), "count", "append"),
    "the model does not shift its labels": (
        "collator that does not",
        TRAINS.replace("@", "").replace('"t5"', '"@"'),
        "facebook/bart-base",
        "facebook/wmt19-en-de",
    ),
    "the collator is called by hand": ("collator that does not", TRAINS, "print(collator)", "batch = collator(data)"),
    "the trainer's loader is read by hand": (
        "collator that does not",
        TRAINS.replace("@", "").replace("train()", "@()"),
        "train",
        "get_train_dataloader",
    ),
    "a message reduces what it shows": (
        "Guard",
        GROUP + "class Meter:\n    def __str__(self):\n        return @\n" + REPORTS.replace("$", "print(f'{data}')"),
        "'meter'",
        "str(dist.all_reduce(data))",
    ),
    "the logger is the project's own": (
        "Guard",
        GROUP
        + "class Log:\n    def @(self, text):\n        self.last = text\n"
        + REPORTS.replace("$", "data.info('a')"),
        "note",
        "info",
    ),
    "reading adds a key": (
        "Guard",
        GROUP + "import collections\ncounts = collections.@()\ntorch.save(counts['a'], 'm.pt')",
        "Counter",
        "defaultdict",
    ),
    "a layer is called module": (
        "getattr",
        "import torch\nfrom other import Net\nmodel = Net()\nmodel.add_module('@', Net())\n"
        "if torch.cuda.device_count() > 1:\n    model = torch.nn.DataParallel(model)\nmodel.head",
        "body",
        "module",
    ),
    "batches are paired by hand": (
        "set_epoch",
        GROUP + PASSES.replace("$", "loader") + "        @(data)",
        "len",
        "next",
    ),
    "the seed may count the epochs": (
        "set_epoch",
        GROUP + PASSES.replace("$", "loader") + "    sys.modules['state'].@.seed = -epoch",
        "data",
        "sampler",
    ),
    "a helper looks batches up": (
        "set_epoch",
        GROUP + "def find(at):\n    return data[at]\n" + PASSES.replace("$", "enumerate(loader)") + "        find(@)",
        "epoch",
        "i",
    ),
    "each rank has its own rate": (
        "Guard",
        GROUP + "def rate():\n    return [1, 2][@]\nown = torch.optim.SGD(model.parameters(), lr=rate())\n"
        "torch.save(1, str(own.defaults['lr']))",
        "0",
        "rank",
    ),
    "each rank finds its own plateau": (
        "Guard",
        GROUP + "torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer).step(@)\n"
        "if optimizer.param_groups[0]['lr'] > 0.1:\n    torch.save(1, 'm.pt')",
        "1",
        "model(data).sum()",
    ),
    "the tracker's folder is handed on": (
        "tracker",
        TRACKS.replace("@", "unknown(f'@/{rank}.json')"),
        "traces",
        "runs",
    ),
    "a path is joined from the root": (
        "Guard",
        GROUP + "torch.save(1, os.path.join(@, 'tmp', 'm.pt'))",
        "'out'",
        "os.sep",
    ),
    "the dataset holds a share": (
        "Guard",
        GROUP
        + "class Rows:\n    def __len__(self):\n        return 1 + @\n"
        + COUNTS.replace("$", "Rows()").replace("%", "2"),
        "1",
        "dist.get_rank()",
    ),
    "the samplers differ in size": ("Guard", GROUP + COUNTS.replace("$", "data").replace("%", "@"), "2", "2 + rank"),
    "the other ranks return early from a long evaluation": (
        "then wait",
        GROUP + "def score():\n    if rank:\n        return\n    @(1)\nscore()\ntorch.save(1, 'm.pt')\nunknown()",
        "print",
        "unknown",
    ),
    "a folder is listed after the tracker": ("tracker", TRACKS.replace("@", "os.@(unknown())"), "fspath", "listdir"),
    "another loader's pass is kept": (
        "set_epoch",
        GROUP + "kept = [x for x in DataLoader(data, sampler=@)]\n" + EPOCHS.replace("@", "range(3)"),
        "None",
        "sampler",
    ),
    "smoothing is set by name": (
        "collator that does not",
        TRAINS.replace("@", "vars(args).update(@=0.1)"),
        "learning_rate",
        "label_smoothing_factor",
    ),
}


@pytest.mark.parametrize(("title", "program", "ordinary", "harmed"), PAIRS.values(), ids=PAIRS)
def test_one_difference_makes_the_fix_unsafe(title, program, ordinary, harmed):
    assert {fix.safe for fix in verdicts(program.replace("@", ordinary)) if title in fix.title} == {True}
    (fix,) = (fix for fix in verdicts(program.replace("@", harmed)) if title in fix.title)
    assert not fix.safe and fix.check


@pytest.mark.parametrize(
    ("action", "use"),
    [
        ("torch.save(1, 'm.pt')", "max(os.sep, key=os.path.getmtime)"),
        ("upload_file(path_in_repo='a', repo_id='a/b')", "hf_hub_download(unknown(), unknown())"),
        ("def read():\n    yield torch.load(unknown(), 'cpu')\nlazy = read()\ntorch.save(1, 'm.pt')", "list(lazy)"),
        ("lazy = map(torch.load, data)\ntorch.save(1, 'm.pt')", "list(lazy)"),
        (
            "def read(names):\n    return torch.load(names[0], 'cpu')\n"
            "lazy = DataLoader(data, collate_fn=read)\ntorch.save(1, 'm.pt')",
            "for x in lazy: pass",
        ),
        (f"def save():\n{SKIPS_BARRIER.replace('@', 'return')}\nsave()", "unknown()"),
        (f"for _ in range(3):\n{SKIPS_BARRIER.replace('@', 'break')}", "unknown()"),
        (f"for _ in range(3):\n{SKIPS_BARRIER.replace('@', 'continue')}", "unknown()"),
        ("from transformers import AutoModel\ncreate_repo('b')", "AutoModel.from_pretrained('a/b')"),
        ("from transformers import pipeline\ncreate_repo('b')", "def test():\n    pipeline(model='a/b')\ntest()"),
        ("import logging\nos.mkdir('out')", "logging.FileHandler(unknown)"),
        ("torch.save(1, 'm.pt')", "data.read(unknown)"),
        ("torch.save(1, 'm.pt')", "data.train(unknown)"),
        ("torch.save(1, 'm.pt')", "import atexit"),
        (f"{READS_IN.replace('@', '__repr__')}torch.save(1, 'm.pt')", "print(data)"),
        (f"{READS_IN.replace('@', '__iter__')}torch.save(1, 'm.pt')", "first, second = data"),
        ("upload_folder(folder_path='out', repo_id='a/b')", "import shutil\nshutil.rmtree('out', ignore_errors=True)"),
        ("create_repo('a/b')", "upload_file(path_in_repo=f'{rank}', repo_id=unknown())"),
    ],
)
def test_ranks_wait_only_for_what_they_go_on_to_use(action, use):
    assert [fix.title for fix in verdicts(GROUP + action)] == ["Guard with rank == 0"]
    assert [fix.title for fix in verdicts(f"{GROUP}{action}\n{use}")] == [
        "Guard with rank == 0, then wait for all ranks"
    ]


def test_a_model_that_is_loaded_before_an_upload_needs_no_barrier():
    script = (
        "from transformers import AutoModel\ndef load():\n    AutoModel.from_pretrained('a')\nload()\ncreate_repo('b')"
    )
    assert [fix.title for fix in verdicts(GROUP + script)] == ["Guard with rank == 0"]


@pytest.mark.parametrize(("default", "test"), [("0", "rank == 0"), ("-1", "torch.distributed.get_rank() == 0")])
def test_a_rank_that_torch_is_left_to_find_is_no_guard(default, test):
    script = f"""
        import argparse, torch
        def main(rank):
            torch.distributed.init_process_group(rank=rank)
            torch.save(1, "m.pt")
        parser = argparse.ArgumentParser()
        parser.add_argument("--rank", type=int, default={default})
        main(parser.parse_args().rank)
    """
    assert [fix.title for fix in verdicts(script)] == [f"Guard with {test}"]


@pytest.mark.parametrize(
    ("options", "step", "way"),
    [
        ("", "", "accelerator.unwrap_model"),
        ("", "model = torch.compile(model)", "getattr"),
        ("dynamo_backend='inductor'", "", "getattr"),
    ],
)
def test_the_module_of_a_compiled_model_stays_the_plain_one(options, step, way):
    script = f"""
        import torch
        from accelerate import Accelerator
        accelerator = Accelerator({options})
        model = accelerator.prepare(torch.nn.Linear(1, 1))
        {step}
        print(model.module.state_dict())
    """
    assert [(fix.title, fix.safe) for fix in verdicts(script)] == [(f"Unwrap with {way}", True)]


CHOOSES = "for i, name in enumerate(unknown()):\n    if i % dist.get_world_size() == rank:\n        "
SAVES_EACH = "\nfor name in own:\n    torch.save(1, f'{name}.pt')"


@pytest.mark.parametrize(
    "script",
    [
        f"own = []\n{CHOOSES}own.append(name){SAVES_EACH}",
        f"own = {{}}\n{CHOOSES}own[name] = i{SAVES_EACH}",
        f"own = [i for i in range(99) if i % dist.get_world_size() == rank]{SAVES_EACH}",
        f"own = sampler{SAVES_EACH}",
        "os.chdir(f'work{rank}')\ntorch.save(rank, 'result.pt')",
        "output = unknown(rank)\nif output is not None:\n    torch.save(output, 'result.pt')",
        "open('/proc/self/comm', 'w').write('trainer')",
        "model.register_buffer('steps', data)\nmodel.steps",
        "def add(to):\n    to.register_buffer('steps', data)\nadd(model)\nmodel.steps",
        "vars(model).update(steps=0)\nmodel.steps",
        "DDP.__getattr__ = unknown\nmodel.eps",
    ],
)
def test_correct_code_is_not_reported(script):
    assert not check(script, opening=GROUP).findings


@pytest.mark.parametrize(
    "script",
    [
        "os.chdir('work')\ntorch.save(1, 'm.pt')  # expect: write-on-every-rank",
        "os.chdir(f'work{rank}')\ntorch.save(1, '/data/m.pt')  # expect: write-on-every-rank",
        "torch.save(1, 'm.pt')  # expect: write-on-every-rank\nos.chdir(f'work{rank}')",
        "model.module.register_buffer('steps', data)\nmodel.steps  # expect: wrapped-attribute",
    ],
)
def test_its_faulty_twin_is(script):
    assert len(check(script, opening=GROUP).findings) == 1


def test_module_is_right_as_a_fallback_and_only_then():
    script = """
        from accelerate import Accelerator
        from transformers import AutoModel
        model = Accelerator().prepare(AutoModel.from_pretrained("t5"))
        try:
            print(getattr(model, input()))
        except @:
            print(model.module.config)
    """
    assert not check(script.replace("@", "AttributeError")).findings
    assert check(script.replace("@", "KeyboardInterrupt"), anywhere=["module-on-unwrapped"]).findings
