"""No rank says which GPU is its own."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts, LibraryCall
from rankwise.analysis.queries import MAIN, NONE, RANKS, Wrapper, atoms, can_both_run, constants, is_surely
from rankwise.fixes.imports import qualified
from rankwise.fixes.statements import insert_after
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role
from rankwise.rules import idioms
from rankwise.rules.devices.backends import nccl_for
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import call_chain, finding, here
from rankwise.rules.safety.code import code_of

_SETTERS = ("set_device", "set_device_index", "set_device_idx", "set_default_device", "CUDA_VISIBLE_DEVICES")
# These choose the rank's GPU themselves.
_CHOOSERS = (Role.ACCELERATOR, Role.TRAINER, Role.FITTER)


def check(facts: Facts) -> Iterator[Finding]:
    if any(facts.calls[role] for role in _CHOOSERS) or any(each.type == types.ENGINE for each in facts.wrappers):
        return
    for start in facts.calls[Role.START]:
        site, nccl = start.site, nccl_for(facts, start.site)
        if nccl is None or nccl.start is not start or "device_id" in start.named or start.arguments.spread:
            continue
        # Whoever calls a function may have set the device.
        is_whole = site.unit.is_script and not site.unit.picks_devices and not site.unit.is_started_by_name
        if not is_whole or site.ranks != RANKS or len(facts.calls[Role.START]) > len(_starts_of_torch(facts)):
            continue
        code = code_of(site, facts)
        scoped = (code.qualified(each.func) for name in ("device", "device_index") for each in code.calls_named(name))
        if any(map(code.mentions, _SETTERS)) or any(
            each.startswith(("torch.cuda.", "torch.accelerator.")) for each in scoped
        ):
            continue
        uses = [each for each in facts.library_calls if _takes_current_gpu(each) and can_both_run(each.site, site)]
        uses = [
            each for each in uses if each.site.unit is site.unit and (each.spec.collective or each.site.ranks & ~MAIN)
        ]
        use = min(uses, key=lambda each: each.title == "barrier", default=None)
        # Once it has carried a model, NCCL knows the rank's GPU, and a barrier only costs memory on GPU 0.
        is_known = use and any(each.made and each.made.site.order < use.site.order for each in facts.wrappers)
        is_mild = use is None or (use.title == "barrier" and is_known)
        user = f"`{use.title}` uses" if use else "whatever names no device uses"
        harm = "" if is_mild else ', and NCCL may hang or fail with "Duplicate GPU detected"'
        text = f"{qualified('torch.cuda.set_device')}({idioms.local_rank(site)})"
        fix = insert_after(site.source, site.node, text, title="Set the rank's device", safe=False)
        yield finding(
            "missing-set-device",
            site,
            f"Nothing sets each rank's GPU, so {user} GPU 0 on all of them. That takes its memory{harm}. "
            "Call `torch.cuda.set_device` with the local rank.",
            severity="hint" if is_mild else None,
            related=[here("this uses GPU 0", use.site) if use else None, *call_chain(site)],
            fixes=[fix if nccl.is_certain and all(each.site.order > site.order for each in uses) else None],
        )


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
    if call.spec.role is not Role.MOVE:
        return False
    devices = (each.inner if type(each) is Wrapper else each for each in atoms(call.value("device")))
    return any("cuda" in constants(each) for each in devices)
