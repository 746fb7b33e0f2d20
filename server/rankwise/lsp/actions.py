"""Quick fixes, "ignore on this line", corrections of names and fix-all, as code actions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lsprotocol import types

from rankwise.checker.advice import title_of, why_no_fix
from rankwise.checker.glance import Glance
from rankwise.checker.names import Mistake
from rankwise.checker.suppression import Suppressions
from rankwise.checker.survey import FixKey, key_of
from rankwise.checker.verifying import FixError
from rankwise.lsp.places import Places
from rankwise.lsp.showing import diagnostic, mistake_diagnostic
from rankwise.rules.finding import Finding
from rankwise.source.source import Edit, Source

QUICK_FIX = types.CodeActionKind.QuickFix.value
FIX_ALL = "source.fixAll.rankwise"


@dataclass
class Offer:
    """Its edits are built before it is offered, so that the light bulb holds nothing that then fails."""

    title: str
    source: Source
    edits: Sequence[Edit]
    mends: list[Finding | Mistake] = field(default_factory=list)
    """Empty for fix-all."""
    preferred: bool = False


@dataclass
class Fixes:
    """What there is for the findings at one place."""

    offers: list[Offer] = field(default_factory=list)
    lacking: list[tuple[Finding, str]] = field(default_factory=list)
    """The findings that have no fix, each with the reason."""
    unjudged: list[FixKey] = field(default_factory=list)
    """The fixes whose results have not been checked yet."""


def asks_for(kind: str, only: Sequence[str] | None) -> bool:
    """Fix-all checks the file several times, which is too much for a light bulb that asks on every cursor move."""
    if only is None:
        return kind == QUICK_FIX
    return any(not wanted or f"{kind}.".startswith(f"{wanted}.") for wanted in only)


def quick_fixes(glance: Glance, findings: Sequence[Finding], objections: Mapping[FixKey, str | None]) -> Fixes:
    """A fix's result is checked here if that is quick. If not, `objections` has what the background has found."""
    fixes = Fixes()
    offers: dict[tuple[Edit, ...], Offer] = {}
    for finding in findings:
        entries = glance.light_entries(finding.source.path)
        withdrawn = []
        for fix in finding.fixes:
            key = key_of(finding, fix)
            try:
                edits = tuple(glance.checker.edits(fix))
                objection = glance.checker.objection(finding, fix, entries) if entries else objections.get(key)
            except FixError as error:
                objection = str(error)
            if objection:
                withdrawn.append(f'The quick fix "{fix.title}" is withdrawn: {objection}.')
                continue
            is_judged = bool(entries) or key in objections
            fixes.unjudged += [] if is_judged else [key]
            title = title_of(finding, fix, "unsafe: ") + (
                " (result not checked yet)" if fix.safe and not is_judged else ""
            )
            # Editors apply a preferred fix without asking.
            offer = Offer(title, fix.source, edits, [], preferred=fix.safe and is_judged and fix is finding.fixes[0])
            # One edit can mend two findings. If either makes it unsafe, it is.
            earlier = offers.setdefault(edits, offer)
            if not (fix.safe and is_judged):
                earlier.title, earlier.preferred = title, False
            earlier.mends.append(finding)
        if len(withdrawn) == len(finding.fixes):
            fixes.lacking.append((finding, " ".join(withdrawn) or why_no_fix(finding)))
    fixes.offers = list(offers.values())
    return fixes


def ignores(findings: Sequence[Finding]) -> list[Offer]:
    lines = {(finding.rule, finding.span.line): finding for finding in findings}
    return [
        Offer(
            f"Ignore {rule} on this line", finding.source, Suppressions(finding.source).edits_for([finding]), [finding]
        )
        for (rule, _), finding in lines.items()
    ]


def corrections(source: Source, mistakes: Sequence[Mistake]) -> list[Offer]:
    return [
        Offer(f"Change to {one.replacement}", source, [Edit(one.span, one.replacement)], [one], preferred=True)
        for one in mistakes
        if one.replacement
    ]


def fix_all(source: Source, edits: Sequence[Edit]) -> list[Offer]:
    return [Offer("Apply all safe Rankwise fixes", source, edits)] if edits else []


def code_actions(offers: Sequence[Offer], places: Places, versioned: bool) -> list[types.CodeAction]:
    """With `versioned`, the client can tell that an edit was made for a text that has changed since."""
    actions = []
    for offer in offers:
        changes = places.changes(offer.source, offer.edits)
        plain = {
            change.text_document.uri: [edit for edit in change.edits if isinstance(edit, types.TextEdit)]
            for change in changes
        }
        mended = [
            diagnostic(each, places) if isinstance(each, Finding) else mistake_diagnostic(each, offer.source, places)
            for each in offer.mends
        ]
        action = types.CodeAction(
            title=offer.title,
            kind=QUICK_FIX if mended else FIX_ALL,
            diagnostics=mended or None,
            is_preferred=offer.preferred,
            edit=types.WorkspaceEdit(document_changes=changes) if versioned else types.WorkspaceEdit(changes=plain),
        )
        if changes:
            actions.append(action)
    return actions
