"""Writes small programs that work on two ranks, and that a careless fix would harm.

A program is an opening and some scenes. A scene picks a value, a way to write it, a place for the write, and what
happens to the file next. Half of the choices make the ranks differ. `@` stands for the scene's number.
"""

import random
from dataclasses import dataclass
from textwrap import dedent, indent

IMPORTS = """\
import importlib, json, os, pickle, random, sys
from pathlib import Path
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler
"""
OPENINGS = {
    "group": """
        dist.init_process_group("gloo")
        rank, world = dist.get_rank(), dist.get_world_size()
        model = DistributedDataParallel(torch.nn.Linear(2, 1))
        loader = DataLoader(range(8), batch_size=2, sampler=DistributedSampler(range(8), shuffle=False))
    """,
    "also alone": """
        rank, world = 0, 1
        torch.manual_seed(0)
        model = torch.nn.Linear(2, 1)
        loader = DataLoader(range(8), batch_size=2)
        if "RANK" in os.environ:
            dist.init_process_group("gloo")
            rank, world = dist.get_rank(), dist.get_world_size()
            model = DistributedDataParallel(model)
            loader = DataLoader(range(8), batch_size=2, sampler=DistributedSampler(range(8), shuffle=False))
    """,
    "accelerate": """
        from accelerate import Accelerator
        accelerator = Accelerator()
        rank, world = accelerator.process_index, accelerator.num_processes
        model, loader = accelerator.prepare(torch.nn.Linear(2, 1), DataLoader(range(8), batch_size=2))
    """,
}
BARRIERS = {
    "group": "dist.barrier()",
    "also alone": "if world > 1:\n    dist.barrier()",
    "accelerate": "accelerator.wait_for_everyone()",
}

# Each binds `v@` to a list of numbers.
SAME = [
    "v@ = [1, 2]",
    "v@ = [i * i for i in range(3)]",
    "v@ = []\nfor i in range(3):\n    v@.append(i)",
    "v@ = list(range(world))",
    "def make@(n):\n    return list(range(n))\nv@ = make@(2)",
    "settings@ = {'items': [3, 4]}\nv@ = settings@['items']",
    "v@ = [len(model.state_dict())]",
]
OWN = [
    "v@ = [rank]",
    "v@ = list(range(6))[rank::world]",
    "v@ = []\nfor i in range(6):\n    if i % world == rank:\n        v@.append(i)",
    "v@ = []\nfor i in range(6):\n    if i % world != rank:\n        continue\n    v@.append(i)",
    "v@ = []\nfor batch in loader:\n    v@.extend(batch.tolist())",
    "v@ = []\nfor batch in loader:\n    v@ += batch.tolist()",
    "v@ = [int(batch[0]) for batch in loader]",
    "v@ = list(DistributedSampler(range(6), world, rank, shuffle=False))",
    "v@ = torch.arange(6).chunk(world)[rank].tolist()",
    "v@ = []\nalias@ = v@\nalias@.append(rank)",
    "v@ = []\nboxes@ = {'a': v@}\nboxes@['a'].append(rank)",
    "def fill@(items):\n    items.append(rank)\nv@ = []\nfill@(v@)",
    "def fill@():\n    v@.append(rank)\nv@ = []\nfill@()",
    "def reset@():\n    global v@\n    v@ = [7]\nv@ = [1]\nif rank == 1:\n    reset@()",
    "v@ = twin@ = []\ntwin@.append(rank)",
    "class Mine@:\n    def __iter__(self):\n        return iter(range(rank, 6, world))\nv@ = list(Mine@())",
    "def distance@(item):\n    return abs(item - rank)\nv@ = sorted([0, 1, 2], key=distance@)[:1]",
    "total@ = torch.zeros(1)\ntotal@.fill_(rank)\nv@ = [int(total@)]",
    "v@ = [1]\nglobals()['v@'] = [rank]",
    "v@ = [1, 2, 3]\nif rank:\n    v@.pop()",
    "v@ = [1, 2, 3]\ndel v@[rank]",
    "v@ = [1]\nv@[0] += rank",
    "v@ = list(range(6))\nrandom.shuffle(v@)\nv@ = v@[:3]",
    "v@ = [random.randrange(1000)]",
    "v@ = [int(os.environ.get('LOCAL_' + 'RANK', 0))]",
    "settings@ = {'items': [1]}\nsettings@.update(items=[rank])\nv@ = settings@['items']",
    "class Box@:\n    items = [1]\nbox@ = Box@()\nsetattr(box@, 'items', [rank])\nv@ = box@.items",
    "class Box@:\n    def __init__(self):\n        self.seen@ = []\n    def note(self, item):\n"
    "        self.seen@.append(item)\nbox@ = Box@()\nbox@.note(rank)\nv@ = box@.seen@",
    "def mine@():\n    yield from range(rank, 6, world)\nv@ = list(mine@())",
    "v@ = [1]\ntry:\n    [0][rank]\n    v@ = [2]\nexcept IndexError:\n    pass",
    "total@ = torch.zeros(1)\nfor batch in loader:\n    total@.add_(batch.sum())\nv@ = [int(total@.item())]",
]
# Each writes to `PATH`.
WRITES = [
    "with open(PATH, 'w') as file:\n    json.dump(DATA, file)",
    "with open(PATH, 'w') as file:\n    file.write(str(DATA))",
    "with open(PATH, 'w') as file:\n    print(DATA, file=file)",
    "Path(PATH).write_text(json.dumps(DATA))",
    "file@ = open(PATH, 'w')\nfile@.write(repr(DATA))\nfile@.close()",
    "with open(PATH, 'w') as file:\n    for _ in range(2):\n        file.write(f'{DATA} ')",
]
APPEND = "with open(PATH, 'a') as file:\n    file.write(f'{DATA} ')"
# What a write may enclose that every rank needs. `kept` is compared afterwards.
EFFECTS = ["[random.random() < 2, 5]", "[kept.append(@), 5]", "[len(torch.rand(1)), 5]"]
# Each runs `WRITE`. Where it binds `i`, the path holds that.
PLACES = [
    "WRITE",
    "WRITE",
    "def save@():\n    WRITE\nsave@()",
    "def save@():\n    WRITE\ndef outer@():\n    save@()\nouter@()",
    "class Saver@:\n    def save(self):\n        WRITE\nSaver@().save()",
    "for i in range(2):\n    WRITE",
    "if not os.path.exists('flag@'):\n    WRITE",
    "for i in v@:\n    WRITE",
    "for i in range(2):\n    if rank == 0 and i == 0:\n        print(i)\n    WRITE",
    "for owner in (0, 5):\n    if rank == owner:\n        print(owner)\nWRITE",
    "for i in v@:\n    WRITE",
    "if len(v@) > 1 or v@[:1] != [0]:\n    WRITE",
    "def save@(i):\n    WRITE\nsave@(0)\nif rank == 0:\n    save@(1)",
    "def save@(i):\n    WRITE\nsave@(0)\nif rank == world - 1:\n    save@(1)",
    "def save@(i):\n    WRITE\nsave@(9)\nfor each in v@:\n    save@(each)",
    "def save@(i):\n    WRITE\nsave@(9)\nlist(map(save@, v@))",
    "def save@(i):\n    if i not in v@:\n        return\n    WRITE\nfor each in range(3):\n    save@(each)",
    "os.makedirs(f'work{rank}', exist_ok=True)\nos.chdir(f'work{rank}')\nWRITE\nos.chdir('..')",
]
# Each follows the write, in its place.
NEXT = [
    "",
    "",
    "",
    "kept.append(os.path.exists(PATH))",
    "kept.append(len(Path(PATH).read_text()) > 0)",
    "kept.append(sum(1 for name in os.listdir() if name == PATH))",
    "kept.append(getattr(os, 'stat')(PATH).st_size > 0)",
]
# Scenes for the other safe fixes.
WHOLE = [
    "Path('made@.py').write_text('N = @')\nimportlib.invalidate_caches()\nimport made@\nkept.append(made@.N)",
    "def train@(data):\n    for epoch in range(2):\n        for batch in data:\n            kept.append(len(batch))\n"
    "if world > 1:\n    train@(DataLoader(range(4), sampler=DistributedSampler(range(4), world, rank)))\n"
    "train@(DataLoader(range(4), shuffle=True))",
    "sampler@ = DistributedSampler(range(4), world, rank) if world > 1 else None\n"
    "data@ = DataLoader(range(4), sampler=sampler@)\n"
    "for epoch in range(2):\n    for batch in data@:\n        kept.append(len(batch))",
    "model.register_buffer('steps@', torch.zeros(1))\nkept.append(model.steps@.item())",
    "model.note@ = 3\nkept.append(model.note@)",
    "def restore@():\n    return Path('cache@.txt').exists() and len(Path('cache@.txt').read_text())\n"
    "if rank == 0:\n    Path('cache@.txt').write_text('1')\nrestore@()\nif rank == 0:\n    restore@()",
    "def peek@():\n    with open('seed.txt') as file:\n        return len(file.read()) < 9\n"
    "if rank == 0:\n    with open('seed.txt', 'r+' if world > 9 else 'a') as file:\n        file.write('')\n"
    "peek@()\nif rank == world - 1:\n    peek@()",
]
PROBE = "(kept, random.random(), torch.rand(1).item())"


@dataclass(frozen=True)
class Program:
    text: str
    runs_alone: bool


def program(seed, scenes=3):
    choices = random.Random(seed)
    opening = choices.choice(sorted(OPENINGS))
    parts = [IMPORTS, dedent(OPENINGS[opening]).strip(), "kept = []"]
    for number in range(scenes):
        scene = choices.choice(WHOLE) if choices.random() < 0.15 else _scene(choices)
        parts += [scene.replace("@", str(number)), BARRIERS[opening]]
    return Program("\n".join(parts) + "\n", runs_alone=opening != "group")


def _scene(choices):
    value, place = choices.choice(choices.choice([SAME, OWN])), choices.choice(PLACES)
    write = APPEND if choices.random() < 0.1 else choices.choice(WRITES)
    data = choices.choice(EFFECTS) if choices.random() < 0.1 else choices.choice(["v@", "v@", "len(v@)", "5"])
    path = "f'out@-{i}.txt'" if "(i)" in place or " i " in place else "'out@.txt'"
    text = f"{write}\n{choices.choice(NEXT)}".rstrip().replace("DATA", data).replace("PATH", path)
    before, _, after = place.partition("WRITE")
    margin = before.rpartition("\n")[2]
    return f"{value}\n{before}{indent(text, margin).lstrip()}{after}"
