"""Quick fixes, "ignore on this line" and fix-all, as code actions."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from lsprotocol import types

from rankwise.checker.checker import Checker
from rankwise.checker.fixing import FixError
from rankwise.lsp.places import Places
from rankwise.lsp.showing import diagnostic
from rankwise.rules.finding import Finding
from rankwise.source.source import Edit, Source

QUICK_FIX = types.CodeActionKind.QuickFix.value
FIX_ALL = "source.fixAll.rankwise"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Offer:
    """Its edits are built before it is offered, so that the light bulb holds nothing that then fails."""

    title: str
    source: Source
    edits: Sequence[Edit]
    finding: Finding | None = None
    preferred: bool = False


def asks_for(kind: str, only: Sequence[str] | None) -> bool:
    """Fix-all checks the file several times, which is too much for a light bulb that asks on every cursor move."""
    if only is None:
        return kind == QUICK_FIX
    return any(not wanted or f"{kind}.".startswith(f"{wanted}.") for wanted in only)


def quick_fixes(checker: Checker, findings: Sequence[Finding]) -> list[Offer]:
    fixes, ignores = [], {}
    for finding in findings:
        for fix in finding.fixes:
            try:
                edits = checker.edits(fix)
            except FixError as error:
                _log.warning("Not offering '%s': %s", fix.title, error)
                continue
            # Editors apply a preferred fix without asking.
            fixes.append(Offer(fix.title, fix.source, edits, finding, preferred=fix.safe and fix is finding.fixes[0]))
        title = f"Ignore {finding.rule} on this line"
        ignores[title, finding.span.line] = Offer(title, finding.source, [checker.ignore_edit(finding)], finding)
    return [*fixes, *ignores.values()]


def fix_all(checker: Checker, source: Source) -> list[Offer]:
    edits = checker.fix_all(source.path)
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
        action = types.CodeAction(
            title=offer.title,
            kind=QUICK_FIX if offer.finding else FIX_ALL,
            diagnostics=[diagnostic(offer.finding, places)] if offer.finding else None,
            is_preferred=offer.preferred,
            edit=types.WorkspaceEdit(document_changes=changes) if versioned else types.WorkspaceEdit(changes=plain),
        )
        if changes:
            actions.append(action)
    return actions
