"""Makes the faulty twin of a script that must draw no finding, so that an analysis which gives up cannot pass."""

import ast
import re

# These need no import and no name of the script.
_HANG = "if torch.distributed.get_rank() == 0: torch.distributed.all_to_all_single(torch.ones(1), torch.ones(1))"
_CRASH = "torch.utils.data.DataLoader([], sampler=torch.utils.data.DistributedSampler([]), shuffle=True)"
# The process that starts the ranks, or the only one of its group, cannot hang in a collective.
_HAS_NO_PEER = re.compile(r"\b(spawn|start_processes|Process|\w+_launcher)\(|world_size=1\b")
_LEAVING = (ast.Return, ast.Raise)


def faulty_twin(text):
    """The script with a crash near the end of each function and a hang at its own end, and the lines of those."""
    tree = ast.parse(text)
    for function in [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]:
        is_left = isinstance(function.body[-1], _LEAVING) or _never_ends(function.body[-1])
        function.body.insert(len(function.body) - is_left, ast.parse(_CRASH).body[0])
    last = ast.parse(_CRASH if _HAS_NO_PEER.search(text) else _HANG).body[0]
    tree.body.insert(len(tree.body) - ast.unparse(tree.body[-1]).startswith("sys.exit("), last)
    twin = ast.unparse(tree)
    planted = [
        number for number, line in enumerate(twin.split("\n"), 1) if line.strip() in (_CRASH, _HANG.partition(": ")[2])
    ]
    return twin, planted


def _never_ends(statement):
    """Whether what follows may be out of reach. Then the fault goes before it."""
    inner = list(ast.walk(statement))
    return any(isinstance(node, (*_LEAVING, ast.While)) or getattr(node, "attr", "") == "exit" for node in inner)
