"""Generated training scripts that grow in one direction each."""

_START = """\
import torch
from accelerate import Accelerator
from transformers import AutoModelForCausalLM

accelerator = Accelerator()
model = AutoModelForCausalLM.from_pretrained("gpt2")
optimizer = torch.optim.AdamW(model.parameters())
loader = torch.utils.data.DataLoader(torch.load("data.pt", map_location="cpu"), shuffle=True)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
"""
# The one finding, which shows that the analysis reached the end.
_END = "\nprint(model.config)\n"

_STAGE = '''

def stage_{n}(model, optimizer, loader, epochs=2):
    """Trains for some epochs, and saves the best weights."""
    best = float("inf")
    for epoch in range(epochs):
        model.train()
        for step, batch in enumerate(loader):
            with accelerator.accumulate(model):
                loss = model(**batch).loss
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
            if step % 10 == 0 and accelerator.is_main_process:
                print(f"stage {n}, epoch {{epoch}}, step {{step}}: {{loss.item():.3f}}")
        mean = accelerator.reduce(loss.detach(), "mean").item()
        if mean < best:
            best = mean
            accelerator.wait_for_everyone()
            accelerator.save_state(f"stage-{n}/epoch-{{epoch}}")
    return best


result_{n} = stage_{n}(model, optimizer, loader)
'''

_LINK = """

def level_{n}(model, value):
    value = accelerator.reduce(value)
    return level_{next}(model, value + {n})
"""

_BRANCH = """
if options.feature_{n}:
    scale = scale * {n}
    accelerator.wait_for_everyone()
elif accelerator.is_main_process:
    print(scale)
"""

FINDINGS = {
    "writes apart": 'torch.save({{"stage": {n}}}, "stage-{n}.pt")\nprint("saved stage {n}")\n',
    "writes in a row": 'torch.save({{"stage": {n}}}, "stage-{n}.pt")\n',
    "open files": 'path = "stage-{n}.txt"\nwith open(path, "w") as file:\n    file.write(str({n}))\n',
    "wrapped attributes": "width_{n} = model.config.hidden_size * {n}\n",
}


def long_file(lines: int) -> str:
    return _START + "".join(_STAGE.format(n=n) for n in _repeats(lines, _STAGE)) + _END


def deep_calls(lines: int) -> str:
    levels = _repeats(lines, _LINK)
    chain = "".join(_LINK.format(n=n, next=n + 1) for n in levels)
    last = f"\n\ndef level_{len(levels)}(model, value):\n    return value\n\n\nlevel_0(model, torch.ones(1))\n"
    return _START + chain + last + _END


def many_branches(lines: int) -> str:
    branches = "".join(_BRANCH.format(n=n) for n in _repeats(lines, _BRANCH))
    return f"from settings import options\n{_START}scale = 1\n{branches}{_END}"


def many_findings(lines: int) -> str:
    piece = FINDINGS["writes apart"] + FINDINGS["wrapped attributes"] + "\n" * 7
    return repeated(piece, len(_repeats(lines, piece)))


def repeated(piece: str, count: int) -> str:
    return _START + "".join(piece.format(n=n) for n in range(count))


def _repeats(lines: int, piece: str) -> range:
    return range(lines // piece.count("\n"))
