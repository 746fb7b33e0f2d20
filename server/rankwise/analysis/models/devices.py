"""Which GPU a device names."""

from __future__ import annotations

import ast
import re

from rankwise.analysis.domain import join
from rankwise.analysis.domain.unions import atoms, constants
from rankwise.analysis.domain.values import (
    NONE,
    AbstractObject,
    Argument,
    Arguments,
    Const,
    Dictionary,
    Series,
    Text,
    Value,
    Wrapper,
)
from rankwise.analysis.facts import DeviceUse, LibraryCall
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models.registry import handles
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Call, Meaning, Role

_GPU = re.compile(r"cuda:(\d+)")


def _gpu_index(state: State, device: Value) -> Value:
    """The number of the GPU that a device, a text or a list of devices names. None is the CPU."""

    def of_atom(atom: Value) -> Value:
        if isinstance(atom, Const) and isinstance(atom.value, str):
            match = _GPU.fullmatch(atom.value)
            if match is None:
                return NONE if atom.value in ("cpu", "mps") else AbstractObject()
            number = Const(int(match[1]))
            number.literal, number.source = atom.literal, atom.source
            return number
        inner: object = None
        match atom:
            case Wrapper(type=types.DEVICE, inner=inner) | Text(pieces=["cuda:", inner, *_]) | Series(items=[inner]):
                pass
            case Dictionary() if "" in atom.store.values:
                inner = atom.store.values[""]
        if isinstance(inner, Value):
            return _gpu_index(state, state.narrow(inner))
        return AbstractObject() if isinstance(atom, AbstractObject) else atom

    return join.mapped(device, state.live, of_atom)


def is_own_gpu(device: Value) -> bool:
    """Whether it may be another GPU on each rank. Its taint does not say so, or all that is put there would have it."""
    if type(device) is Wrapper and device.type == types.DEVICE:
        return not all(type(each) is Const and not each.taint.ranked for each in atoms(device.inner))
    return isinstance(device, AbstractObject) and device.name in ("device", Meaning.OWN_DEVICE.name)


def use_device(state: State, device: Argument, call: ast.expr) -> None:
    if join.is_plain(device.value) and type(device.value) is not Text:
        return
    number = _gpu_index(state, device.value)
    if state.launch is None and any(str(each).startswith("cuda") for each in constants(device.value)):
        state.facts.cuda_uses.append(LibraryCall(state.site(call), "torch.cuda", Call(), Arguments(), {}))
    if any(type(each) is int for each in constants(number)):
        state.facts.devices.append(DeviceUse(state.site(device.node or call), number))


@handles(Role.DEVICE)
def _device(state: State, made: LibraryCall) -> Value:
    number = made.value("index")
    device = Wrapper(types.DEVICE, made.first if number is None or "cuda" not in constants(made.first) else number)
    device.made = made
    return device


@handles(Role.PICKS_DEVICES)
def _picks_devices(state: State, made: LibraryCall) -> None:
    state.unit.picks_devices = True
