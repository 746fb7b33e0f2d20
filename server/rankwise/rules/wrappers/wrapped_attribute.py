"""An attribute of the model is read from its wrapper."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts, HiddenAttribute
from rankwise.analysis.queries import (
    ALWAYS,
    AbstractObject,
    Latent,
    Topic,
    heuristics,
    is_possible,
    is_prepared,
    latent,
    objects,
)
from rankwise.fixes.fix import Fix
from rankwise.fixes.unwrap import unwrap
from rankwise.libraries import frameworks, types
from rankwise.libraries.vocabulary import Role, Strategies
from rankwise.rules.finding import Finding, Severity
from rankwise.rules.guard_fix import guard_write
from rankwise.rules.guarding import repeated_writes
from rankwise.rules.reporting import call_chain, finding, quoted
from rankwise.rules.safety.code import code_of
from rankwise.rules.unwrapping import is_set_on_wrapper, unwrap_doubt, unwrapped, unwrapper, wrapped_here, wrapper_name


def check(facts: Facts) -> Iterator[Finding]:
    trained = {forward for backward in facts.backwards for forward in backward.forwards}
    trained.update(forward for forward, is_sure in facts.trained.items() if is_sure)
    for hidden in facts.hidden_attributes:
        site, wrapper = hidden.site, hidden.wrapper
        if not _is_model(hidden) or not is_possible(site, hidden.when) or is_set_on_wrapper(facts, hidden):
            continue
        assumed = facts.uses(Strategies.DDP) if is_prepared(wrapper) else ALWAYS
        only_if = latent(site, hidden.when, wrapper.made.site if wrapper.made else None, assumed)
        if _may_be_tested_for(facts, hidden, only_if):
            continue
        subject = f"{quoted(site.source, hidden.expression, 'This')} is a {wrapper_name(wrapper)} wrapper"
        if is_prepared(wrapper):
            subject = f"On several ranks {subject.replace('This', 'this')}"
        if hidden.reader is not None:
            fault = (
                f"`{hidden.reader.name.partition('.')[2]}` reads attributes that only the model inside has, and "
                "raises AttributeError"
            )
        else:
            fault = f"it has no `{hidden.attribute}`, so this raises AttributeError"
        feeds_backward = hidden.forward in trained
        remedy = "Unwrap the model first."
        if feeds_backward:
            remedy = "Unwrapping would stop its gradients from being synchronised: call it from the model's `forward`."
        yield finding(
            "wrapped-attribute",
            site,
            f"{subject}{', and ' if hidden.reader else ': '}{fault}. {remedy}",
            severity=_severity(facts, wrapper),
            related=[wrapped_here(wrapper), *call_chain(site)],
            fixes=[] if feeds_backward else [_fix(facts, hidden)],
            only_if=only_if,
        )


def _may_be_tested_for(facts: Facts, hidden: HiddenAttribute, only_if: Latent | None) -> bool:
    """Whether a test that is not understood may be the one that tells this wrapper from what has the attribute."""
    site, wrapper = hidden.site, hidden.wrapper
    topics = [each.decision.truth.taint.topics for each in site.guards if each.decision.is_open]
    if topics and hidden.attribute in frameworks.OF_OTHER_WRAPPERS:
        return True
    if any(each & Topic.STRATEGY for each in topics) and (is_prepared(wrapper) or only_if is not None):
        return True
    if only_if is None:
        return False
    was_unwrapped = any(
        each.wrapper is wrapper and each.site.order < site.order and each.site.guards for each in facts.rebindings
    )
    return was_unwrapped or any(each & Topic.PARALLELISM for each in topics)


def _severity(facts: Facts, wrapper: AbstractObject) -> Severity:
    """`prepare` uses DDP unless it is launched with DeepSpeed or FSDP, whose wrappers pass attributes on."""
    if not is_prepared(wrapper):
        return "error" if wrapper in facts.wrappers else "warning"  # Only a test of the program says that it is one.
    has_mesh = any("parallelism_config" in each.named for each in facts.calls[Role.ACCELERATOR])
    if has_mesh or heuristics.is_sharded_script(facts.entry.path.stem):
        return "hint"
    return "warning" if facts.strategies and all(each.name != "ddp" for each in facts.strategies) else "error"


def _is_model(hidden: HiddenAttribute) -> bool:
    """`prepare` also takes objects of which nothing is known, and returns most of them as they are."""
    inner = hidden.wrapper.inner
    return (
        hidden.wrapper.certain or bool(objects(inner, types.MODULE)) or hidden.attribute in heuristics.MODEL_ATTRIBUTES
    )


def _fix(facts: Facts, hidden: HiddenAttribute) -> Fix | None:
    site = hidden.site
    way = unwrapper(facts, site, hidden.model)
    writes = code_of(site, facts).kept(_fix, lambda: {each.call.node("self"): each for each in repeated_writes(facts)})
    # Unwrapped, it would succeed, on every rank at once.
    if hidden.expression in writes and (both := guard_write(facts, writes[hidden.expression])):
        return both
    return unwrapped(facts, site, unwrap(site.source, hidden.expression, way), way, unwrap_doubt(facts, hidden))
