"""The function that `spawn` starts does not take `(rank, *args)`."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import Bound, Function, items_of
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding, Related
from rankwise.rules.reporting import finding, span_of


def check(facts: Facts) -> Iterator[Finding]:
    for launch in (*facts.calls[Role.SPAWN], *facts.calls[Role.NOTEBOOK_LAUNCH]):
        target, packed = launch.value("fn") or launch.value("function"), launch.value("args")
        items = () if packed is None else items_of(packed)
        function = target.function if isinstance(target, Bound) else target
        if (
            not isinstance(function, Function)
            or items is None
            or launch.arguments.spread
            or getattr(function.node, "decorator_list", None)
        ):
            continue
        has_rank = launch.spec.role is Role.SPAWN
        signature = function.node.args
        most = len(signature.posonlyargs) + len(signature.args) - isinstance(target, Bound)
        least, passed = most - len(signature.defaults), len(items) + has_rank
        if None in signature.kw_defaults:
            least = most = most + signature.kw_defaults.count(None) + max(0, passed - most)
        if passed < least or (passed > most and signature.vararg is None):
            source = function.scope.module.source
            what = f"the rank and {len(items)} more" if has_rank else f"{len(items)}"
            takes = str(most) if least == most else f"{least} to {most}"
            yield finding(
                "spawn-signature-mismatch",
                launch.site,
                f"`{launch.title}` passes {passed} argument{'s' * (passed != 1)}{f' ({what})' * has_rank}, but "
                f"`{function.name}` takes {takes}, so every "
                f"rank raises TypeError. Make it take `({'rank, ' * has_rank}*args)`.",
                related=[Related("defined here", source, span_of(source, function.node))],
            )
