"""A model that is spread over all GPUs is trained by several processes."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import is_surely, objects
from rankwise.fixes.expressions import replace_expression
from rankwise.libraries import transformers, types
from rankwise.libraries.vocabulary import Role
from rankwise.rules import idioms
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding, weight


def check(facts: Facts) -> Iterator[Finding]:
    trained = [
        each.value
        for role in (Role.PREPARE, Role.WRAP, Role.TRAINER)
        for call in facts.calls[role]
        for each in call.arguments.every()
    ]
    models = [obj for value in trained for obj in objects(value)]
    models += [
        base for model in models if model.is_a(types.PEFT_MODEL) for held in model.holds for base in objects(held)
    ]
    for load in dict.fromkeys(
        model.made for model in models if model.made is not None and model.made.spec.role is Role.MODEL
    ):
        site, severity, node = load.site, weight(load.site), load.node("device_map")
        if (
            severity is None
            or not site.sure_ranks
            or not is_surely(load.value("device_map"), *transformers.SPREADING_MAPS)
        ):
            continue
        title = "Load onto the rank's own GPU"
        yield finding(
            "device-map-auto",
            site,
            "Each process spreads its copy of the model over all GPUs, and such a model cannot be trained by several "
            'processes. Load it with `device_map={"": local_rank}`, or shard it with FSDP.',
            node=node,
            severity=severity,
            fixes=[
                replace_expression(site.source, node, f'{{"": {idioms.local_rank(site)}}}', title=title, safe=False)
                if node
                else None
            ],
        )
