"""No rank says which GPU is its own."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from rankwise.analysis.facts import Facts, LibraryCall, Site
from rankwise.analysis.queries import (
    LOCAL_MAIN,
    NONE,
    RANKS,
    Wrapper,
    atoms,
    can_both_run,
    constants,
    is_surely,
    last_name,
)
from rankwise.fixes.arguments import argument
from rankwise.fixes.fix import Fix
from rankwise.fixes.imports import qualified
from rankwise.fixes.statements import insert_after
from rankwise.libraries import pytorch, types
from rankwise.libraries.vocabulary import Role
from rankwise.rules import idioms
from rankwise.rules.devices.backends import nccl_for
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import call_chain, finding, here
from rankwise.rules.safety.code import Code, code_of

_SETTERS = ("set_device", "set_device_index", "set_device_idx", "set_default_device")
# These choose the rank's GPU themselves.
_CHOOSERS = (Role.ACCELERATOR, Role.TRAINER, Role.FITTER)


class _Use(NamedTuple):
    """Of the current GPU."""

    site: Site
    title: str
    is_collective: bool


def check(facts: Facts) -> Iterator[Finding]:
    if any(facts.calls[role] for role in _CHOOSERS) or any(each.type == types.ENGINE for each in facts.wrappers):
        return
    for start in facts.calls[Role.START]:
        site, nccl = start.site, nccl_for(facts, start.site)
        if (
            "device_id" in start.named
            or start.arguments.spread
            or (nccl.start is not start if nccl else not _is_mixed(start))
        ):
            continue
        # Whoever calls a function may have set the device.
        is_whole = site.unit.is_script and not site.unit.picks_devices and not site.unit.is_started_by_name
        if not is_whole or site.ranks != RANKS or len(facts.calls[Role.START]) > len(_starts_of_torch(facts)):
            continue
        code = code_of(site, facts)
        uses = [
            each
            for each in _uses(code)
            if each.site.unit is site.unit and can_both_run(each.site, site) and (nccl or not each.is_collective)
        ]
        if _may_be_set(code) or not (nccl or uses):
            continue
        use = min(uses, key=lambda each: each.title == "barrier", default=None)
        # Once it has carried a model, NCCL knows the rank's GPU, and a barrier only costs memory on GPU 0.
        is_known = use and any(each.made and each.made.site.order < use.site.order for each in facts.wrappers)
        is_mild = use is None or (use.title == "barrier" and is_known)
        user = f"`{use.title}` uses" if use else "whatever names no device uses"
        harm = "" if is_mild else ', and NCCL may hang or fail with "Duplicate GPU detected"'
        is_in_time = all(each.site.order > site.order for each in uses)
        yield finding(
            "missing-set-device",
            site,
            f"Nothing sets each rank's GPU, so {user} GPU 0 on all of them. That takes its memory{harm}. "
            "Call `torch.cuda.set_device` with the local rank.",
            severity="hint" if is_mild else None,
            related=[here("this uses GPU 0", use.site) if use else None, *call_chain(site)],
            fixes=[_set_device(code, start) if nccl and nccl.is_certain and is_in_time else None],
        )


def _is_mixed(start: LibraryCall) -> bool:
    """Whether it has NCCL for GPUs and another backend for the CPU, as it does if none is named."""
    backends = constants(start.value("backend") or NONE)
    return start.title == "init_process_group" and any(each is None or ":nccl" in str(each) for each in backends)


def _may_be_set(code: Code) -> bool:
    scoped = (code.qualified(each.func) for name in ("device", "device_index") for each in code.calls_named(name))
    limits = (code.syntax(each).statement(each) for each in code.strings("CUDA_VISIBLE_DEVICES"))
    return (
        any(map(code.mentions, _SETTERS))
        or any(each.startswith(("torch.cuda.", "torch.accelerator.")) for each in scoped)
        or not all(map(_lists_several_gpus, limits))
    )


def _lists_several_gpus(statement: ast.AST) -> bool:
    value = statement.value if isinstance(statement, ast.Assign) else None
    return isinstance(value, ast.Constant) and "," in str(value.value)


def _set_device(code: Code, start: LibraryCall) -> Fix | None:
    site = start.site
    index = idioms.local_rank(site)
    if "LOCAL_RANK" in index and "rank" in start.named and not code.mentions("LOCAL_RANK"):
        return None  # Only torchrun sets that variable, and this program may be started in another way.
    text = f"{qualified('torch.cuda.set_device')}({index})"
    return insert_after(site.source, site.node, text, title="Set the rank's device", safe=False)


def _uses(code: Code) -> Iterator[_Use]:
    for call in filter(_takes_current_gpu, code.facts.library_calls):
        if call.spec.collective or call.site.ranks & ~LOCAL_MAIN:
            yield _Use(call.site, call.title, bool(call.spec.collective))
    for site in (each.site for each in code.facts.cuda_uses if each.site.ranks & ~LOCAL_MAIN):
        made = site.node
        if (
            isinstance(made, ast.Call)
            and last_name(made.func) in pytorch.FACTORIES
            and getattr(argument(made, "device"), "value", None) == "cuda"
        ):
            yield _Use(site, last_name(made.func), is_collective=False)


def _starts_of_torch(facts: Facts) -> list[LibraryCall]:
    """A device mesh and DeepSpeed's start set the device."""
    return [each for each in facts.calls[Role.START] if each.title == "init_process_group"]


def _takes_current_gpu(call: LibraryCall) -> bool:
    if call.name.startswith("torch.distributed.") and call.spec.collective:
        if {"group", "device", "device_ids"} & set(call.named):
            return False
        return call.title == "barrier" or "object" in call.title
    if call.title == "cuda":
        return is_surely(call.value("device") or NONE, None)
    devices = (each.inner if type(each) is Wrapper else each for each in atoms(call.value("device")))
    return call.spec.role is Role.MOVE and any("cuda" in constants(each) for each in devices)
