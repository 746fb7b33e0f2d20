"""Only some ranks reach a save that is a collective when the model is sharded."""

from collections.abc import Iterator

from rankwise.analysis.facts import Collective, Facts
from rankwise.analysis.queries import Topic, strategies_at, strategies_of
from rankwise.rules.finding import Finding, Severity
from rankwise.rules.hangs.explaining import divergences, hang, move_out, who


def check(facts: Facts) -> Iterator[Finding]:
    for divergence in divergences(facts, "save"):
        save = divergence.collective
        if save.site.topics & Topic.STRATEGY and not save.is_certain:
            continue
        severity, when = _gravity(facts, save)
        if severity is None:
            continue
        # Moved out, a call that also writes or uploads would do that on every rank.
        spec = save.call.spec if save.call else None
        writing = (each.site for each in facts.files if each.action != "read")
        has_writing_hook = any(call is save.site.node for site in writing for _, call, _ in site.callers())
        can_move = (spec is None or spec.main_only or not spec.writes) and not has_writing_hook
        yield hang(
            "rank-guarded-save",
            divergence,
            f"{who(divergence)} reaches {save.title}, {when}. Call it on every rank, and guard only the writing of "
            "files.",
            severity,
            [move_out(facts, divergence)] if can_move else [],
        )


def _gravity(facts: Facts, save: Collective) -> tuple[Severity | None, str]:
    possible = strategies_at(facts, save.site)
    hanging = possible & save.strategies
    if save.is_certain:
        return "error", "which needs all of them here, so it waits for ever"
    configured = [each for each in facts.strategies if strategies_of(each) & hanging]
    if hanging and hanging == possible:
        return "error", f"which hangs under {configured[0].origin if configured else 'the strategy that leads here'}"
    if configured:
        return "warning", f"which hangs under {configured[0].origin}, though it is fine under DDP"
    # The program, or the project, says how it is run, and none of those ways hangs.
    if hanging != save.strategies or any(each.declared or each.name != "ddp" for each in facts.strategies):
        return None, ""
    return (
        "warning" if facts.considered & hanging else "hint",
        "which is fine under DDP but hangs under FSDP or DeepSpeed",
    )
