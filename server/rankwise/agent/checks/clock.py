"""How far the rank has come."""

from dataclasses import dataclass


@dataclass
class Clock:
    tick: int = 0
    """The steps that all optimisers together have finished."""
    step: int = 0
    """Those of the optimiser that has made the most."""
    backwards: int = 0
    backwards_in_step: int = 0
    last_optimizer: str | None = None
    is_mid_round: bool = False
    """Optimisers take turns, as a GAN's do, and one has yet to make the step that another has made."""

    @property
    def next_step(self) -> int:
        return self.step + (not self.is_mid_round)
