"""A tensor on the CPU goes into a collective of NCCL."""

import ast
from collections.abc import Iterator, Sequence
from functools import partial

from rankwise.analysis.facts import Facts, LibraryCall, Site
from rankwise.analysis.queries import NONE, AbstractObject, Frame, Value, atoms, is_surely, last_name
from rankwise.fixes.arguments import argument, set_keyword
from rankwise.fixes.fix import Fix
from rankwise.fixes.imports import qualified
from rankwise.fixes.names import is_usable
from rankwise.libraries import pytorch, types
from rankwise.rules import idioms
from rankwise.rules.devices.backends import nccl_for
from rankwise.rules.finding import Finding, Related, Severity
from rankwise.rules.reporting import call_chain, finding, here, span_of
from rankwise.rules.safety.code import Code, code_of
from rankwise.rules.tracing import added_to, appended, headers_around, origins

_TENSORS = ("tensor", "input_tensor", "input", "input_data")
_STAY = frozenset(
    {"detach", "clone", "contiguous", "float", "double", "long", "int", "half", "sum", "mean", "view", "reshape"}
    | {"unsqueeze", "squeeze", "flatten", "argmax"}
)
_DEFAULTS = ("set_default_device", "set_default_tensor_type")


def check(facts: Facts) -> Iterator[Finding]:
    for collective in facts.collectives:
        call, site = collective.call, collective.site
        node = next(filter(None, map(call.node, _TENSORS)), None) if call and collective.kind == "plain" else None
        if call is None or node is None or collective.operation == "backward" or not site.ranks:
            continue
        if not is_surely(call.value("group") or NONE, None) or "use_gather_object" in call.named:
            continue
        code = code_of(site, facts)
        found = origins(code, node, site.frame, partial(_operands, code))
        made = [each.node for each in found]
        if not made or not all(_is_on_cpu(code, *each) for each in found):
            continue
        severity = _gravity(facts, code, call, made)
        if severity is None or any(map(code.mentions, _DEFAULTS)) or "device" in headers_around(code, site):
            continue
        source, nccl = code.syntax(made[0]).source, nccl_for(facts, site)
        where = "NCCL" if severity == "error" else "On GPUs the backend is NCCL, which"
        yield finding(
            "cpu-tensor-in-nccl",
            site,
            f"This tensor is on the CPU. {where} takes only tensors on the rank's GPU, so `{call.title}` fails. Put "
            "it on that device.",
            severity=severity,
            related=[
                Related("it is on the CPU from here", source, span_of(source, made[0])),
                here("NCCL is chosen here", nccl.start.site) if nccl else None,
                *call_chain(site),
            ],
            fixes=[_on_device(code, site, made[0], severity == "error") if len(made) == 1 else None],
        )


def _operands(code: Code, node: ast.expr) -> Sequence[ast.expr]:
    match node:
        case ast.Call(func=ast.Attribute(attr="cat" | "concat" | "stack"), args=[ast.Name() as parts, *_]):
            return appended(code, parts)
        case ast.Call(func=ast.Attribute(attr=name, value=tensor), args=args) if name in _STAY:
            return args[:1] if last_name(tensor) == "torch" else [tensor]
        case ast.BinOp(left=tensor, right=ast.Constant()) | ast.Subscript(value=tensor, slice=ast.Slice()):
            return [tensor]
    return []


def _is_on_cpu(code: Code, node: ast.AST, frame: Frame | None) -> bool:
    if not isinstance(node, ast.Call):
        return False
    name = last_name(node.func)
    if name in ("cpu", "to"):
        return name == "cpu" or [getattr(each, "value", None) for each in node.args] == ["cpu"]
    if code.qualified(node.func) != f"torch.{name}" or not all(each.arg for each in node.keywords):
        return False
    if (device := argument(node, "device")) is not None:
        return getattr(device, "value", None) == "cpu"
    if any(
        isinstance(parent, ast.With) and "device" in ast.unparse(parent.items[0])
        for _, parent in code.syntax(node).lineage(node)
    ):
        return False
    if name == "tensor" and node.args:
        return _is_no_tensor(code, node.args[0], frame)  # The copy of a tensor stays on its device.
    return name == "from_numpy" or (name in pytorch.FACTORIES and not name.endswith("_like"))


def _is_no_tensor(code: Code, data: ast.expr, frame: Frame | None) -> bool:
    def operands(node: ast.expr) -> Sequence[ast.expr]:
        return [node.left, node.right] if isinstance(node, ast.BinOp) else []

    def is_plain(node: ast.AST) -> bool:
        is_number = isinstance(node, ast.Call) and _gives_numbers(node)
        return is_number or isinstance(node, ast.Constant | ast.List | ast.Tuple | ast.ListComp)

    found = [each for each, _ in origins(code, data, frame, operands)]
    # A sum that starts at zero becomes a tensor when one is added to it.
    added = (each for start in found for each in added_to(code, start))
    return all(map(is_plain, found)) and all(any(map(is_plain, ast.walk(each))) for each in added)


def _gives_numbers(call: ast.Call) -> bool:
    is_method = isinstance(call.func, ast.Attribute)
    return last_name(call.func) in (("item", "tolist", "time") if is_method else ("len", "int", "float", "time"))


def _gravity(facts: Facts, code: Code, call: LibraryCall, made: list[ast.AST]) -> Severity | None:
    site = call.site
    if nccl := nccl_for(facts, site):
        return "error" if nccl.is_certain else "warning"
    accelerators = site.unit.accelerators
    if not accelerators or any(
        "cpu" in each.named or ("kwargs_handlers" in each.named and code.mentions("gloo")) for each in accelerators
    ):
        return None
    # accelerate runs on CPUs too. A program that takes tensors off their device, or names one, is written for GPUs.
    if any(last_name(getattr(each, "func", None)) == "cpu" for each in made) or code.attributes("cuda"):
        return "warning"
    return "hint" if code.attributes("device") else None


def _is_device(value: Value) -> bool:
    found = atoms(value)
    return bool(found) and all(isinstance(each, AbstractObject) and each.type == types.DEVICE for each in found)


def _on_device(code: Code, site: Site, made: ast.AST, has_gpus: bool) -> Fix | None:
    name = last_name(getattr(made, "func", None))
    if not isinstance(made, ast.Call) or name not in pytorch.FACTORIES or not name.islower():
        return None
    if code.syntax(made).source is not site.source:
        return None
    accelerator = idioms.accelerator(site, types.STATE)
    device = f"{accelerator}.device" if accelerator else idioms.name_for(site, _is_device)
    if device is not None and ("cpu" in device or not is_usable(site.source, device, made)):
        device = None
    if device is None and has_gpus:
        is_set = code.mentions("set_device")
        device = f"{qualified('torch.cuda.current_device')}()" if is_set else idioms.local_rank(site)
    if device is None or not is_usable(site.source, device, made):
        return None
    return set_keyword(site.source, made, "device", device, title="Make it on the rank's device", safe=False)
