"""Weights are saved with the wrapper's prefix."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import is_prepared
from rankwise.fixes.unwrap import unwrap
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding, here
from rankwise.rules.unwrapping import unwrapper, wrapped_here, wrapper_name
from rankwise.rules.wrappers.prefixes import handles_prefix, is_for_another_wrapper, prefixing_wrapper, saved_weights


def check(facts: Facts) -> Iterator[Finding]:
    saved = saved_weights(facts)
    is_loaded_alike = bool(saved) and any(prefixing_wrapper(load) for load in facts.calls[Role.LOAD_STATE])
    for state, access in saved:
        site, wrapper, model = state.site, prefixing_wrapper(state), state.named["self"]
        # What `prepare` wraps is bare in a run with one process, which then cannot load a job's checkpoint.
        if (
            wrapper is None
            or (is_loaded_alike and not is_prepared(wrapper))
            or any(map(handles_prefix, {site.source, access.site.source, facts.entry}))
            or is_for_another_wrapper(facts, wrapper, site)
        ):
            continue
        fix = unwrap(site.source, model.node, unwrapper(facts, site, model.value), safe=False) if model.node else None
        yield finding(
            "wrapped-state-dict",
            site,
            f"These weights come from the {wrapper_name(wrapper)} wrapper, so every key starts with `module.` and the "
            "plain model cannot load them. Save the weights of the unwrapped model.",
            related=[wrapped_here(wrapper), here("saved here", access.site)],
            fixes=[fix],
        )
