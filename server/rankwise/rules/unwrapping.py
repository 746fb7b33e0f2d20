"""Chooses how to unwrap a model at a place."""

import ast

from rankwise.analysis.facts import Facts, Site
from rankwise.analysis.queries import AbstractObject, Value, atoms, is_wrapper
from rankwise.fixes.unwrap import Unwrapper
from rankwise.libraries import types
from rankwise.rules import idioms
from rankwise.rules.finding import Related
from rankwise.rules.reporting import here


def unwrapper(facts: Facts, site: Site, model: Value) -> Unwrapper:
    """`.module` needs a wrapper in every run, and from every caller; a function that is shared may have others."""
    function = site.frame.function
    is_only_use = function is None or (site.source is facts.entry and _always_with(facts, site, function.node))
    is_wrapped = all(is_wrapper(atom) for atom in atoms(model, site.lanes))
    return Unwrapper(idioms.accelerator(site), always_wrapped=is_only_use and is_wrapped)


def _always_with(facts: Facts, site: Site, function: ast.AST) -> bool:
    frames = {hidden.site.frame for hidden in facts.hidden_attributes if hidden.site.node is site.node}
    return facts.entered[function] <= max(len(frames), 1)


def wrapper_name(wrapper: AbstractObject) -> str:
    return "DataParallel" if wrapper.type == types.DATA_PARALLEL else "FSDP" if wrapper.type == types.FSDP else "DDP"


def wrapped_here(wrapper: AbstractObject) -> Related | None:
    if wrapper.made is None:
        return None
    by_trainer = isinstance(wrapper.made.site.node, ast.FunctionDef)
    return here("`Trainer` calls this with the wrapped model" if by_trainer else "wrapped here", wrapper.made.site)
