"""One of a model's outputs goes into the loss only for some batches, so its head gets a gradient only on some ranks."""

import ast
from collections.abc import Iterator
from typing import TypeGuard

from rankwise.analysis.facts import Facts, Forward
from rankwise.analysis.queries import Decision, Instance, has_weights, last_name, objects
from rankwise.fixes.expressions import replace_expression
from rankwise.fixes.syntax import Syntax
from rankwise.libraries import pytorch
from rankwise.rules.finding import Finding
from rankwise.rules.gradients.replication import replications
from rankwise.rules.reporting import finding, here
from rankwise.rules.safety.code import Code, code_of
from rankwise.rules.tracing import returned


def skipped_heads(facts: Facts) -> Iterator[Finding]:
    for replica in replications(facts) if facts.local_decisions else ():
        models = objects(replica.model)
        if replica.searches is not False or len(models) != 1 or type(model := models[0]) is not Instance:
            continue
        for backward in facts.backwards:
            passes = [each for each in backward.forwards if replica.wrapper in objects(each.model)]
            if len({each.site.node for each in passes}) != 1:
                continue
            site, code = passes[-1].site, code_of(passes[-1].site, facts)
            around = {each.decision.test for each in backward.site.guards}
            tests = [each for each in facts.local_decisions if each.frame is site.frame and each.test not in around]
            for key, uses in _outputs(code, passes[-1]).items() if tests else ():
                decision = next(
                    (each for each in tests if _other_side(code.index(site.source), each, uses) is not None), None
                )
                head = _head(code, model, key) if decision else None
                if decision is None or head is None:
                    continue
                side = _other_side(code.index(site.source), decision, uses) or []
                zeros = [each for node in side for each in ast.walk(node) if _is_zero(each)]
                text = f"{site.source.segment(uses[0])}.sum() * 0.0"
                yield finding(
                    "uneven-gradients",
                    site,
                    f"Each rank decides for itself whether the output of `self.{head}` goes into the loss. Where one "
                    "leaves it out, DDP fails or hangs. Add that output times zero.",
                    node=zeros[0] if zeros else decision.test,
                    related=[here("it depends on this", site, decision.test), here("the outputs come from here", site)],
                    fixes=[
                        *(
                            replace_expression(
                                site.source, each, text, title="Take the zero from the output", safe=False
                            )
                            for each in zeros[:1]
                        ),
                        replica.turn_search_on(),
                    ],
                )


def _is_zero(node: ast.AST) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and last_name(node.func) in pytorch.FACTORIES


def _outputs(code: Code, forward: Forward) -> dict[object, list[ast.expr]]:
    """Where each output is read, by its position or its key. Empty if they are also used as a whole."""
    match code.parent(forward.site.node):
        case ast.Assign(targets=[ast.Tuple(elts=names)]) if all(isinstance(each, ast.Name) for each in names):
            variables = [code.variable(each) for each in names if isinstance(each, ast.Name)]
            return {at: list(each.uses) for at, each in enumerate(variables) if each.uses and len(each.bindings) == 1}
        case ast.Assign(targets=[ast.Name() as name]) if len(code.variable(name).bindings) == 1:
            found: dict[object, list[ast.expr]] = {}
            for item in map(code.parent, code.variable(name).uses):
                if not (isinstance(item, ast.Subscript) and isinstance(item.slice, ast.Constant)):
                    return {}
                found.setdefault(item.slice.value, []).append(item)
            return found
    return {}


def _other_side(syntax: Syntax, decision: Decision, uses: list[ast.expr]) -> list[ast.AST] | None:
    """If one side of the test holds all the uses, and keeps a result of them."""
    branch = decision.statement
    if not isinstance(branch, ast.If | ast.IfExp):
        return None
    sides = [[*side] if isinstance(side, list) else [side] for side in (branch.body, branch.orelse)]
    is_kept = any(isinstance(syntax.statement(each), ast.Assign | ast.AugAssign) for each in uses)
    for own, other in (sides, sides[::-1]):
        if is_kept and all(syntax.within(each, own) for each in uses):
            return list(other)
    return None


def _head(code: Code, model: Instance, key: object) -> str | None:
    """The layer that gives this output of `forward`, and nothing else."""
    code.index(model.cls.scope.module.source)
    methods = (each for each in model.cls.node.body if getattr(each, "name", "") == "forward")
    output: ast.AST | None = None
    match [each for method in methods for each in returned(code, method)]:
        case [ast.Tuple(elts=items)] if isinstance(key, int) and key < len(items):
            output = items[key]
        case [ast.Dict(keys=keys, values=values)]:
            output = next(
                (value for name, value in zip(keys, values, strict=True) if getattr(name, "value", None) == key), None
            )
    if isinstance(output, ast.Name) and len((found := code.variable(output)).uses) == len(found.bindings) == 1:
        output = getattr(code.parent(found.bindings[0]), "value", None)
    while isinstance(output, ast.Call) and isinstance(output.func, ast.Attribute):
        name = output.func.attr
        if last_name(output.func.value) == "self":
            is_only_use = len(code.attributes(name)) == 2  # With its assignment.
            return name if is_only_use and has_weights(model.own_store().values.get(name)) else None
        output = output.func.value
    return None
