"""Each rank names the run's folder for itself."""

import ast
import re
from collections.abc import Iterator

from rankwise.analysis.facts import Facts, LibraryCall, Site
from rankwise.analysis.queries import (
    MAIN,
    RANKS,
    Origin,
    Text,
    Value,
    atoms,
    last_name,
    objects,
    pieces,
    setting_of,
    taint_of,
)
from rankwise.fixes.fix import Fix
from rankwise.fixes.imports import qualified
from rankwise.fixes.scopes import fresh_name
from rankwise.fixes.statements import insert_after
from rankwise.fixes.syntax import is_reference, syntax_of
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role
from rankwise.rules import idioms
from rankwise.rules.devices.backends import nccl_for
from rankwise.rules.finding import Finding, Severity
from rankwise.rules.reporting import call_chain, finding, here, weight_by_settings
from rankwise.rules.safety.code import code_of

_UNIQUE = ("uuid.", "secrets.")
_FOLDERS = ("output_dir", "checkpoint_id", "save_dir", "save_directory")
_HARM = {"create": "stray folders are left", "read": "the other ranks do not find what rank 0 has written"}
_SPELLING = frozenset(
    {"str", "int", "round", "format", "replace", "join", "joinpath", "Path", "abspath", "expanduser", "resolve"}
    | {"strftime", "isoformat", "timestamp", "localtime", "gmtime", "fromtimestamp", "astimezone", "split"}
)
_FIELDS, _SECONDS = re.compile(r"%[YymdHMS]"), re.compile(r"%[SfTXcs]")


def check(facts: Facts) -> Iterator[Finding]:
    drawn = {
        each.site.node: each
        for role in (Role.CLOCK, Role.PER_PROCESS, Role.RANDOM)
        for each in facts.calls[role]
        if each.site.sure_ranks == RANKS and (role is not Role.PER_PROCESS or each.name.startswith(_UNIQUE))
    }
    for site, path, is_folder, effect in _uses(facts) if drawn else ():
        severity = weight_by_settings(facts, site)
        if severity is None or not site.ranks & ~MAIN:
            continue
        for part in _parts_of_folder(path, is_folder):
            origin = taint_of(part).local
            call = drawn.get(origin.node) if origin else None
            # What is drawn anew for each file is no name of a run.
            if call is None or (call.site.loops and effect != "checkpoint") or (certainty := _certainty(call)) is None:
                continue
            if effect == "read" and not _is_written_by_main_alone(facts, origin):
                continue
            # Files that do not name their rank would overwrite each other in a shared folder.
            needs_own = effect == "write" and not taint_of(path).ranked
            is_scratch = call.name.startswith(_UNIQUE) and (needs_own or _is_made_by_each(facts, origin))
            what = "its own clock" if call.spec.role is Role.CLOCK else "its own random value"
            harm = _HARM.get(effect, "the run's files end up in several folders")
            yield finding(
                "rank-local-path",
                call.site,
                f"Each rank names the folder from {what}. Where the names differ, {harm}. Broadcast rank 0's name.",
                severity=severity if effect != "create" and certainty == "warning" and not is_scratch else "hint",
                related=[here("every rank uses it here", site), *call_chain(call.site)],
                fixes=[None if is_scratch else _broadcast(facts, call.site)],
            )


def _is_made_by_each(facts: Facts, name: Origin | None) -> bool:
    """Whether all ranks create it in a way that would fail if they shared it, so that each may mean to have its own."""
    creations = (each for each in facts.files if each.action == "create" and each.site.sure_ranks == RANKS)
    return any(not each.is_tolerant and taint_of(each.paths[-1]).local == name for each in creations)


def _is_written_by_main_alone(facts: Facts, name: Origin | None) -> bool:
    writes = [each for each in facts.files if each.action == "write" and each.paths]
    own = [each for each in writes if taint_of(each.paths[-1]).local == name]
    return bool(own) and all(each.main_only or not each.site.ranks & ~MAIN for each in own)


def _uses(facts: Facts) -> Iterator[tuple[Site, Value, bool, str]]:
    """Each path that a rank uses: whether it names a folder, and what the rank does there."""
    for access in facts.files:
        if access.action in ("write", "create", "read") and not access.main_only:
            is_folder = access.action == "create" or access.call.spec.writes in _FOLDERS
            yield from ((access.site, path, is_folder, access.action) for path in access.paths[-1:])
    for save in facts.collectives:
        if save.kind == "save" and save.call and not save.call.spec.writes and "save" in save.call.title:
            given = next(filter(None, map(save.call.value, _FOLDERS)), None)
            given = given or _project_folder(save.call)
            is_first = save.call.name.startswith(types.ENGINE)
            yield from [(save.site, given or save.call.first, True, "checkpoint")] if given or is_first else ()
    for trainer in facts.calls[Role.TRAINER]:
        folders = (setting_of(each, "output_dir") for each in objects(trainer.value("args")))
        yield from ((trainer.site, each, True, "checkpoint") for each in folders if each)


def _project_folder(save: LibraryCall) -> Value | None:
    """Where `save_state` goes if it is given no folder."""
    accelerators = objects(save.value("self"), types.ACCELERATOR) if save.title == "save_state" else []
    configurations = [one for each in accelerators for one in objects(setting_of(each, "project_config"))]
    return next(filter(None, (setting_of(each, "project_dir") for each in (*configurations, *accelerators))), None)


def _parts_of_folder(path: Value, is_folder: bool) -> Iterator[Value]:
    """The unknown parts of the folders in a path. A folder that has the rank in its name is that rank's own."""
    for atom in atoms(path):
        components: list[list[Value]] = [[]]
        for piece in _flattened(atom):
            if not isinstance(piece, str):
                components[-1].append(piece)
            elif "/" in piece:
                components.append([])
        for component in components if is_folder else components[:-1]:
            yield from component if not any(taint_of(each).ranked or taint_of(each).doubt for each in component) else ()


def _flattened(value: Value) -> Iterator[str | Value]:
    for piece in pieces(value):
        texts = (
            [each for each in atoms(piece) if type(each) is Text and each.pieces] if not isinstance(piece, str) else []
        )
        yield from _flattened(texts[0]) if texts and texts[0] is not value else [piece]


def _certainty(call: LibraryCall) -> Severity | None:
    """The ranks start within a second or two of each other, so their days agree, and their minutes mostly do."""
    texts = (each.value for each in ast.walk(call.site.statement) if isinstance(each, ast.Constant))
    formats = "".join(each for each in texts if isinstance(each, str) and _FIELDS.search(each))
    if call.spec.role is not Role.CLOCK or _SECONDS.search(formats):
        return "warning"
    if formats:
        return "hint" if "%M" in formats else None
    is_whole = call.name.startswith("time.time") or any(
        getattr(each, "attr", "") in ("isoformat", "timestamp") for each in ast.walk(call.site.statement)
    )
    return "warning" if is_whole else "hint"


def _has_own_device(facts: Facts, site: Site) -> bool:
    """NCCL sends objects through the current GPU, and fails if that is the same for two ranks."""
    nccl = nccl_for(facts, site)
    setters = (each.site for each in facts.library_calls if each.title.startswith("set_device"))
    return nccl is None or "device_id" in nccl.start.named or any(each.order < site.order for each in setters)


def _broadcast(facts: Facts, site: Site) -> Fix | None:
    statement = site.statement
    if not (isinstance(statement, ast.Assign) and len(statement.targets) == 1 and is_reference(statement.targets[0])):
        return None
    # What is made from the name, such as a logger or a trainer's settings, is each rank's own.
    around = (parent for _, parent in syntax_of(site.source).lineage(site.node) if isinstance(parent, ast.Call))
    if not all(last_name(each.func) in _SPELLING for each in around):
        return None
    # The same helper may also stamp what only rank 0 logs.
    if any(each.site.sure_ranks != RANKS for each in code_of(site, facts).library_calls[site.node]):
        return None
    name, title = site.source.segment(statement.targets[0]), "Broadcast rank 0's name"
    if idioms.accelerator(site, types.STATE):
        text = f"{name} = {qualified('accelerate.utils.broadcast_object_list')}([{name}])[0]"
    elif idioms.has_group(site) and _has_own_device(facts, site):
        box = fresh_name(syntax_of(site.source), "shared")
        text = f"{box} = [{name}]\n{qualified('torch.distributed.broadcast_object_list')}({box})\n{name} = {box}[0]"
    else:
        return None
    return insert_after(site.source, statement, text, title=title, safe=False)
