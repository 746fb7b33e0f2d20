"""Weights without the wrapper's prefix are loaded into the wrapper."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts, LibraryCall, Site
from rankwise.analysis.queries import (
    NONE,
    Value,
    Wrapper,
    is_surely,
    is_wrapper,
    layers_of,
    mentions_of,
    objects,
    overlap,
    taint_of,
)
from rankwise.fixes.unwrap import unwrap
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import call_chain, finding, here
from rankwise.rules.safety.code import Code, code_of
from rankwise.rules.tracing import origins
from rankwise.rules.unwrapping import unwrapper, wrapped_here, wrapper_name
from rankwise.rules.wrappers.prefixes import handles_prefix, is_for_another_wrapper, prefixing_wrapper, saved_weights


def check(facts: Facts) -> Iterator[Finding]:
    for load in facts.calls[Role.LOAD_STATE]:
        site, wrapper, model = load.site, prefixing_wrapper(load), load.named.get("self")
        if wrapper is None or model is None or is_for_another_wrapper(facts, wrapper, site):
            continue
        if not (wrapper.certain or objects(wrapper.inner, types.MODULE)):
            continue
        sources = _sources(facts, load, wrapper)
        is_lenient = is_surely(load.value("strict"), False)
        code = code_of(site, facts)
        if _is_first_try(code, site.node):
            continue
        is_bare = _is_stripped(code, load)
        if not is_bare:
            if any(map(handles_prefix, {site.source, facts.entry, *(each.site.source for each in sources)})):
                continue
            if not all(map(_is_of_bare_model, sources)) or not (sources or is_lenient):
                continue
            is_bare = bool(sources)
        effect = "loads nothing, and with `strict=False` says nothing" if is_lenient else "fails with missing keys"
        keys = "These weights have no such prefix, so this" if is_bare else "Unless the file's keys have that too, this"
        fix = unwrap(site.source, model.node, unwrapper(facts, site, model.value), safe=False) if model.node else None
        yield finding(
            "load-into-wrapper",
            site,
            f"The keys of the {wrapper_name(wrapper)} wrapper start with `module.`. {keys} {effect}. Load into the "
            "unwrapped model.",
            severity=None if is_bare and not _may_be_for_bare_model(site, wrapper) else "hint",
            related=[
                wrapped_here(wrapper),
                *(
                    here("the weights of the plain model are taken here", each.site)
                    for each in sources[:1]
                    if _is_of_bare_model(each)
                ),
                *call_chain(site),
            ],
            fixes=[fix],
        )


def _sources(facts: Facts, load: LibraryCall, wrapper: Wrapper) -> list[LibraryCall]:
    """The `state_dict` calls that the loaded weights come from: directly, through one path, or as this model's."""
    taint = taint_of(load.value("state_dict") or NONE)
    if taint.weights:
        return list(taint.weights)
    saved = [(state, access) for state, access in saved_weights(facts) if objects(_model_of(state), types.MODULE)]
    saved += [(each.call, each) for each in facts.files if each.call.name == f"{types.ACCELERATOR}.save_model"]
    path = taint.checkpoint.value("f") if taint.checkpoint else None
    same_file = [state for state, access in saved if path and any(overlap(path, each) for each in access.paths)]
    own = set(layers_of(wrapper))
    return same_file or [state for state, _ in saved if own.intersection(objects(_model_of(state)))]


def _may_be_for_bare_model(site: Site, wrapper: Wrapper) -> bool:
    """Nothing in sight calls the function, and the model is wrapped only under some test."""
    tests = set(wrapper.made.site.guards if wrapper.made else ()) - set(site.guards)
    return site.root.assumed_call is not None and bool(tests)


def _is_first_try(code: Code, load: ast.AST) -> bool:
    """Whether an `except` loads the weights in another way."""
    blocks = (
        each for child, each in code.syntax(load).lineage(load) if isinstance(each, ast.Try) and child in each.body
    )
    return any("load_state_dict" in mentions_of(handler).attributes for each in blocks for handler in each.handlers)


def _model_of(state: LibraryCall) -> Value | None:
    return state.value("model") or state.value("self")


def _is_stripped(code: Code, load: LibraryCall) -> bool:
    """Whether the program itself has taken the prefix off all keys."""
    given = load.node("state_dict")
    tables = origins(code, given, load.site.frame) if given else []
    keys = [[each for key in _keys(code, table) for each, _ in origins(code, key, frame)] for table, frame in tables]
    return bool(keys) and all(any(map(_strips, each)) and not any(map(_may_add, each)) for each in keys)


def _keys(code: Code, table: ast.AST) -> list[ast.expr]:
    """Of a comprehension, or of a new dictionary that is filled afterwards."""
    match table, code.parent(table):
        case ast.DictComp(key=key), _:
            return [key]
        case ast.Dict(keys=[]) | ast.Call(args=[]), ast.Assign(targets=[ast.Name() as name]):
            items = (each for each in map(code.parent, code.variable(name).uses) if isinstance(each, ast.Subscript))
            return [each.slice for each in items if isinstance(each.ctx, ast.Store)]
    return []


def _strips(key: ast.AST) -> bool:
    match key:
        case ast.Call(func=ast.Attribute(attr="replace" | "removeprefix"), args=[ast.Constant(value="module."), *rest]):
            return not rest or getattr(rest[0], "value", None) == ""
        case ast.Subscript(slice=ast.Slice(lower=ast.expr() as start, upper=None)):
            return ast.unparse(start) in ("7", "len('module.')")
    return False


def _may_add(key: ast.AST) -> bool:
    return isinstance(key, ast.BinOp | ast.JoinedStr | ast.Call) and not _strips(key)


def _is_of_bare_model(state: LibraryCall) -> bool:
    if state.title in ("get_state_dict", "save_model"):
        return True  # accelerate unwraps the model.
    models = objects(state.value("self"))
    return bool(models) and all(not is_wrapper(each) and (each.certain or each.wrapper) for each in models)
