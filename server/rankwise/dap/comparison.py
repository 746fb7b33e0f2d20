"""Lays one value's fingerprints from several ranks out as a table, and says in a sentence how they differ."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from rankwise.dap.wire import Message
from rankwise.runtime.diagnosis.labels import grouped, ranks_label

_TENSOR_COLUMNS = ["shape", "dtype", "device", "min", "max", "mean", "NaNs", "checksum"]
_MODEL_PARTS = {"parameters": "parameter", "gradients": "gradient", "buffers": "buffer"}
_ITEM_WIDTH = 8
"""Of an item's checksum in a fingerprint's `items`."""

Who = TypeVar("Who")


def compare(expression: str, fingerprints: Mapping[int, Message], notes: list[str]) -> Message:
    """`fingerprints` are by rank. One of the kind `error` has the text of what went wrong as its `value`."""
    return compare_among(expression, dict(sorted(fingerprints.items())), notes, ranks_label, list)


def compare_among(
    expression: str,
    fingerprints: Mapping[Who, Message],
    notes: list[str],
    label: Callable[[Iterable[Who]], str],
    ranks_of: Callable[[list[Who]], list[int]],
) -> Message:
    """As `compare`, for processes of any kind."""
    groups = grouped(fingerprints, lambda who: identity(fingerprints[who]))
    samples = [fingerprints[group[0]] for group in groups]
    read = [group for group, sample in zip(groups, samples, strict=True) if sample["kind"] != "error"]
    usual = max(read or groups, key=len)
    has_norm = sum(len(group) == len(usual) for group in read) == 1
    reference = fingerprints[usual[0]]
    others = [group for group in read if has_norm and group is not usual]
    odd = [who for group in others if _is_seen_to_differ(fingerprints[group[0]], reference) for who in group]
    kinds = {sample["kind"] for sample in samples} - {"error"}
    if kinds == {"tensor"}:
        columns, cells = _TENSOR_COLUMNS, [_tensor_cells([fingerprints[who] for who in group]) for group in groups]
    elif kinds == {"model"}:
        against = "" if has_norm else f" from {label(usual)}"
        columns, cells = list(_MODEL_PARTS), [_model_cells(sample, reference, against) for sample in samples]
    else:
        columns, cells = ["type", "value"], [_value_cells(sample) for sample in samples]
        if (path := first_difference(samples)) and any(path in sample["shown"] for sample in samples):
            columns.append(path)
            cells = [[*row, sample["shown"].get(path, "")] for row, sample in zip(cells, samples, strict=True)]
    labels = [label(group) for group in groups]
    if odd:
        verdict = f": {label(odd)} {'is the odd one' if len(odd) == 1 else 'are the odd ones'}"
    else:
        verdict = f" between {' and '.join(labels)}" if len(groups) == 2 else ", and no value is the usual one"
    summary = _obstacle(expression, labels, samples, len(fingerprints), label(fingerprints))
    return {
        "expression": expression,
        "same": len(groups) == 1 and bool(kinds) and not _opaque(samples),
        "summary": summary or _summary(expression, samples, reference, labels[0], verdict),
        "columns": columns,
        "rows": [
            {
                "label": name,
                "ranks": ranks_of(group),
                "odd": group[0] in odd,
                "cells": row + [""] * (len(columns) - len(row)),
            }
            for name, group, row in zip(labels, groups, cells, strict=True)
        ],
        "notes": notes + _caveats(expression, samples),
    }


def identity(fingerprint: Message) -> str:
    """Equal for equal values. Each rank has a device of its own, and sums may round differently there."""
    if fingerprint["kind"] == "tensor":
        return json.dumps([fingerprint[name] for name in ("shape", "dtype", "checksum")])
    known = {name: fingerprint[name] for name in ("parts", "opaque", *_MODEL_PARTS) if name in fingerprint}
    return json.dumps(known or fingerprint, sort_keys=True)


def is_whole(fingerprint: Message) -> bool:
    """Whether it covers all that the value holds."""
    return fingerprint["kind"] != "error" and not fingerprint.get("opaque") and not fingerprint.get("shards")


def first_difference(samples: Sequence[Message]) -> str | None:
    """The path, such as `['ids'][57]`, of the first part in which values differ. It is empty for the whole value."""
    if any(sample["kind"] != "value" for sample in samples):
        return None
    unread = {path for sample in samples for path in sample["opaque"]}
    below_unread = tuple(path + step for path in unread for step in ".[")
    parts = [sample["parts"] for sample in samples]
    differing = [
        (index, path)
        for each in parts
        for index, path in enumerate(each)
        if any(other.get(path) != each[path] for other in parts) and path not in unread
        # A part that some rank lacks may only be one that it did not get to read.
        if all(path in other for other in parts) or not path.startswith(below_unread)
    ]
    if not differing:
        return None
    path: str = min(differing)[1]
    lists = [sample["items"].get(path) for sample in samples]
    if None in lists or len(set(lists)) == 1:
        return path
    starts = range(0, max(map(len, lists)), _ITEM_WIDTH)
    start = next(start for start in starts if len({each[start : start + _ITEM_WIDTH] for each in lists}) > 1)
    return f"{path}[{start // _ITEM_WIDTH}]"


def _is_seen_to_differ(sample: Message, reference: Message) -> bool:
    """Of two fingerprints that are not identical, which may be only because a part of one could not be read."""
    if sample["kind"] != reference["kind"] or not _opaque([sample, reference]):
        return True
    if sample["kind"] == "model":
        return any(_differing(sample[part], reference[part]) for part in _MODEL_PARTS)
    return first_difference([sample, reference]) is not None


def _tensor_cells(group: list[Message]) -> list[str]:
    sample = group[0]
    if sample["kind"] == "error":
        return [sample["value"]]
    devices = list(dict.fromkeys(each["device"] for each in group))
    device = ", ".join(devices if len(devices) <= 3 else [devices[0], "...", devices[-1]])
    return [device if column == "device" else sample[column] for column in _TENSOR_COLUMNS]


def _value_cells(sample: Message) -> list[str]:
    if sample["kind"] == "tensor":
        return ["Tensor", f"{sample['shape']} {sample['dtype']} {sample['device']} checksum {sample['checksum']}"]
    return [str(sample.get("type", sample["kind"])), sample.get("value", "")]


def _differing(mine: Mapping[str, str], theirs: Mapping[str, str]) -> list[str]:
    """A checksum is empty where the tensor could not be read."""
    both = ((name, mine.get(name), theirs.get(name)) for name in {**theirs, **mine})
    return [name for name, one, other in both if one != other and "" not in (one, other)]


def _model_cells(sample: Message, reference: Message, against: str) -> list[str]:
    if sample["kind"] == "error":
        return [sample["value"]]
    cells = []
    for part in _MODEL_PARTS:
        names, total = _differing(sample[part], reference[part]), len({**sample[part], **reference[part]})
        unread = list(sample[part].values()).count("")
        same = f"{total}{f', {unread} not read' if unread else '' if sample is reference else ', all the same'}"
        cells.append(
            f"{len(names)} of {total} differ{against}, first {names[0]}" if names else same if total else "none"
        )
    return cells


def _opaque(samples: list[Message]) -> tuple[str, str] | None:
    """The first path that could not be read, and why."""
    return next((each for sample in samples for each in sample.get("opaque", {}).items()), None)


def _obstacle(expression: str, labels: list[str], samples: list[Message], count: int, everyone: str) -> str | None:
    for label, sample in zip(labels, samples, strict=True):
        if sample["kind"] == "error":
            return f"{expression} could not be evaluated on {label}: {sample['value']}"
    if count == 1:
        return f"Only {everyone} stands in this function, so there is nothing to compare {expression} with."
    if all(sample["kind"] == "model" and sample["shards"] and not sample["parameters"] for sample in samples):
        return f"{expression} is sharded, so it has no replicas to compare."
    return None


def _summary(expression: str, samples: list[Message], reference: Message, first: str, verdict: str) -> str:
    kinds = {sample["kind"] for sample in samples}
    for part, noun in _MODEL_PARTS.items() if kinds == {"model"} else ():
        names = [name for sample in samples for name in _differing(sample[part], reference[part])]
        if order := sorted(set(names), key=[*reference[part], *names].index):
            what = f"The parameters are in sync, but the {part} differ"
            what = "The replicas are out of sync" if part == "parameters" else what
            return f"{what}{verdict}. The first {noun} that differs is {order[0]}."
    path = first_difference(samples)
    if (opaque := _opaque(samples)) and path is None and len(kinds) == 1:
        if not opaque[0]:
            return f"{expression} cannot be compared: {opaque[1]}."
        return f"No difference was found, but {expression}{opaque[0]} cannot be compared: {opaque[1]}."
    if len(samples) == 1:
        return (
            f"The replicas are in sync on {first}." if kinds == {"model"} else f"{expression} is the same on {first}."
        )
    return f"{expression} differs{verdict}." + (f" The first difference is in {expression}{path}." if path else "")


def _caveats(expression: str, samples: list[Message]) -> list[str]:
    notes = []
    if shards := max(sample.get("shards", 0) for sample in samples):
        notes.append(f"{shards} sharded parameters were left out: each rank is meant to hold a different part.")
    if any(sample.get("sharded") for sample in samples):
        notes.append("This is sharded. What was compared is each rank's own part, so it is meant to differ.")
    models = [sample for sample in samples if sample["kind"] == "model"]
    if any(_differing(sample["buffers"], models[0]["buffers"]) for sample in models):
        notes.append("Buffers, such as BatchNorm's statistics, normally differ between one forward pass and the next.")
    unread = list(dict.fromkeys(path for sample in samples for path in sample.get("opaque", ()) if path))
    if len(unread) > 1 or (unread and len(samples) > 1):
        more = f", and {len(unread) - 3} more" if len(unread) > 3 else ""
        notes.append(f"Not compared: {', '.join(expression + path for path in unread[:3])}{more}.")
    return notes
