"""Finds the real object behind a name in the tables."""

import ast
import inspect
import pkgutil
import sys
import textwrap
from functools import cache

from rankwise.libraries import index

INSTALLED = {"torch", "accelerate", "transformers", "peft", "huggingface_hub", "numpy", "safetensors"}
CHECKED = INSTALLED | sys.stdlib_module_names
# One needs tensorboard, and the others are still used with earlier releases of the Hub's client.
ABSENT = {
    "torch.utils.tensorboard.SummaryWriter",
    "huggingface_hub.upload_large_folder",
    "huggingface_hub.HfApi.upload_large_folder",
}


def checked(names):
    return sorted(name for name in names if name.partition(".")[0] in CHECKED and name not in ABSENT)


def merged(table):
    return {name: entry for library in index.LIBRARIES for name, entry in getattr(library, table).items()}


@cache
def real(name):
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        # `resolve_name` prefers a submodule to the function of the same name.
        owner, _, last = name.rpartition(".")
        return getattr(real(owner), last)


def parameters(function):
    """The names that can be given by position, and all names."""
    function = function.__init__ if inspect.isclass(function) and "__init__" in vars(function) else function
    every = [each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")]
    positional = [each.name for each in every if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return positional, [each.name for each in every]


def has_attribute(owner, name):
    """Also true of what only instances have: a field, or what some method assigns to `self`."""
    if hasattr(owner, name):
        return True
    classes = owner.__mro__[:-1] if inspect.isclass(owner) else ()
    return any(name in _assigned(each) for each in classes if each.__module__ not in sys.stdlib_module_names)


@cache
def _assigned(owner):
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(owner))))
    stored = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return {node.attr for node in stored if ast.unparse(node.value) == "self"} | set(inspect.get_annotations(owner))
