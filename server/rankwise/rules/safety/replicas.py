"""What the libraries keep the same on all ranks: a model under DDP, a loader's length, a collective's result."""

from __future__ import annotations

import ast

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import (
    AbstractObject,
    Instance,
    Value,
    Wrapper,
    atoms,
    heuristics,
    is_wrapper,
    last_name,
    objects,
    setting,
    taint_of,
)
from rankwise.fixes.scopes import Variable
from rankwise.fixes.syntax import root_of
from rankwise.libraries import purity, types
from rankwise.libraries.vocabulary import Role, Strategies, Trait
from rankwise.rules.safety import changes, values
from rankwise.rules.safety.aspects import Aspect
from rankwise.rules.safety.claims import Doubt, Grounds, claim
from rankwise.rules.safety.code import Code, arguments_of, method_of

_FOLLOW_THE_MODEL = (types.OPTIMIZER, types.SCHEDULER, "torch.amp.GradScaler")


def may_shard(code: Code) -> bool:
    """Whether the program, or a way to launch it that the project holds, may split a model over the ranks."""

    def find(facts: Facts) -> bool:
        return (
            any(each.name != "ddp" for each in facts.strategies)
            or heuristics.is_sharded_script(facts.entry.path.stem)
            or bool(facts.considered & ~Strategies.DDP)
            or any(each.type != types.DDP or each.traits & Trait.SHARDED for each in _wrappers(facts))
            or any(map(code.mentions, sorted(purity.SHARDING_WORDS)))
        )

    return code.kept(may_shard, lambda: find(code.facts))


def _wrappers(facts: Facts) -> list[AbstractObject]:
    return [each for each in facts.wrappers if each.type != types.DATA_PARALLEL]


def _replicas(facts: Facts) -> set[Value]:
    found: list[Value] = [*_wrappers(facts)]
    found += [model for each in facts.calls[Role.TRAINER] for model in objects(each.value("model"))]
    for each in found:
        found += objects(each.inner) if isinstance(each, Wrapper) and is_wrapper(each) else []
    return set(found)


def is_replica(code: Code, node: ast.expr) -> bool:
    """Whether an expression gives a model that a library synchronises, or its optimiser or scheduler."""
    replicas = code.kept(_replicas, lambda: _replicas(code.facts))
    found = [atom for value in code.values.get(node, ()) for atom in atoms(value)]

    def fits(atom: Value) -> bool:
        if not isinstance(atom, AbstractObject) or atom.changed is not None or atom.taint.ranked:
            return False
        if atom.made is not None and atom.made.spec.role is Role.ADAPT and atom not in replicas:
            return any(each in replicas for each in atoms(atom.made.value("self") or atom.made.first))
        return atom in replicas or (bool(replicas) and any(map(atom.is_a, _FOLLOW_THE_MODEL)))

    return bool(found) and all(map(fits, found))


@claim
def kept_equal(code: Code, node: ast.expr) -> Grounds:
    """Nothing takes a replica out of step."""
    is_bypassed = code.kept(
        kept_equal, lambda: any(one.bypasses for each in code.facts.backwards for one in each.forwards)
    )
    if may_shard(code) or is_bypassed:
        yield Doubt(f"that every rank has all of {code.quoted(node)}")
    inner = node
    while isinstance(inner, ast.Call) or (isinstance(inner, ast.Attribute) and inner.attr in ("module", "_orig_mod")):
        if isinstance(inner, ast.Call) and not inner.args and not isinstance(inner.func, ast.Attribute):
            break
        inner = inner.value if isinstance(inner, ast.Attribute) else (inner.args or [root_of(inner.func)])[0]
    if isinstance(inner, ast.Name):
        yield changes.unchanged_under_any_name(inner)
    elif isinstance(inner, ast.Attribute):
        yield changes.unchanged_as(inner.attr, Aspect.OBJECT)
    elif isinstance(inner, ast.Subscript):
        yield values.same(inner.slice, Aspect.VALUE)


@claim
def same_settings(code: Code, node: ast.expr) -> Grounds:
    """No library keeps the rate of an optimiser or a scheduler equal. It follows from what each rank gives them."""
    found = (each for value in code.values.get(node, ()) for each in objects(value))
    for each in (each for each in found if each.is_a(types.OPTIMIZER) or each.is_a(types.SCHEDULER)):
        made = each.made
        if made is not None and made.spec.role is not Role.PREPARE and isinstance(made.site.node, ast.Call):
            code.index(made.site.source)
            rates = (one for one in arguments_of(made.site.node) if one not in map(made.node, ("params", "optimizer")))
            yield from (values.same(one, Aspect.VALUE) for one in rates)
        for step in code.calls_named("step") if code.mentions("ReduceLROnPlateau") else ():
            yield from (values.same(one, Aspect.VALUE) for one in arguments_of(step))


def may_be_trained_apart(code: Code, call: ast.Call) -> bool:
    """Whether a call may load a model that each rank then trains for itself, or holds a part of."""
    name = code.qualified(call.func)
    if any(
        word in name for word in ("Tokenizer", "Processor", "FeatureExtractor", "Config", "Arguments", "Accelerator")
    ):
        return False
    trains = any(map(code.mentions, ("backward", "Trainer", "optim", "optimizer"))) and not name.endswith("Pipeline")
    return trains or may_shard(code)


def is_even_loader(code: Code, node: ast.expr) -> bool:
    """Whether an expression gives a loader that has equally many batches on all ranks."""

    def by_holder() -> dict[object, list[Value]]:
        found: dict[object, list[Value]] = {}
        for each in code.facts.iterations:
            code.index(each.site.source)
            if isinstance(each.site.node, ast.expr):
                iterated = _iterated(code, each.site.node)
                for key in (iterated, _holder(code, iterated)):
                    found.setdefault(key, []).append(each.loader)
        return found

    known = code.kept(is_even_loader, by_holder)
    loaders = known.get(node) or known.get(_holder(code, node) or node, [])
    return bool(loaders) and code.kept(
        (is_even_loader, id(loaders)), lambda: all(_is_even(code, one) for one in loaders)
    )


def _holder(code: Code, node: ast.expr) -> Variable | None:
    """The variable that an expression reads, if it is given nothing but a loader."""
    found = code.variable(node) if isinstance(node, ast.Name) else None
    bindings = found.bindings if found else []
    made = [getattr(code.syntax(each).statement(each), "value", None) for each in bindings[1:]]
    is_prepared = all(isinstance(each, ast.Call) and method_of(each).startswith("prepare") for each in made)
    return found if is_prepared else None


def _iterated(code: Code, node: ast.expr) -> ast.expr:
    """`loader` for `enumerate(tqdm(loader))`."""
    while isinstance(node, ast.Call) and node.args and code.qualified(node.func).endswith((".enumerate", ".tqdm")):
        node = node.args[0]
    return node


def _is_even(code: Code, loader: Value) -> bool:
    if not isinstance(loader, AbstractObject) or loader.taint.uneven or loader.traits & Trait.ITERABLE:
        return False
    dataset, size = setting(loader, "dataset"), setting(loader, "batch_size")
    if any(each is not None and taint_of(each).may_differ for each in (dataset, size)):
        return False
    if objects(setting(loader, "batch_sampler")) or any(map(_knows_its_rank, objects(dataset))):
        return False
    if loader.traits & Trait.PREPARED:
        return not code.mentions("even_batches")
    samplers = objects(setting(loader, "sampler"))
    shares = (each.made.value("num_replicas") for each in samplers if each.made)
    return (
        bool(samplers)
        and all(type(each) is AbstractObject and each.type == types.DISTRIBUTED_SAMPLER for each in samplers)
        and not any(each is not None and taint_of(each).may_differ for each in shares)
    )


def _knows_its_rank(dataset: AbstractObject) -> bool:
    """Such a dataset may hold only this rank's share, whatever it was made from."""
    classes = dataset.cls.lineage if type(dataset) is Instance else ()
    nodes = (node for each in classes for node in ast.walk(each.node) if isinstance(node, ast.Name | ast.Attribute))
    return any(heuristics.may_be_rank(last_name(each)) for each in nodes)


def is_of_all_ranks(code: Code, call: ast.Call) -> bool:
    """Whether a collective or a question about the job is about the whole of it, and not a group."""
    spec = values.entry_of(code, call)
    parameters = spec.parameters.split() if spec else []
    has_group = "group" in parameters[: len(call.args)] or any(each.arg in ("group", None) for each in call.keywords)
    is_partial = any(each.arg == "reduction" and "none" in ast.unparse(each.value) for each in call.keywords)
    return not has_group and not is_partial and not any(each.arg == "async_op" for each in call.keywords)


def only_shares(code: Code, call: ast.Call) -> bool:
    """Whether a call is a collective that can only make the ranks' values more alike."""
    spec = values.entry_of(code, call)
    is_shared = spec is not None and spec.collective.startswith(("all_reduce", "all_gather", "broadcast"))
    return is_shared and is_of_all_ranks(code, call)


def is_synchronised(code: Code, statement: ast.stmt, name: ast.AST) -> bool:
    """Whether a statement is a collective after which this variable, one of its arguments, is the same on all ranks."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call) or not only_shares(code, call):
        return False
    spec = values.entry_of(code, call)
    assert spec is not None
    given = dict(zip(spec.parameters.split(), call.args, strict=False)) | {one.arg: one.value for one in call.keywords}
    return any(given.get(parameter) is name for parameter in spec.syncs.split())
