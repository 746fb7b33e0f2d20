"""The breakpoints on training itself: after each step of an optimiser, the rank asks the adapter whether to stop."""

from collections.abc import Callable
from typing import Any

from ...runtime.protocol.messages import FingerprintParameter, SetChecks, StepEnded
from ...runtime.protocol.samples import NonFinite, Sample
from ...runtime.protocol.settings import Settings
from .. import link
from ..checks.checks import Checks
from . import fingerprint, guard


class Training:
    def __init__(self, settings: Settings, checks: Checks, stop: Callable[[str], None]) -> None:
        """`stop` suspends the calling thread, for the reason that it is given."""
        self._settings, self._checks, self._stop = settings, checks, stop
        self._parameters: dict[str, Any] = {}
        """Of the step that the rank is stopped at."""
        checks.after_step = self._after_step

    def set_checks(self, request: SetChecks) -> None:
        if request.mode == "off":
            self._checks.stop()
        else:
            self._checks.start(every_step=request.mode == "every-step")

    def fingerprint(self, request: FingerprintParameter) -> dict[str, Any]:
        if request.name not in self._parameters:
            raise LookupError("it has no such parameter at this step")
        with guard.only_among(()):
            return fingerprint.of(self._parameters[request.name], "")

    def _after_step(self, sample: Sample, found: NonFinite | None) -> None:
        receipt = link.tell(self._settings, StepEnded(sample.optimizer, sample.step, sample.loss, sample.finite, found))
        if receipt and receipt.stop:
            self._parameters = self._checks.parameters_of(sample.optimizer)
            try:
                self._stop(receipt.stop)
            finally:
                self._parameters = {}
