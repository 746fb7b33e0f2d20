"""Scripts that train a model of their own, for the rules about its parameters."""

from textwrap import dedent, indent

from tests.rules.openings import with_group

DDP = "model = DDP(model)"
LOOP = """
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in DataLoader(dataset, sampler=DistributedSampler(dataset, shuffle=False), collate_fn=collate):
    model({call}).mean().backward()
    optimizer.step()
"""


def training(layers="", forward="return self.body(x)", *, setup=DDP, before="", more="", call="batch", **files):
    """The model has `self.body` and these layers."""
    text = "\n".join(
        [
            "collate = None",
            dedent(before),
            "class Model(nn.Module):",
            "    def __init__(self, switch=False):",
            "        super().__init__()",
            "        self.switch = switch",
            "        self.body = nn.Linear(4, 4)",
            indent(dedent(layers), " " * 8),
            "    def forward(self, x, images=None):",
            indent(dedent(forward), " " * 8),
            indent(dedent(more), " " * 4),
            "model = Model()",
            dedent(setup),
            LOOP.format(call=call),
        ]
    )
    return with_group(text, **files)
