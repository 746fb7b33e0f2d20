"""Weights are saved with the wrapper's prefix."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts, FileAccess, LibraryCall
from rankwise.analysis.queries import (
    Wrapper,
    is_prepared,
    is_wrapper,
    may_be_ruled_out,
    mentions_in,
    objects,
    taint_of,
)
from rankwise.fixes.unwrap import unwrap
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding, here
from rankwise.rules.unwrapping import unwrapper, wrapped_here, wrapper_name
from rankwise.source.source import Source


def check(facts: Facts) -> Iterator[Finding]:
    saved = [(state, access) for access in facts.files if access.action == "write" for state in _weights(access)]
    is_loaded_alike = bool(saved) and any(_wrapper(load) for load in facts.calls[Role.LOAD_STATE])
    for state, access in saved:
        site, wrapper, model = state.site, _wrapper(state), state.named["self"]
        # What `prepare` wraps is bare in a run with one process, which then cannot load a job's checkpoint.
        if (
            wrapper is None
            or (is_loaded_alike and not is_prepared(wrapper))
            or any(map(_handles_prefix, {site.source, access.site.source, facts.entry}))
            or may_be_ruled_out(wrapper, site)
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


def _weights(access: FileAccess) -> list[LibraryCall]:
    return [state for argument in access.call.arguments.every() for state in taint_of(argument.value).weights]


def _wrapper(call: LibraryCall) -> Wrapper | None:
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


def _handles_prefix(source: Source) -> bool:
    return any("module." in each.words for each in mentions_in(source))
