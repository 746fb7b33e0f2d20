"""Whether a program's process group is NCCL's alone."""

import ast
from typing import NamedTuple

from rankwise.analysis.facts import Facts, LibraryCall, Site
from rankwise.analysis.queries import AbstractObject, Const, Options, atoms, can_both_run, is_surely
from rankwise.fixes.arguments import argument
from rankwise.libraries.vocabulary import Role
from rankwise.rules.safety.code import code_of


class Nccl(NamedTuple):
    start: LibraryCall
    is_certain: bool
    """Else it is what the program picks where there are GPUs, or the default of an option."""


def nccl_for(facts: Facts, site: Site) -> Nccl | None:
    for start in facts.calls[Role.START]:
        is_earlier = start.site.unit is site.unit and can_both_run(start.site, site)
        backend = start.value("backend")
        if not is_earlier or not start.name.endswith("init_process_group") or backend is None:
            continue
        if is_surely(backend, "nccl", "NCCL") or all(getattr(each, "name", "") == _CONSTANT for each in atoms(backend)):
            return Nccl(start, is_certain=True)
        if any(_may_be_nccl(facts, start, each) for each in atoms(backend)):
            return Nccl(start, is_certain=False)
    return None


_CONSTANT = "torch.distributed.Backend.NCCL"


def _may_be_nccl(facts: Facts, start: LibraryCall, backend: object) -> bool:
    if type(backend) is Const:
        return backend.value == "nccl"
    if not isinstance(backend, AbstractObject) or type(backend.parent) is not Options:
        return False
    for declaration in code_of(start.site, facts).calls_named("add_argument"):
        names = [
            str(each.value).lstrip("-").replace("-", "_") for each in declaration.args if isinstance(each, ast.Constant)
        ]
        if backend.name in names and getattr(argument(declaration, "default"), "value", None) == "nccl":
            return True
    return False
