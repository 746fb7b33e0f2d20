"""Fixes to a `DataLoader` and its sampler."""

import ast
from dataclasses import replace

from rankwise.fixes.arguments import argument, can_remove, can_set, has_unpacking, item_of, keyword_text, write_keyword
from rankwise.fixes.concrete import item_ranges
from rankwise.fixes.fix import Fix
from rankwise.fixes.imports import qualified
from rankwise.fixes.items import items_of, remove_items
from rankwise.fixes.literals import has_comment
from rankwise.fixes.names import is_usable, means_the_same
from rankwise.fixes.offer import offer
from rankwise.fixes.patch import Patch
from rankwise.fixes.scopes import fresh_name, scope_of, variable
from rankwise.fixes.syntax import Syntax, called_name, is_reference, syntax_of
from rankwise.source.source import Source

_LOADER_SHUFFLE, _SAMPLER_SHUFFLE = 2, 3


def _counted(loop: ast.For) -> ast.expr:
    counted = loop.iter
    while isinstance(counted, ast.Call) and called_name(counted) in ("tqdm", "track", "list") and counted.args:
        counted = counted.args[0]
    return counted


def _gives_integers(counted: ast.expr) -> bool:
    if called_name(counted) == "count":
        return not any(isinstance(getattr(each, "value", each), float | ast.Div) for each in ast.walk(counted))
    return called_name(counted) in ("range", "trange", "enumerate")


def _epoch_of(syntax: Syntax, loop: ast.stmt) -> ast.Name | None:
    """The variable that counts the loop's rounds."""
    if not isinstance(loop, ast.For):
        return None
    counted, target = _counted(loop), loop.target
    if called_name(counted) == "enumerate" and isinstance(target, ast.Tuple):
        target = target.elts[0]
    elif not isinstance(target, ast.Name) or (
        called_name(counted) not in ("range", "trange", "count") and not target.id.lower().endswith("epoch")
    ):
        return None
    return target if isinstance(target, ast.Name) and syntax.is_plain(loop.body[0]) else None


def _write_set_epoch(patch: Patch, loop: ast.For, epoch: ast.Name, sampler: str) -> None:
    name = epoch.id
    if name == "_":
        name = fresh_name(patch.syntax, "epoch")
        patch.substitute(epoch, name)
    patch.insert_before(loop.body[0], [f"{patch.spelled(sampler, loop)}.set_epoch({name})"])


def add_set_epoch(source: Source, loop: ast.stmt, sampler: str) -> Fix | None:
    """Opens the loop over epochs with `sampler.set_epoch(epoch)`. None if the loop has no counter."""
    syntax = syntax_of(source)
    epoch = _epoch_of(syntax, loop)
    if epoch is None or not isinstance(loop, ast.For):
        return None
    title = "Call set_epoch at the start of each epoch"
    counts = _gives_integers(_counted(loop))
    is_renamed_in_use = epoch.id == "_" and bool(variable(syntax, "_", epoch).uses)
    fix = offer(
        syntax, title, counts and not is_renamed_in_use, lambda patch: _write_set_epoch(patch, loop, epoch, sampler)
    )
    return fix if fix.safe else replace(fix, check=f"that `{epoch.id}` only counts the epochs")


def add_sampler(
    source: Source, loader: ast.Call, epoch_loop: ast.stmt | None = None, *, safe: bool = True
) -> Fix | None:
    """Gives the loader a `DistributedSampler` that shuffles as it did, and calls `set_epoch` in the loop."""
    syntax = syntax_of(source)
    statement = syntax.statement(loader)
    dataset, shuffle = argument(loader, "dataset", 0), argument(loader, "shuffle", _LOADER_SHUFFLE)
    taken = argument(loader, "sampler", 3) or argument(loader, "batch_sampler", 4)
    if dataset is None or taken or has_unpacking(loader) or not can_set(syntax, loader, "sampler", ""):
        return None
    if shuffle and (not can_remove(syntax, loader, item_of(syntax, shuffle)) or shuffle.lineno != shuffle.end_lineno):
        return None
    # A dataset that is made in the call needs a name first, since the sampler must see the same one.
    is_named = is_reference(dataset) and dataset.lineno == dataset.end_lineno
    is_whole = isinstance(statement, ast.Assign | ast.AnnAssign | ast.Return) and statement.value is loader
    can_precede = is_whole and syntax.is_plain(statement) and not isinstance(scope_of(syntax, statement), ast.ClassDef)
    if not is_named and (not can_precede or has_comment(syntax, dataset) or dataset.lineno != dataset.end_lineno):
        return None
    shuffling = syntax.code(shuffle) if shuffle else "False"
    epoch = holder = None
    if epoch_loop is not None and shuffling != "False":
        epoch = _epoch_of(syntax, epoch_loop)
        if epoch is None or not is_whole or not isinstance(statement, ast.Assign):
            return None
        holder = syntax.code(statement.targets[0])
        is_same = means_the_same(source, holder, loader, epoch) or holder.startswith("self.")
        if not is_same or syntax.within(loader, [epoch_loop]) or not is_usable(source, holder, epoch_loop):
            return None

    def write(patch: Patch) -> None:
        data = syntax.code(dataset)
        if not is_named:
            data = fresh_name(syntax, "dataset")
            patch.insert_before(statement, [f"{data} = {syntax.code(dataset)}"], above_comment=False)
            patch.substitute(dataset, data)
        made = patch.spelled(qualified("torch.utils.data.DistributedSampler"), loader)
        sampler = f"{made}({data}, {keyword_text(syntax, loader, 'shuffle', shuffling)})"
        if shuffle is None:
            write_keyword(patch, loader, "sampler", sampler)
        else:
            start, end = item_ranges(syntax, loader)[items_of(loader).index(item_of(syntax, shuffle))]
            patch.replace(start, end, keyword_text(syntax, loader, "sampler", sampler))
        if epoch is not None and isinstance(epoch_loop, ast.For):
            _write_set_epoch(patch, epoch_loop, epoch, f"{holder}.sampler")

    return offer(syntax, "Add a DistributedSampler", safe, write)


def remove_sampler(source: Source, loader: ast.AST, sampler: ast.AST) -> Fix | None:
    """Takes a `DistributedSampler` out of its loader, which then shuffles as the sampler did. Unsafe."""
    syntax = syntax_of(source)
    if not (isinstance(loader, ast.Call) and isinstance(sampler, ast.Call)) or has_unpacking(loader):
        return None
    given, shuffle = argument(loader, "sampler"), argument(sampler, "shuffle", _SAMPLER_SHUFFLE)
    if (
        given is None
        or argument(loader, "shuffle", _LOADER_SHUFFLE)
        or not can_remove(syntax, loader, item_of(syntax, given))
    ):
        return None
    statement = syntax.statement(sampler)
    is_named = isinstance(statement, ast.Assign) and statement.value is sampler and syntax.is_plain(statement)
    if given is not sampler:
        found = variable(syntax, given.id, given) if isinstance(given, ast.Name) else None
        if not (
            is_named
            and found
            and len(found.uses) == len(found.bindings) == 1
            and syntax.within(found.bindings[0], [statement])
        ):
            return None
    text = syntax.code(shuffle) if shuffle else "True"
    if "\n" in text or not means_the_same(source, text, sampler, loader):
        return None

    def write(patch: Patch) -> None:
        start, end = item_ranges(syntax, loader)[items_of(loader).index(item_of(syntax, given))]
        patch.replace(start, end, keyword_text(syntax, loader, "shuffle", text))
        if given is not sampler:
            patch.remove(statement)

    return offer(syntax, "Drop the sampler", False, write)


def move_shuffle(
    source: Source, loader: ast.Call, sampler: ast.Call | None, *, may_be_none: bool = False
) -> Fix | None:
    """Takes `shuffle` from the loader and gives it to the `DistributedSampler`, which shuffles unless told not to.

    If the sampler may be None, the loader keeps shuffling in that case.
    """
    syntax = syntax_of(source)
    shuffle, given = argument(loader, "shuffle", _LOADER_SHUFFLE), argument(loader, "sampler", 3)
    if shuffle is None or not can_remove(syntax, loader, item_of(syntax, shuffle)):
        return None
    text = syntax.code(shuffle)
    has_own = sampler is not None and argument(sampler, "shuffle", _SAMPLER_SHUFFLE) is not None
    receiver = sampler if sampler in syntax.parents and (text != "True" or has_own) else None
    if receiver is not None:
        carries_over = means_the_same(source, text, loader, receiver) and is_usable(source, text, receiver)
        if not carries_over or not can_set(syntax, receiver, "shuffle", text, _SAMPLER_SHUFFLE):
            return None
    elif text != "True":
        return None
    fallback = None
    if given and is_reference(given) and (may_be_none or (isinstance(given, ast.Name) and _may_be_none(syntax, given))):
        fallback = f"{ast.unparse(given)} is None" + ("" if text == "True" else f" and ({text})")
    elif may_be_none:
        return None

    def write(patch: Patch) -> None:
        if receiver is not None:
            write_keyword(patch, receiver, "shuffle", text, _SAMPLER_SHUFFLE)
        if fallback or shuffle in loader.args[:-1]:
            patch.substitute(shuffle, fallback or "False")
        else:
            remove_items(patch, loader, [item_of(syntax, shuffle)])

    return offer(syntax, "Let the sampler shuffle", True, write)


def _may_be_none(syntax: Syntax, name: ast.Name) -> bool:
    values = (getattr(syntax.parents[each], "value", None) for each in variable(syntax, name.id, name).bindings)
    return not all(isinstance(value, ast.Call) for value in values)
