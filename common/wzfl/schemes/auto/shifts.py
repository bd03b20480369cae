"""Delta coding for a sample, with one vector on the server however many clients there are.

Clients with unlike data send large updates that nearly cancel, and the quantizer's noise on those
does not. So each client learns a *shift*, an estimate of its own update, and codes the difference.
The server needs only the weighted mean of the shifts, to add it back. This is DIANA, of Mishchenko
et al. (2019), "Distributed learning with compressed gradient differences".
"""

import numpy as np

from wzfl.arrays import Vector
from wzfl.compression.subset import Subset
from wzfl.updates import energy

_LEARNING_RATE = 0.5


class Shift:
    """A client's, or their mean. Both change by the same linear rule, so they stay in step."""

    def __init__(self, vector: Vector, subset: Subset, gain: float) -> None:
        self._vector, self._subset = vector, subset
        self._held = subset.take(vector)
        self.prediction = self._held * np.float32(gain)
        """Of this round's slots."""

    def best_gain(self, values: Vector) -> float:
        """The gain that would have predicted these slots best."""
        some = slice(None, None, values.size // 16_384 | 1)
        fitted = np.einsum("i,i", values[some], self._held[some], dtype=np.float64)
        return float(np.clip(fitted / held, 0, 1)) if (held := energy(self._held[some])) else 1

    def learn(self, difference: Vector) -> None:
        """From the decoded difference between the slots and the prediction."""
        used = slice(self._subset.used)
        learned = self.prediction[used] + np.float32(_LEARNING_RATE) * difference[used]
        self._vector[self._subset.coordinates(used)] = self._subset.unscale(learned)
