"""What the rules about `module.` in the keys of a checkpoint share."""

import ast

from rankwise.analysis.facts import Facts, FileAccess, LibraryCall, Site
from rankwise.analysis.queries import Wrapper, is_prepared, is_wrapper, may_be_ruled_out, mentions_in, objects, taint_of
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules.safety.code import code_of
from rankwise.rules.tracing import headers_around
from rankwise.source.source import Source

_PREFIX = "module."


def saved_weights(facts: Facts) -> list[tuple[LibraryCall, FileAccess]]:
    """Each `state_dict` call whose result is written to a file, with that write."""
    return [
        (state, access)
        for access in facts.files
        if access.action == "write"
        for argument in access.call.arguments.every()
        for state in taint_of(argument.value).weights
    ]


def prefixing_wrapper(call: LibraryCall) -> Wrapper | None:
    """Of a method's receiver."""
    prefixed = (
        each for each in objects(call.value("self")) if is_wrapper(each) and not each.traits & Trait.FORWARDS_ATTRIBUTES
    )
    return next(
        (
            each
            for each in prefixed
            if each.certain or objects(each.inner, types.MODULE) or call.spec.role is Role.LOAD_STATE
        ),
        None,
    )


def is_for_another_wrapper(facts: Facts, wrapper: Wrapper, site: Site) -> bool:
    """Whether the program may get here only under a strategy whose wrapper adds no prefix."""
    if is_prepared(wrapper) and "state_dict_type" in headers_around(code_of(site, facts), site):
        return True
    return may_be_ruled_out(wrapper, site)


def handles_prefix(source: Source) -> bool:
    """Whether a file names the prefix, or cuts off as many characters, as in `key[7:]`."""
    starts = (each.lower for each in ast.walk(source.tree) if isinstance(each, ast.Slice) and each.upper is None)
    return any(_PREFIX in each.words for each in mentions_in(source)) or any(
        isinstance(each, ast.Constant) and each.value == len(_PREFIX) for each in starts
    )
