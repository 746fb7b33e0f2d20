"""Chooses how to unwrap a model at a place."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from rankwise.analysis.facts import Facts, HiddenAttribute, Site
from rankwise.analysis.queries import AbstractObject, Frame, Value, atoms, heuristics, is_wrapper, last_name
from rankwise.fixes.fix import Fix
from rankwise.fixes.scopes import variable
from rankwise.fixes.syntax import called_name, same_code
from rankwise.fixes.unwrap import Unwrapper
from rankwise.libraries import frameworks, purity, types
from rankwise.rules import idioms
from rankwise.rules.finding import Related
from rankwise.rules.reporting import here
from rankwise.rules.safety.callers import all_seen
from rankwise.rules.safety.claims import Doubt
from rankwise.rules.safety.code import Code, code_of
from rankwise.rules.safety.control import caught
from rankwise.rules.safety.variables import is_set_on_self, start_of
from rankwise.rules.safety.verdicts import judged, unless

_SETTERS = ("register_buffer", "register_parameter", "register_module", "add_module", "setattr", "__setattr__")
_NAME_LAYERS = ("Sequential", "ModuleDict", "add_module", "register_module")
_COMPILES = ("dynamo_backend", "dynamo_plugin", "ACCELERATE_DYNAMO_BACKEND", "compile_regions", "torch_compile")


def unwrapper(facts: Facts, site: Site, model: Value) -> Unwrapper:
    """`getattr` always works. An accelerator, or `.module`, is used only if it works on every way to the site."""
    code = code_of(site, facts)
    function = site.frame.function
    is_only_use = function is None or (site.source is facts.entry and _always_with(facts, site, function.node))
    # A method's call is recorded once for each thing that its receiver may be.
    receivers = (atom for call in code.library_calls.get(site.node, ()) for atom in atoms(call.value("self")))
    is_wrapped = all(map(is_wrapper, (*atoms(model, site.lanes), *receivers)))
    is_known = function is None or code.holds(all_seen(function.node))
    accelerator = idioms.sure_accelerator(facts, site)
    if accelerator and not is_known and _is_optional(code, site, accelerator):
        accelerator = None
    return Unwrapper(accelerator, always_wrapped=is_only_use and is_wrapped and is_known)


def exact_unwrapper(facts: Facts, site: Site, model: Value) -> Unwrapper:
    """For code that may work as it is. Of a compiled model, `unwrap_model` gives the compiled one, and changes it."""
    way, code = unwrapper(facts, site, model), code_of(site, facts)
    uses = (*code.attributes("compile"), *code.names("compile"))
    is_compiled = any(code.qualified(each) == "torch.compile" for each in uses) or any(map(code.mentions, _COMPILES))
    return replace(way, accelerator=None) if is_compiled else way


def _always_with(facts: Facts, site: Site, function: ast.AST) -> bool:
    def by_node() -> dict[ast.AST, set[Frame]]:
        found: dict[ast.AST, set[Frame]] = {}
        for hidden in facts.hidden_attributes:
            is_wrapped = all(map(is_wrapper, atoms(hidden.model, hidden.site.lanes)))
            found.setdefault(hidden.site.node, set()).update([hidden.site.frame] if is_wrapped else [])
        return found

    frames = code_of(site, facts).kept(_always_with, by_node).get(site.node, ())
    return facts.entered[function] <= max(len(frames), 1)


def _is_optional(code: Code, site: Site, accelerator: str) -> bool:
    """Whether it is a parameter that a caller out of sight may leave None, since the function does not rely on it."""
    syntax = code.index(site.source)
    found = variable(syntax, accelerator, site.node)
    if not any(isinstance(each, ast.arg) for each in found.bindings):
        return False
    parents = code.kept(
        (_is_optional, found), lambda: [*{type(one := syntax.parents[use]): one for use in found.uses}.values()]
    )
    is_tested = any(isinstance(each, ast.Compare | ast.If | ast.IfExp | ast.BoolOp | ast.UnaryOp) for each in parents)
    return is_tested or not any(isinstance(each, ast.Attribute) for each in parents)


def unwrapped(facts: Facts, site: Site, fix: Fix | None, way: Unwrapper, doubt: Doubt | None = None) -> Fix | None:
    """Gives an unwrapping fix its verdict."""
    code = code_of(site, facts)
    if not way.accelerator and not way.always_wrapped and _may_have_module(code, site):
        doubt = doubt or Doubt("that the model has no `module` of its own")
    rests_on_callers = _is_optional(code, site, way.accelerator) if way.accelerator else way.always_wrapped
    return judged(facts, site, fix, doubt) if rests_on_callers else unless(fix, doubt)


def _may_have_module(code: Code, site: Site) -> bool:
    """Whether the model, where it is not wrapped, may be of a class that has a `module`."""

    def holders() -> set[str]:
        nodes = (
            node for each in code.sources if purity.HAS_OWN_MODULE.search(each.text) for node in ast.walk(each.tree)
        )
        made = (each for each in nodes if isinstance(each, ast.Assign))
        return {
            last_name(each.targets[0])
            for each in made
            if any(purity.HAS_OWN_MODULE.fullmatch(called_name(one) or "") for one in ast.walk(each.value))
        }

    names = code.kept(_may_have_module, holders)
    calls = (site.node, *(node for _, node, _ in site.callers()))
    is_named = bool(names) and any(last_name(each) in names for node in calls for each in ast.walk(node))
    return (
        is_named
        or any(map(is_set_on_self, code.stores("module")))
        or code.kept(_NAME_LAYERS, lambda: _names_a_layer(code))
    )


def _names_a_layer(code: Code) -> bool:
    """Whether a container of layers may be given one that is called `module`."""
    parts = (part for name in _NAME_LAYERS for call in code.calls_named(name) for part in ast.walk(call))
    return any("module" in (getattr(each, "value", None), getattr(each, "arg", None)) for each in parts)


def unwrap_doubt(facts: Facts, hidden: HiddenAttribute) -> Doubt | None:
    """Why the attribute may be the wrapper's after all, or why the model must be called through the wrapper."""
    code, name = code_of(hidden.site, facts), hidden.attribute
    if hidden.forward is not None and hidden.forward in facts.trained:
        return Doubt("that the result does not feed `backward`")
    if name in frameworks.OF_OTHER_WRAPPERS:
        return Doubt(f"that `{name}` is not meant for DeepSpeed's or FSDP's wrapper")
    if code.kept((unwrap_doubt, name), lambda: _may_be_set_on_wrapper(code, name)):
        return Doubt(f"that `{name}` was not set on the wrapper")
    return caught(code, hidden.site.node, "AttributeError")


def is_set_on_wrapper(facts: Facts, hidden: HiddenAttribute) -> bool:
    """By a call such as `register_buffer`, between the wrapping and this use, or by a patch of its class."""
    site, made = hidden.site, hidden.wrapper.made
    code = code_of(site, facts)
    if any(code.qualified(each.value) == hidden.wrapper.type for each in code.stores("__getattr__")):
        return True
    for call, owner, key in _setters(code, hidden.attribute):
        visits = (each for each in code.library_calls.get(call, ()) if each.site.order < site.order)
        is_between = (
            made is not None
            and code.frame(call) is _frame(site) is _frame(made.site)
            and start_of(made.site.node) < start_of(call) < start_of(site.node)
        )
        is_on_it = is_between and owner is not None and same_code(owner, hidden.expression)
        if key and (is_on_it or any(hidden.wrapper in atoms(each.value("self")) for each in visits)):
            return True
    return False


def _setters(code: Code, name: str) -> list[tuple[ast.AST, ast.expr | None, bool]]:
    """What may set an attribute without naming it as one: the place, the object, and whether it is surely this one."""

    def find() -> Iterator[tuple[ast.AST, ast.expr | None, bool]]:
        for setter in _SETTERS:
            for call in code.calls_named(setter):
                is_function = "setattr" in setter and len(call.args) == 3
                key = call.args[is_function] if call.args else None
                owner = call.args[0] if is_function else getattr(call.func, "value", None)
                if isinstance(key, ast.Constant):
                    yield from [(call, owner, True)] if key.value == name else []
                elif "setattr" not in setter or _may_be_model(owner):
                    yield call, owner, False
        tables: list[tuple[ast.AST, ast.expr]] = [(each, each.value) for each in code.attributes("__dict__")]
        for table, owner in (*tables, *((call, call.args[0]) for call in code.calls_named("vars") if call.args)):
            use = code.parent(table)
            if isinstance(getattr(use, "ctx", None), ast.Store) or last_name(use) in ("update", "setdefault"):
                words = (getattr(one, "arg", getattr(one, "value", None)) for one in ast.walk(code.parent(use)))
                if (is_named := name in words) or _may_be_model(owner):
                    yield table, owner, is_named

    return code.kept((_setters, name), lambda: [each for each in find() if last_name(each[1]) != "self"])


def _may_be_set_on_wrapper(code: Code, name: str) -> bool:
    """By code that runs after a model is wrapped, or of which it is not known when it runs."""
    wrapped = [each.made.site for each in code.facts.wrappers if each.made]
    setters: list[ast.AST] = [each for each in code.stores(name) if not is_set_on_self(each)]
    setters += [place for place, _, _ in _setters(code, name)]
    is_patched = bool(code.stores("__getattr__") or code.stores("__class__"))
    return is_patched or any(
        not all(code.frame(each) is _frame(site) and start_of(each) < start_of(site.node) for site in wrapped)
        for each in setters
    )


def _frame(site: Site) -> ast.AST:
    return site.frame.function.node if site.frame.function else site.source.tree


def _may_be_model(node: ast.AST | None) -> bool:
    return (
        heuristics.type_by_name(last_name(node)) == types.MODULE
        or "wrap" in last_name(node)
        or "ddp" in last_name(node)
    )


def wrapper_name(wrapper: AbstractObject) -> str:
    return "DataParallel" if wrapper.type == types.DATA_PARALLEL else "FSDP" if wrapper.type == types.FSDP else "DDP"


def wrapped_here(wrapper: AbstractObject) -> Related | None:
    if wrapper.made is None:
        return None
    by_trainer = isinstance(wrapper.made.site.node, ast.FunctionDef)
    return here("`Trainer` calls this with the wrapped model" if by_trainer else "wrapped here", wrapper.made.site)
