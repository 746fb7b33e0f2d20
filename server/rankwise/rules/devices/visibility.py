"""Whether each rank sees one GPU only, so that GPU 0 is its own."""

import ast

from rankwise.analysis.facts import Facts, Site
from rankwise.libraries.standard import VARIABLES
from rankwise.libraries.vocabulary import Meaning
from rankwise.rules.safety.code import code_of


def sees_own_gpu_only(facts: Facts, site: Site) -> bool:
    """The top level of an imported module is not run, so what it sets from a launcher's variable is looked up."""
    if site.unit.picks_devices:
        return True
    code = code_of(site, facts)
    statements = (code.syntax(each).statement(each) for each in code.strings("CUDA_VISIBLE_DEVICES"))
    words = (each for one in statements if isinstance(one, ast.Assign) for each in ast.walk(one.value))
    return any(
        isinstance(each, ast.Constant) and VARIABLES.get(str(each.value)) in (Meaning.RANK, Meaning.LOCAL_RANK)
        for each in words
    )
