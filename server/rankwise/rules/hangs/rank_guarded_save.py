"""Only some ranks reach a save that is a collective when the model is sharded."""

from collections.abc import Iterator

from rankwise.analysis.domain.taint import Topic
from rankwise.analysis.facts import Collective, Facts
from rankwise.libraries import conventions
from rankwise.rules.finding import Finding, Severity
from rankwise.rules.hangs.explaining import divergences, hang, move_out, who


def check(facts: Facts) -> Iterator[Finding]:
    for divergence in divergences(facts, "save"):
        save = divergence.collective
        if save.site.topics & Topic.STRATEGY and not save.is_certain:
            continue
        severity, when = _gravity(facts, save)
        if (
            severity == "hint"
            and facts.strategies
            and (
                all(each.declared for each in facts.strategies) or any(each.name != "ddp" for each in facts.strategies)
            )
        ):
            continue  # The project says how it is run, and none of those ways hangs.
        # Moved out, a call that also writes or uploads would do that on every rank.
        spec = save.call.spec if save.call else None
        can_move = spec is None or spec.main_only or not spec.writes
        yield hang(
            "rank-guarded-save",
            divergence,
            f"{who(divergence)} reaches {save.title}, {when}. Call it on every rank, and guard only the writing of "
            "files.",
            severity,
            [move_out(facts, divergence)] if can_move else [],
        )


def _gravity(facts: Facts, save: Collective) -> tuple[Severity, str]:
    if save.is_certain:
        return "error", "which needs all of them here, so it waits for ever"
    # DeepSpeed's checkpoints take all ranks at every stage.
    is_checkpoint = save.operation in ("save_state", "load_state")
    hanging = [
        each
        for each in facts.strategies
        if each.name == "fsdp" or (each.name == "deepspeed" and save.model is None and (each.sharded or is_checkpoint))
    ]
    if hanging:
        is_sure = all(each.declared for each in hanging) and len(hanging) == len(facts.strategies)
        return "error" if is_sure else "warning", f"which hangs under {hanging[0].origin}" + (
            "" if is_sure else ", though it is fine under DDP"
        )
    is_suggested = conventions.SHARDING_CODE.search(save.site.source.text)
    return "warning" if is_suggested else "hint", "which is fine under DDP but hangs under FSDP or DeepSpeed"
