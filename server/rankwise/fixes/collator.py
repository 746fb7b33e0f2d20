"""The two ways to a collator that does not hold the model."""

import ast
from dataclasses import replace

from rankwise.fixes.arguments import can_remove, has_unpacking, item_of, keyword_text, remove_argument
from rankwise.fixes.concrete import item_ranges
from rankwise.fixes.expressions import can_replace, replace_expression
from rankwise.fixes.fix import Fix
from rankwise.fixes.imports import qualified
from rankwise.fixes.items import items_of, remove_items
from rankwise.fixes.offer import offer
from rankwise.fixes.patch import Patch
from rankwise.fixes.syntax import syntax_of
from rankwise.source.source import Source

SEQ2SEQ_PARAMETERS = (
    "tokenizer",
    "model",
    "padding",
    "max_length",
    "pad_to_multiple_of",
    "label_pad_token_id",
    "return_tensors",
)
PADDING_PARAMETERS = ("tokenizer", "padding", "max_length", "pad_to_multiple_of", "return_tensors")


def drop_collator_model(source: Source, call: ast.Call, model: ast.expr, *, safe: bool = True) -> Fix | None:
    """Removes the model's argument, or passes None where later arguments depend on its position."""
    title = "Replace with a collator that does not hold the model"
    if model in call.args[:-1]:
        return replace_expression(source, model, "None", title=title, safe=safe)
    return remove_argument(source, call, model, title=title, safe=safe)


def use_padding_collator(source: Source, call: ast.Call) -> Fix | None:
    """Replaces a `DataCollatorForSeq2Seq` by `DataCollatorWithPadding`, with only the arguments that this takes."""
    syntax = syntax_of(source)
    if has_unpacking(call) or len(call.args) > len(SEQ2SEQ_PARAMETERS) or not can_replace(syntax, call.func, ""):
        return None
    names: dict[ast.AST, str | None] = dict(zip(call.args, SEQ2SEQ_PARAMETERS, strict=False))
    names.update({item_of(syntax, each.value): each.arg for each in call.keywords})
    unwanted = [item for item, name in names.items() if name not in PADDING_PARAMETERS]
    if "tokenizer" not in names.values() or not all(can_remove(syntax, call, item) for item in unwanted):
        return None

    def write(patch: Patch) -> None:
        patch.substitute(call.func, patch.spelled(qualified("transformers.DataCollatorWithPadding"), call))
        remove_items(patch, call, unwanted)
        for item, (start, _) in zip(items_of(call), item_ranges(syntax, call), strict=True):
            if item in call.args[1:] and item not in unwanted:
                patch.insert(start, keyword_text(syntax, call, str(names[item]), ""))
        patch.claim(syntax.start(call), syntax.end(call))

    title = "Replace with DataCollatorWithPadding"
    return replace(
        offer(syntax, title, False, write), check="that the labels are of equal length, since it does not pad them"
    )
