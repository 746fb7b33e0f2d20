"""Only some ranks reach a collective."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import only
from rankwise.rules.finding import Finding
from rankwise.rules.hangs.explaining import divergences, hang, move_out, who


def check(facts: Facts) -> Iterator[Finding]:
    for divergence in divergences(facts, "guarded"):
        title = divergence.collective.title
        if divergence.leaves_loop and divergence.exit is not None:
            message = (
                f"{only(divergence.exit.path.lanes)} leaves the loop here, so the others wait for ever in {title}. "
                "Share the decision, and leave on every rank."
            )
        else:
            subject = who(divergence)
            reaches = "is sure to reach" if divergence.others_may_join else "reaches"
            waits = (
                "it waits for ever for the others" if subject.startswith("Only") else "they wait for ever for the rest"
            )
            remedy = "Call it on every rank and guard only the use of its result."
            if divergence.collective.operation in ("barrier", "backward", "train", "DDP") or not title.startswith("`"):
                remedy = "Let every rank get here."
            message = f"{subject} {reaches} {title}, so {waits}. {remedy}"
        yield hang(
            "rank-guarded-collective",
            divergence,
            message,
            "warning" if divergence.others_may_join else None,
            [move_out(facts, divergence)],
        )
