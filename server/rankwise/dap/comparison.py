"""Lays one value's fingerprints from several ranks out as a table."""

import json
from collections.abc import Mapping

from rankwise.dap.wire import Message
from rankwise.runtime.diagnosis.labels import grouped, ranks_label

_TENSOR_COLUMNS = ["shape", "dtype", "device", "min", "max", "mean", "NaNs", "checksum"]
_MODEL_PARTS = {"parameters": "parameter", "gradients": "gradient", "buffers": "buffer"}

Fingerprints = Mapping[int, Message]
"""By rank. One of the kind `error` has the text of what went wrong as its `value`."""


def compare(expression: str, fingerprints: Fingerprints, notes: list[str]) -> Message:
    groups = grouped(sorted(fingerprints), lambda rank: _identity(fingerprints[rank]))
    usual = max(groups, key=len)
    # Where no group is the largest none is odd, but of two equal halves rank 0's is the reference.
    has_norm = sum(len(group) == len(usual) for group in groups) == 1 or len(groups) == 2
    odd = [rank for group in groups if has_norm and group is not usual for rank in group]
    samples = [fingerprints[group[0]] for group in groups]
    reference = fingerprints[usual[0]]
    kinds = {sample["kind"] for sample in samples} - {"error"}
    if kinds == {"tensor"}:
        columns, cells = _TENSOR_COLUMNS, [_tensor_cells(group, fingerprints) for group in groups]
    elif kinds == {"model"}:
        columns, cells = list(_MODEL_PARTS), [_model_cells(sample, reference) for sample in samples]
    else:
        columns, cells = ["type", "value"], [_value_cells(sample) for sample in samples]
    return {
        "expression": expression,
        "same": len(groups) == 1 and bool(kinds),
        "summary": _summary(expression, groups, samples, reference, odd),
        "columns": columns,
        "rows": [
            {
                "label": ranks_label(group),
                "ranks": group,
                "odd": group[0] in odd,
                "cells": row + [""] * (len(columns) - len(row)),
            }
            for group, row in zip(groups, cells, strict=True)
        ],
        "notes": notes + _caveats(samples),
    }


def _identity(fingerprint: Message) -> str:
    """Each rank has a device of its own, and sums may round differently there."""
    names = ("shape", "dtype", "checksum") if fingerprint["kind"] == "tensor" else ("parts", "type", *_MODEL_PARTS)
    known = {name: fingerprint[name] for name in names if name in fingerprint}
    return json.dumps(known or fingerprint, sort_keys=True)


def _tensor_cells(group: list[int], fingerprints: Fingerprints) -> list[str]:
    sample = fingerprints[group[0]]
    if sample["kind"] == "error":
        return [sample["value"]]
    devices = list(dict.fromkeys(fingerprints[rank]["device"] for rank in group))
    device = ", ".join(devices if len(devices) <= 3 else [devices[0], "...", devices[-1]])
    return [device if column == "device" else sample[column] for column in _TENSOR_COLUMNS]


def _value_cells(sample: Message) -> list[str]:
    if sample["kind"] == "tensor":
        return ["Tensor", f"{sample['shape']} {sample['dtype']} {sample['device']} checksum {sample['checksum']}"]
    return [str(sample.get("type", sample["kind"])), sample.get("value", "")]


def _differing(mine: Mapping[str, str], theirs: Mapping[str, str]) -> list[str]:
    return [name for name in {**theirs, **mine} if mine.get(name) != theirs.get(name)]


def _model_cells(sample: Message, reference: Message) -> list[str]:
    if sample["kind"] == "error":
        return [sample["value"]]
    cells = []
    for part in _MODEL_PARTS:
        names = _differing(sample[part], (reference if part in reference else sample)[part])
        total = len({**sample[part], **reference.get(part, {})})
        same = f"{total}{'' if sample is reference else ', all the same'}" if total else "none"
        cells.append(f"{len(names)} of {total} differ, first {names[0]}" if names else same)
    return cells


def _summary(
    expression: str, groups: list[list[int]], samples: list[Message], reference: Message, odd: list[int]
) -> str:
    everyone = ranks_label(rank for group in groups for rank in group)
    if errors := [(group, sample) for group, sample in zip(groups, samples, strict=True) if sample["kind"] == "error"]:
        return f"{expression} could not be evaluated on {ranks_label(errors[0][0])}: {errors[0][1]['value']}"
    is_model = all(sample["kind"] == "model" for sample in samples)
    if len(groups[0]) == 1 and len(groups) == 1:
        return f"Only {everyone} stands in this function, so there is nothing to compare {expression} with."
    if is_model and not reference["parameters"] and reference["shards"]:
        return f"{expression} is sharded, so it has no replicas to compare."
    if len(groups) == 1:
        return f"The replicas are in sync on {everyone}." if is_model else f"{expression} is the same on {everyone}."
    who = (
        f"{ranks_label(odd)} {'is the odd one' if len(odd) == 1 else 'are the odd ones'}"
        if odd
        else "no value is the usual one"
    )
    for part, noun in _MODEL_PARTS.items() if is_model else [("parts", "part")]:
        names = [name for sample in samples for name in _differing(sample.get(part, {}), reference.get(part, {}))]
        order = [name for name in reference.get(part, ()) if name in set(names)] or names
        if is_model and order:
            verdict = (
                "The replicas are out of sync"
                if part == "parameters"
                else f"The parameters are in sync, but not the {part}"
            )
            return f"{verdict}: {who}. The first {noun} that differs is {order[0]}."
        if order and order[0] and all(sample["kind"] == "value" for sample in samples):
            return f"{expression} differs: {who}. The first difference is in {expression}{order[0]}."
    return f"{expression} differs: {who}."


def _caveats(samples: list[Message]) -> list[str]:
    notes = []
    if shards := max(sample.get("shards", 0) for sample in samples):
        notes.append(f"{shards} sharded parameters were left out: each rank is meant to hold a different part.")
    if any(sample.get("sharded") for sample in samples):
        notes.append("This tensor is sharded. The figures are of each rank's own part, so they are meant to differ.")
    models = [sample for sample in samples if sample["kind"] == "model"]
    if any(_differing(sample["buffers"], models[0]["buffers"]) for sample in models):
        notes.append("Buffers, such as BatchNorm's statistics, normally differ between one forward pass and the next.")
    return notes
