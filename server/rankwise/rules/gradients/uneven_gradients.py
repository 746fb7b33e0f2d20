"""What a rank has for itself decides which parameters get a gradient."""

import ast
from collections.abc import Iterator, Sequence

from rankwise.analysis.facts import Facts, LayerCall, Site
from rankwise.analysis.queries import (
    RANKS,
    AbstractObject,
    Bound,
    Frame,
    Function,
    Guard,
    Instance,
    Origin,
    Value,
    atoms,
    class_of,
    has_weights,
    heuristics,
    is_wrapper,
    last_name,
    mentions_of,
    objects,
    setting,
    taint_of,
)
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Trait
from rankwise.rules.finding import Finding, Severity
from rankwise.rules.gradients.heads import skipped_heads
from rankwise.rules.gradients.replication import replications
from rankwise.rules.gradients.zeros import KEEP_THE_GRAPH, zero_from_output
from rankwise.rules.reporting import call_chain, finding, here, quoted, weight_by_settings
from rankwise.rules.safety.code import Code, code_of
from rankwise.rules.tracing import added_to, origins, returned

_RETURN_THE_LOSS = ("compute_loss", "training_step")


def check(facts: Facts) -> Iterator[Finding]:
    yield from _fresh_losses(facts)
    yield from _skipped_layers(facts)
    yield from skipped_heads(facts)


def _local_guard(site: Site) -> tuple[Guard, Origin] | None:
    """A test around the site that each rank decides for itself, and what it goes by."""
    causes = ((each, each.decision.local or _emptiness(each)) for each in site.guards if each.decision.is_open)
    return next(((guard, cause) for guard, cause in causes if cause), None)


def _emptiness(guard: Guard) -> Origin | None:
    """Sizes are taken to be the same on all ranks. But who asks whether a batch has any targets expects otherwise."""
    test = guard.decision.test
    match test:
        case ast.UnaryOp(op=ast.Not(), operand=size) | ast.Compare(left=size, comparators=[ast.Constant(value=0)]):
            test = size
    match test:
        case (
            ast.Call(func=ast.Name(id="len"), args=[counted])
            | ast.Call(func=ast.Attribute(attr="numel" | "size" | "nelement", value=counted))
            | ast.Subscript(value=ast.Attribute(attr="shape", value=counted))
        ):
            known = guard.decision.frame.scope.store.values
            names = {chain[0] for chain in mentions_of(counted).chains} - {"self"}
            return next(filter(None, (taint_of(known[name]).local for name in names if name in known)), None)
    return None


def _losses(facts: Facts) -> Iterator[tuple[Site, ast.expr, Frame]]:
    """What `backward` is called on, by the program or by a trainer."""
    for backward in facts.backwards:
        node = backward.call.node("loss") or backward.call.node("self")
        if node is not None and any(each.type != types.DATA_PARALLEL for each in backward.through):
            yield backward.site, node, backward.site.frame
    for call in facts.invocations:
        owner, site = call.function.owner, call.site
        is_hook = call.function.name in _RETURN_THE_LOSS and owner is not None and owner.type not in ("", types.MODULE)
        if is_hook and call.frame is not None and call.frame.call is None:
            for node in returned(code_of(site, facts), call.function.node):
                yield site, node, call.frame


def _operands(node: ast.expr) -> Sequence[ast.expr]:
    match node:
        case ast.BinOp(op=ast.Div(), left=part) | ast.Tuple(elts=[part, _]):
            return [part]
        case ast.BinOp(op=ast.Mult(), left=left, right=right):
            return [left] if _is_weight(right) else [right] if _is_weight(left) else []
        case ast.Call(func=ast.Attribute(attr="scale"), args=[part]):
            return [part]
        case ast.Call(func=ast.Attribute(attr=name, value=part)) if name in KEEP_THE_GRAPH:
            return [part]
    return []


def _is_weight(factor: ast.expr) -> bool:
    """Any other factor may bring the model's graph along."""
    return isinstance(factor, ast.Constant) or heuristics.is_factor(last_name(factor))


def _fresh_losses(facts: Facts) -> Iterator[Finding]:
    fresh = {(each.node, each.frame): each for each in facts.fresh_tensors if _local_guard(each)}
    for use, loss, frame in _losses(facts) if fresh else ():
        code = code_of(use, facts)
        for written in origins(code, loss, frame, _operands):
            site = fresh.get((written.node, written.frame)) if written.frame else None
            local, severity = _local_guard(site) if site else None, weight_by_settings(facts, use)
            if site is None or local is None or severity is None or local[0] in use.guards or _is_added_to(code, site):
                continue
            guard, cause = local[0], local[1].what
            yield finding(
                "uneven-gradients",
                site,
                f"Depending on {cause}, the loss is this new tensor, which has nothing to do with the model. That rank "
                "then computes no gradients, and the others wait for them. Use a zero that comes from the output.",
                severity=severity,
                related=[
                    here("it depends on this", site, guard.decision.test)
                    if guard.decision.source is site.source
                    else None,
                    here("the loss is used here", use),
                    *call_chain(site),
                ],
                fixes=[zero_from_output(code, site)],
            )


def _is_added_to(code: Code, site: Site) -> bool:
    """Whether something else goes into it later, as in `loss += 0 * output.sum()`. The other branch does not count."""
    syntax = code.syntax(site.node)
    places = (syntax.place(each) for each, _ in syntax.lineage(site.node) if isinstance(each, ast.stmt))
    later = [each for block, index in places for each in block[index + 1 :]]
    return any(each in syntax.parents and syntax.within(each, later) for each in added_to(code, site.node))


def _skipped_layers(facts: Facts) -> Iterator[Finding]:
    replicas = {each.wrapper: each for each in replications(facts)} if facts.layer_calls else {}
    calls: dict[tuple[object, AbstractObject], list[LayerCall]] = {}
    for each in facts.layer_calls:
        if not each.site.within(Trait.NO_GRAD):
            calls.setdefault((each.forward, each.layer), []).append(each)
    trained = {forward for each in facts.backwards for forward in each.forwards}
    for same in calls.values():
        call, site = same[0], same[0].site
        replica = next(
            (replicas[each] for each in atoms(call.forward.model) if is_wrapper(each) and each in replicas), None
        )
        is_sharded = any(each.traits & Trait.SHARDED for each in objects(call.forward.model))
        if call.forward not in trained or not (is_sharded or (replica and replica.searches is False)):
            continue
        doubted = [_uneven_guard(each) for each in same]
        if None in doubted or doubted[0] is None or not has_weights(call.layer):
            continue
        guard, severity = doubted[0]
        function = guard.decision.frame.function
        if function and "parameters" in mentions_of(function.node).attributes:
            continue  # As in `0 * sum(p.sum() for p in expert.parameters())`.
        if len({each[0].outcome for each in doubted if each and each[0].decision is guard.decision}) > 1:
            continue
        layer = quoted(site.source, getattr(site.node, "func", None), "a layer")
        certainty = "runs" if severity == "warning" else "may run"
        harm = "the others wait for it" if is_sharded else "DDP fails or hangs"
        yield finding(
            "uneven-gradients",
            site,
            f"This test decides for each rank whether {layer} {certainty}. Where one rank skips it, {harm}. Run it on "
            "every rank, and multiply by zero where it is not needed.",
            node=guard.decision.test,
            source=guard.decision.source,
            # A sharded layer is gathered by itself only if it is a unit of its own.
            severity="hint" if is_sharded else severity,
            related=[here("it is called here", site), here("in this forward pass", call.forward.site)],
            fixes=[replica.turn_search_on() if replica else None],
        )


def _uneven_guard(call: LayerCall) -> tuple[Guard, Severity] | None:
    """The test within the forward pass by which a rank may skip the call."""
    inside = [each for each in call.site.guards if each not in call.forward.site.guards and each.decision.is_open]
    for guard in inside:
        if guard.decision.local and guard.decision.lanes == RANKS:
            return guard, "warning"
    for guard in inside:
        known = guard.decision.frame.scope.store.values
        names = [chain[0] for chain in mentions_of(guard.decision.test).chains]
        given = [name for name in names if name != "self" and name in known and taint_of(known[name]).local]
        if given and _leaves_entries_out(call.forward.site):
            named = (*given, *mentions_of(guard.decision.test).words)
            return guard, "warning" if any(map(heuristics.is_optional_modality, named)) else "hint"
    return None


def _leaves_entries_out(forward: Site) -> bool:
    """Whether the collator or the dataset of the loop's loader gives None, or leaves a key out, for some batches."""
    loaders = [loader for loop in forward.loops for loader in loop.loaders]
    collators = [_code_of_callable(atom) for each in loaders for atom in atoms(setting(each, "collate_fn"))]
    datasets = filter(None, (class_of(atom) for each in loaders for atom in atoms(setting(each, "dataset"))))
    getters = [each for cls in datasets for each in cls.node.body if getattr(each, "name", "") == "__getitem__"]
    for function in filter(None, (*collators, *getters)):
        for branch in (each for each in ast.walk(function) if isinstance(each, ast.If | ast.IfExp)):
            is_about_batch = any(chain[0] not in ("self", "args") for chain in mentions_of(branch.test).chains)
            sides = [branch.body, branch.orelse] if isinstance(branch, ast.IfExp) else [*branch.body, *branch.orelse]
            if is_about_batch and any(_is_optional_entry(each, branch) for each in sides):
                return True
    return False


def _code_of_callable(atom: Value) -> ast.AST | None:
    if isinstance(atom, Bound | Function):
        return (atom.function if isinstance(atom, Bound) else atom).node
    return atom.cls.node if isinstance(atom, Instance) else None


def _is_optional_entry(side: ast.AST, branch: ast.If | ast.IfExp) -> bool:
    value = side.value if isinstance(side, ast.Assign) else side
    is_none = isinstance(value, ast.Constant) and value.value is None
    key = last_name(side.targets[0]) if isinstance(side, ast.Assign) and not branch.orelse else ""
    return is_none or heuristics.is_optional_modality(key)
