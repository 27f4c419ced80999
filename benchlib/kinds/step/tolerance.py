"""How far a step may lie from its reference. Below float32, that follows from the reference's own error."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from benchlib.kinds.step import ERROR_FACTOR, evidence
from benchlib.kinds.step.evidence import Evidence

# A large error is the sum of many small ones and varies little, so it needs less room than its multiple would give.
_MOST_ROOM = 0.5
# At this difference, zeros would pass.
BLIND = 1


@dataclass
class Tolerance:
    factor: float
    # The largest differences that rounding alone has made so far: of the outputs, and of each layer's update.
    output_error: float = 0
    update_errors: Any = 0

    def widen(self, rounded: Evidence, reference: Evidence, unit: float) -> None:
        """The loss is one number, whose error may vanish by chance, so it shares that of the outputs."""
        self.output_error = max(self.output_error, unit, *evidence.output_differences(rounded, reference).values())
        self.update_errors = np.fmax(self.update_errors, evidence.update_differences(rounded, reference))

    @property
    def output(self) -> float:
        return float(self._allowed(self.output_error, evidence.FLOAT32_OUTPUT))

    @property
    def updates(self) -> Any:
        return self._allowed(self.update_errors, evidence.FLOAT32_UPDATE)

    def _allowed(self, error: Any, in_float32: float) -> Any:
        loosening = max(self.factor / ERROR_FACTOR, 1)
        return np.maximum(np.minimum(self.factor * error, error + _MOST_ROOM * loosening), in_float32 * loosening)
