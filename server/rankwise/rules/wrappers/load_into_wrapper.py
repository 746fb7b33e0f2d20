"""Weights without the wrapper's prefix are loaded into the wrapper."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts, LibraryCall
from rankwise.analysis.queries import (
    NONE,
    Wrapper,
    is_surely,
    is_wrapper,
    layers_of,
    may_be_ruled_out,
    objects,
    overlap,
    taint_of,
)
from rankwise.fixes.unwrap import unwrap
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import call_chain, finding, here
from rankwise.rules.unwrapping import unwrapper, wrapped_here, wrapper_name
from rankwise.rules.wrappers.prefixes import handles_prefix, prefixing_wrapper, saved_weights


def check(facts: Facts) -> Iterator[Finding]:
    for load in facts.calls[Role.LOAD_STATE]:
        site, wrapper, model = load.site, prefixing_wrapper(load), load.named.get("self")
        if wrapper is None or model is None or may_be_ruled_out(wrapper, site):
            continue
        if not (wrapper.certain or objects(wrapper.inner, types.MODULE)):
            continue
        sources = _sources(facts, load, wrapper)
        is_lenient = is_surely(load.value("strict"), False)
        if any(map(handles_prefix, {site.source, facts.entry, *(each.site.source for each in sources)})):
            continue
        if not all(map(_is_of_bare_model, sources)) or not (sources or is_lenient):
            continue
        effect = "loads nothing, and with `strict=False` says nothing" if is_lenient else "fails with missing keys"
        keys = "These weights have no such prefix, so this" if sources else "Unless the file's keys have that too, this"
        fix = unwrap(site.source, model.node, unwrapper(facts, site, model.value), safe=False) if model.node else None
        yield finding(
            "load-into-wrapper",
            site,
            f"The keys of the {wrapper_name(wrapper)} wrapper start with `module.`. {keys} {effect}. Load into the "
            "unwrapped model.",
            severity=None if sources else "hint",
            related=[
                wrapped_here(wrapper),
                *(here("the weights of the plain model are taken here", each.site) for each in sources[:1]),
                *call_chain(site),
            ],
            fixes=[fix],
        )


def _sources(facts: Facts, load: LibraryCall, wrapper: Wrapper) -> list[LibraryCall]:
    """The `state_dict` calls that the loaded weights come from: directly, through one path, or as this model's."""
    taint = taint_of(load.value("state_dict") or NONE)
    if taint.weights:
        return list(taint.weights)
    saved = [(state, access) for state, access in saved_weights(facts) if objects(state.value("self"), types.MODULE)]
    path = taint.checkpoint.value("f") if taint.checkpoint else None
    same_file = [state for state, access in saved if path and any(overlap(path, each) for each in access.paths)]
    own = set(layers_of(wrapper))
    return same_file or [state for state, _ in saved if own.intersection(objects(state.value("self")))]


def _is_of_bare_model(state: LibraryCall) -> bool:
    models = objects(state.value("self"))
    return bool(models) and all(not is_wrapper(each) and (each.certain or each.wrapper) for each in models)
