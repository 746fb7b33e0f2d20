"""The guard around a write: what goes under it, whether a barrier follows, and whether that is safe."""

import ast
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import cast

from rankwise.analysis.facts import Facts, FileAccess, HiddenAttribute, Site
from rankwise.analysis.queries import MAIN, RANKS, Const, Text, Value, atoms, constants, overlap, taint_of
from rankwise.fixes.fix import Fix
from rankwise.fixes.guard import can_follow, guard, run_around
from rankwise.fixes.runs import never
from rankwise.fixes.syntax import walk
from rankwise.libraries import purity
from rankwise.libraries.vocabulary import Trait
from rankwise.rules import idioms
from rankwise.rules.guarding import repeated_writes
from rankwise.rules.safety.claims import Doubt
from rankwise.rules.safety.code import code_of
from rankwise.rules.safety.folders import may_take
from rankwise.rules.safety.guards import all_arrive, can_wait, only_rank_0_needs
from rankwise.rules.safety.readers import looks_at_disk, unread_after
from rankwise.rules.safety.timing import long_wait, may_follow
from rankwise.rules.safety.values import is_pure
from rankwise.rules.safety.variables import end_of, start_of
from rankwise.rules.safety.verdicts import judged
from rankwise.rules.unwrapping import unwrap_doubt, unwrapper
from rankwise.source.source import Source

_KNOWN_READER = Doubt("that no other rank uses the file before it is there")
_NEARBY_USES = 32
_FETCHES = ("shutil.copy", "urllib.")


def guard_write(facts: Facts, access: FileAccess) -> Fix | None:
    if _Writes not in facts.memo:
        facts.memo[_Writes] = _Writes(facts)
    return cast(_Writes, facts.memo[_Writes]).fix(access)


def own_share(access: FileAccess) -> str | None:
    """What a write holds that no other rank has, as a message calls it. A checkpoint is not about its loss."""
    taints = [taint_of(each) for each in access.contents]
    if any(each.weights for each in taints):
        return None
    for taint in taints:
        if taint.uneven or (taint.local and "batch" in taint.local.what):
            return "its own share of the data"
    return "its own data" if any(each.ranked for each in taints) else None


def must_run_everywhere(facts: Facts, source: Source) -> Callable[[ast.stmt], bool]:
    """Whether a statement holds a collective, or a save that is known to be one."""

    def places() -> Iterator[tuple[Source, ast.AST]]:
        for each in facts.collectives:
            if each.is_certain or each.kind == "save":
                yield each.site.source, each.site.node
                yield from ((where, node) for where, node, _ in each.site.callers())

    key = must_run_everywhere, source
    if key not in facts.memo:
        facts.memo[key] = sorted({start_of(node) for where, node in places() if where is source})
    starts = cast(list[tuple[int, int]], facts.memo[key])
    return lambda statement: bisect_left(starts, start_of(statement)) < bisect_left(starts, end_of(statement))


class _Writes:
    """Neighbours share one fix, which is worked out once."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._repeated = repeated_writes(facts)
        self._at: dict[ast.AST, list[FileAccess]] = {}
        self._in: dict[ast.AST, list[FileAccess]] = {}
        for each in facts.files:
            if each.action != "read":
                self._at.setdefault(each.site.node, []).append(each)
                self._in.setdefault(each.site.statement, []).append(each)
        self._hidden: dict[ast.AST, list[HiddenAttribute]] = {}
        for hidden in facts.hidden_attributes:
            self._hidden.setdefault(hidden.site.statement, []).append(hidden)
        self._fixes: dict[ast.AST, Fix | None] = {}
        self._kinds: dict[ast.AST, bool | None] = {}

    def fix(self, access: FileAccess) -> Fix | None:
        statement = access.site.statement
        if self._is_proven(statement) is None or not self._can_guard(access):
            return None
        if statement not in self._fixes:
            self._fixes[statement] = self._shared_fix(access)
        return self._fixes[statement]

    def _can_guard(self, access: FileAccess) -> bool:
        # A guard by node may be meant for disks that the nodes do not share.
        return access in self._repeated and access.site.sure_ranks == RANKS and own_share(access) is None

    def _is_proven(self, statement: ast.AST) -> bool | None:
        """Whether a guard around this statement alone would be safe. None if there is no such guard."""
        if statement not in self._kinds:
            self._kinds[statement] = None
            writes = self._in.get(statement, [])
            first = next(filter(self._can_guard, writes), None)
            # The same code may also run for a file of the rank's own, or on another rank alone.
            others = (each for each in (self._at[first.site.node] if first else ()) if each not in self._repeated)
            if first and not any(_lacks_main(each) or _has_own_path(each) for each in others):
                run = self._run(first.site, never)
                claim = run and only_rank_0_needs(tuple(run), frozenset())
                self._kinds[statement] = code_of(first.site, self._facts).holds(claim) if claim else None
        return self._kinds[statement]

    def _run(self, site: Site, joinable: Callable[[ast.stmt], bool]) -> list[ast.stmt] | None:
        condition, everywhere = idioms.main_test(self._facts, site), must_run_everywhere(self._facts, site.source)
        return run_around(site.source, site.node, condition, joinable, everywhere)

    def _neighbours(self, site: Site) -> set[ast.AST]:
        """The statement, with the unbroken run of writing statements around it that are as safe to guard."""
        if not isinstance(site.statement, ast.stmt):
            return {site.statement}
        block, first = code_of(site, self._facts).index(site.source).place(site.statement)
        last, kind = first, self._is_proven(site.statement)
        while first > 0 and self._is_proven(block[first - 1]) is kind:
            first -= 1
        while last + 1 < len(block) and self._is_proven(block[last + 1]) is kind:
            last += 1
        return set(block[first : last + 1])

    def _shared_fix(self, access: FileAccess) -> Fix | None:
        facts, site = self._facts, access.site
        code, neighbours = code_of(site, facts), self._neighbours(site)
        run = self._run(site, neighbours.__contains__)
        if run is None:
            return None
        inside = [each for each in walk(run) if isinstance(each, ast.stmt)]
        writes = [write for each in inside for write in self._in.get(each, ())]
        hidden = [one for each in inside for one in self._hidden.get(each, ())]
        reader = self._reader(run[-1], writes)
        can_wait_here = reader and can_follow(site.source, run[0]) and all(all_arrive(each.site) for each in writes)
        barrier = idioms.barrier(facts, site) if can_wait_here else None
        if reader is _KNOWN_READER and barrier is None:
            return None
        if barrier and reader is not _KNOWN_READER and not code.holds(can_wait(run[0])):
            barrier = None
        fix = guard(
            site.source,
            site.node,
            idioms.main_test(facts, site),
            joinable=neighbours.__contains__,
            must_run_everywhere=must_run_everywhere(facts, site.source),
            barrier=barrier,
            unwrap=[each.expression for each in hidden],
            unwrapper=unwrapper(facts, hidden[0].site, hidden[0].model) if hidden else None,
        )
        fix = judged(
            facts,
            site,
            fix,
            only_rank_0_needs(tuple(run), frozenset()),
            can_wait(run[0]) if barrier else reader,
            *(_doubt_about(each, is_read=bool(reader)) for each in writes),
            self._unfinished(run, writes),
            long_wait(code, site) if barrier else None,
            *(unwrap_doubt(facts, each) for each in hidden),
        )
        self._fixes.update(dict.fromkeys(neighbours.intersection(inside), fix))
        return fix

    def _reader(self, last: ast.stmt, writes: list[FileAccess]) -> Doubt | None:
        """Why other ranks may need what is written, before they next wait for rank 0."""
        code = code_of(writes[0].site, self._facts)
        on_disk = [each for each in writes if each.action != "upload"]
        is_folder = any(each.action != "write" or _fills(each) for each in on_disk)
        doubt = code.doubt(unread_after(last, is_folder)) if on_disk else None
        nodes = {each.site.statement for each in writes}
        is_used = any(self._is_used(each, nodes) for each in writes)
        if len(on_disk) < len(writes) and doubt is None and self._needs_the_hub(writes[-1].site):
            doubt = Doubt("that no other rank needs the upload before it is done")
        if doubt is None and any(each.action == "upload" and self._loses_its_files(each) for each in writes):
            doubt = Doubt("that no other rank removes the files before they are uploaded")
        return _KNOWN_READER if is_used else doubt

    def _needs_the_hub(self, site: Site) -> bool:
        """Whether other ranks may download after a site, or upload something of their own."""
        code = code_of(site, self._facts)
        asked = (call for name in sorted(purity.ASK_THE_HUB) for call in code.calls_named(name))
        return any(each.site.order > site.order for each in self._own if each.action == "upload") or any(
            may_follow(code, each, site) for each in asked
        )

    def _loses_its_files(self, upload: FileAccess) -> bool:
        """Whether other ranks, which no longer spend time on an upload, may go on to delete or move what it reads."""
        code = code_of(upload.site, self._facts)
        removals = (call for name in purity.REMOVE_FILES for call in code.calls_named(name))
        return _takes_files(upload) and any(
            not is_pure(code, each) and may_follow(code, each, upload.site) for each in removals
        )

    @cached_property
    def _own(self) -> list[FileAccess]:
        """What ranks other than 0 write that rank 0 does not: files of their own, and their lines in a common one."""
        writes = (each for each in self._facts.files if each.action != "read" and not each.main_only)
        return [
            each
            for each in writes
            if each.site.ranks & ~MAIN and (_has_own_path(each) or _lacks_main(each) or _adds_to_file(each))
        ]

    def _unfinished(self, run: list[ast.stmt], writes: list[FileAccess]) -> Doubt | None:
        """While every rank takes or looks for the others' files, the last finds them all. Rank 0 may come too early."""
        site = writes[0].site
        code = code_of(site, self._facts)
        takings = [each.call for each in writes if _takes_files(each)]
        is_looking = any(isinstance(each, ast.Call) and looks_at_disk(code, each) for each in walk(run))
        if not takings and not is_looking:
            return None
        met = max((each for each in self._barriers if each < site.order), default=-1)
        now = max(each.site.order for each in writes)
        recent = [each for each in self._own if met < each.site.order < now and each not in writes]
        is_saving = any(each.kind == "save" and met < each.site.order < now for each in self._facts.collectives)
        is_taken = any(is_looking or any(may_take(call, each) for call in takings) for each in recent)
        if is_taken or (is_saving and any(call.title in purity.TAKE_A_FOLDER for call in takings)):
            return Doubt("that the other ranks have finished writing")
        return None

    @cached_property
    def _uses(self) -> list[tuple[Site, Value]]:
        """Where ranks other than 0 come to a path, in order."""
        facts = self._facts
        accesses = [(each.site, path) for each in facts.files if not each.main_only for path in each.paths]
        uses = [(site, path) for site, path in (*accesses, *facts.mentions) if site.ranks & ~MAIN]
        return sorted(uses, key=lambda use: use[0].order)

    @cached_property
    def _barriers(self) -> list[int]:
        return sorted(each.site.order for each in self._facts.collectives if each.operation.endswith("barrier"))

    def _is_used(self, write: FileAccess, own: set[ast.AST]) -> bool:
        """Whether the analysis saw another rank use the path soon after. Later uses are left to `unread_after`."""
        index = bisect_right(self._uses, write.site.order, key=lambda use: use[0].order)
        following = bisect_right(self._barriers, write.site.order)
        for site, path in self._uses[index : index + _NEARBY_USES]:
            if following < len(self._barriers) and site.order > self._barriers[following]:
                break
            is_apart = write.action == "upload" and any(each.action != "upload" for each in self._at.get(site.node, ()))
            if site.statement not in own and not is_apart and any(overlap(written, path) for written in write.paths):
                return True
        return False


def _fills(write: FileAccess) -> bool:
    """Whether it may make or remove a folder on the way."""
    return write.call.title in ("save_pretrained", "save_to_disk", "copytree", "move", "rename", "replace")


def _takes_files(write: FileAccess) -> bool:
    """Whether it copies, moves or uploads what is on the disk."""
    return "src" in write.call.named or write.call.title.startswith(("upload_", "create_commit"))


def _adds_to_file(write: FileAccess) -> bool:
    is_append = any(str(mode).startswith("a") for mode in constants(write.call.value("mode")))
    return is_append or write.site.within(Trait.LOCKED) is not None


def _lacks_main(access: FileAccess) -> bool:
    return not access.site.lanes & MAIN


def _has_own_path(access: FileAccess) -> bool:
    return any(taint_of(path).may_differ for path in access.paths)


def _doubt_about(write: FileAccess, is_read: bool) -> Doubt | None:
    if is_read and write.call.name.startswith(_FETCHES):
        return Doubt("that all nodes share the folder that is copied to")
    for atom in (atom for path in write.paths for atom in atoms(path)):
        ending = (
            atom.value if isinstance(atom, Const) else atom.pieces[-1] if isinstance(atom, Text) and atom.pieces else ""
        )
        if isinstance(ending, str) and ending.endswith(purity.IMPORTABLE_SUFFIXES) and write.action != "upload":
            return Doubt("that no other rank imports the file before it is there")
    return None
