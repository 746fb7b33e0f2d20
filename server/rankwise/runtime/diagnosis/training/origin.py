"""`non-finite`: on which ranks, and where in the step, a NaN or an infinity was first seen."""

from collections.abc import Collection, Iterator
from typing import get_args

from rankwise.runtime.diagnosis.labels import ranks_label
from rankwise.runtime.protocol.observations import Observation
from rankwise.runtime.protocol.samples import NonFinite, Phase

_ANOMALY = "`torch.autograd.set_detect_anomaly(True)` names the operation."
_EXPLODED = "It is on all ranks at once, so the weights may have grown too large: try a lower learning rate. "
_REMEDIES: dict[Phase, str] = {
    "weight": "Look for what has written to it since the step before, such as a checkpoint that was loaded.",
    "batch": "Find the sample, and mend it or leave it out.",
    "module": "Look in that module for a division by zero, a logarithm or root of a negative, or a value too large "
    "for its type.",
    "loss": "Look at that rank's batch and loss for a mean over no labels, a division by zero, or a logarithm of 0.",
    "gradient": f"Look for a root, norm or power at 0, or a masked division, after that parameter. {_ANOMALY}",
    "update": "Look at what is done to the gradients after `backward`, at the learning rate, and, with 16-bit weights, "
    "at the optimiser's `eps`.",
}


class Origin:
    def __init__(self, ranks: Collection[int]) -> None:
        self._ranks = ranks
        self._harmful: dict[int, NonFinite] = {}
        self._suspects: list[tuple[int, NonFinite]] = []

    @property
    def is_pending(self) -> bool:
        return bool(self._harmful)

    @property
    def has_suspects(self) -> bool:
        return bool(self._suspects)

    def add(self, rank: int, found: NonFinite) -> Iterator[Observation]:
        if found.is_harmful:
            self._harmful.setdefault(rank, found)
        else:
            self._suspects.append((rank, found))
        if len(self._harmful) >= len(self._ranks):
            yield from self.give_up_waiting()

    def give_up_waiting(self) -> Iterator[Observation]:
        if not self._harmful:
            return
        tick = min(each.tick for each in self._harmful.values())
        # A gradient's damage may show only in the next step's loss.
        candidates = [*self._harmful.items(), *((rank, each) for rank, each in self._suspects if each.tick >= tick - 1)]
        earliest = min(_order(each)[:3] for _, each in candidates)
        origins = dict(sorted((pair for pair in candidates if _order(pair[1])[:3] == earliest), key=lambda p: p[0]))
        first = min(origins.values(), key=_order)
        is_shared = len(origins) == len(self._ranks) > 1 and first.phase in ("module", "loss") and first.tick > 0
        yield Observation(
            "non-finite",
            tuple(origins),
            first.step or None,
            tuple(dict.fromkeys(filter(None, (first.name, first.gradient)))),
            _message(first, ranks_label(origins), len(origins) < len(self._ranks)),
            first.place,
            _EXPLODED * is_shared + _REMEDIES[first.phase],
        )


def _order(found: NonFinite) -> tuple[int, int, int, int]:
    """Whatever it has come from, a bad loss is the rank's own, unless the weights that all share were bad."""
    stage = {"weight": 0, "gradient": 2, "update": 3}.get(found.phase, 1)
    return found.tick, found.backward, stage, get_args(Phase).index(found.phase)


def _message(found: NonFinite, ranks: str, is_local: bool) -> str:
    value, name = found.value, f"`{found.name}`" if found.name else "a parameter"
    gradient = f"the gradient of `{found.gradient}`" if found.gradient else "a gradient"
    reach = f" From there it reaches {gradient}." if found.gradient else ""
    messages: dict[Phase, str] = {
        "weight": f"On {ranks}, {name} holds {value} before the forward pass, and the loss is not finite.",
        "batch": f"On {ranks}, the batch holds {value}, and the loss is not finite.{reach}",
        "module": f"On {ranks}, {value} first appears in the output of {name}, and the loss is not finite.{reach}",
        "loss": f"On {ranks}, the loss is {value}.{reach}",
        "gradient": f"On {ranks}, {value} first appears in {gradient}, though the loss is finite.",
        "update": f"On {ranks}, {name} holds {value} after the optimiser's step, though the loss was finite.",
    }
    message = messages[found.phase]
    if found.phase == "gradient" and found.scale is not None:
        message += f" The scaler has come down to {found.scale:.2g} and still skips steps, so this is no overflow."
    return message + " No other rank had seen one by then." * is_local
