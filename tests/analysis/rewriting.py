"""Changes to a script that keep its meaning. Each takes the files of a program, by name, and a seeded generator."""

import ast
import builtins
import re

# Each of these once silenced a finding, or reads like a rank, a strategy or a model.
_MISLEADING = ("ds_eval", "use_fsdp", "is_master", "rank_zero", "gpu", "deepspeed_stage", "main_worker", "sync", "ddp")
_COMMENTS = ("was x[:n]", "rank 0 only", "dist.barrier()", "module.", "wandb.init(mode='disabled')", "drop_last, fsdp")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
SCRIPT = "train.py"


def rename_options(files, random):
    """Those that the script declares. What a launcher passes keeps its name."""
    text = files[SCRIPT]
    options = [name for name in re.findall(r'add_argument\(\s*"--([\w-]+)"', text) if "rank" not in name]
    for old, new in zip(options, random.sample(_MISLEADING, len(_MISLEADING)), strict=False):
        text = re.sub(rf"\bargs\.{old.replace('-', '_')}\b", f"args.{new}", text.replace(f'"--{old}"', f'"--{new}"'))
    return {**files, SCRIPT: text}


def rename_locals(files, random):
    tree = ast.parse(files[SCRIPT])
    nodes = list(ast.walk(tree))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    fixed = {node.arg for node in nodes if isinstance(node, ast.arg)}
    fixed |= {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    fixed |= {(node.asname or node.name) for node in nodes if isinstance(node, ast.alias)}
    fixed |= {node.name for node in nodes if isinstance(node, (*_FUNCTIONS, ast.ClassDef))}
    members = (each for node in nodes if isinstance(node, ast.ClassDef) for each in node.body)
    fixed |= {node.id for each in members if not isinstance(each, _FUNCTIONS) for node in _names(each)}
    bound = sorted({node.id for node in names if isinstance(node.ctx, ast.Store)} - fixed)
    new = {name: f"{random.choice([*_MISLEADING, 'v', 'v', 'v'])}_{number}" for number, name in enumerate(bound)}
    for node in names:
        node.id = new.get(node.id, node.id)
    return {**files, SCRIPT: ast.unparse(tree)}


def add_comments(files, random):
    def commented(text):
        return "\n".join(f"{line}  # {random.choice(_COMMENTS)}" for line in ast.unparse(_bare(text)).split("\n"))

    return {name: commented(text) for name, text in files.items()}


def pad_functions(files, random):
    def padding():
        lines = [f"padding = max({number}, len(str(padding)))" for number in range(random.choice([5, 60, 150]))]
        tests = [f"if padding > {number}: print(padding)" for number in range(random.randint(0, 8))]
        return ast.parse("\n".join(["padding = 0", *lines, *tests])).body

    return {name: _inserted(text, padding, random) for name, text in files.items()}


def add_harmless_calls(files, random):
    """Of a long function with several early returns, whose argument and result have it followed."""
    returns = "".join(f"    if level == {number}:\n        return {number}\n" for number in range(5))
    sums = "    level = level + 1\n" * 100
    helper = f"def _note(level, unit):\n{returns}{sums}    return unit or level\n"

    def calls():
        return ast.parse("print(_note(len(__doc__), None))\n" * random.randint(1, 6)).body

    return {name: helper + _inserted(text, calls, random) for name, text in files.items()}


def move_helper(files, random):
    """To a file of its own, if it needs nothing of the script but its imports."""
    tree = ast.parse(files[SCRIPT])
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    known = {(alias.asname or alias.name).partition(".")[0] for node in imports for alias in node.names}
    used = {node.id for node in _names(tree)}
    free = [
        node
        for node in tree.body
        if isinstance(node, ast.FunctionDef) and node.name in used and _needs(node) <= known | set(vars(builtins))
    ]
    if not free:
        return files
    helper = random.choice(free)
    tree.body[tree.body.index(helper)] = ast.parse(f"from moved import {helper.name}").body[0]
    return {**files, SCRIPT: ast.unparse(tree), "moved.py": ast.unparse(ast.Module([*imports, helper], []))}


def _names(node):
    return [each for each in ast.walk(node) if isinstance(each, ast.Name)]


def _needs(function):
    inside = list(ast.walk(function))
    own = {node.id for node in _names(function) if isinstance(node.ctx, ast.Store)}
    own |= {node.arg for node in inside if isinstance(node, ast.arg)}
    own |= {node.name for node in inside if isinstance(node, (*_FUNCTIONS, ast.ExceptHandler))}
    shared = {name for node in inside if isinstance(node, ast.Global) for name in node.names}
    return {node.id for node in _names(function)} - own | shared


def _bare(text):
    """Without docstrings, since a comment cannot follow a line inside one."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value = ast.Constant(0)
    return tree


def _inserted(text, statements, random):
    tree = _bare(text)
    for node in list(ast.walk(tree)):
        if isinstance(node, _FUNCTIONS):
            at = random.randrange(len(node.body))
            node.body[at:at] = statements()
    return ast.unparse(tree)
