"""Error feedback for a coarse broadcast: the server takes back the noise that its code added.

Each broadcast stays unbiased, and nothing is held back, so there is no lag. The noise just does not
pile up in flat directions, where training would never remove it.
"""

import math
from collections.abc import Callable

import numpy as np

from wzfl.arrays import Tensors, Vector
from wzfl.compression.subset.base import Subset
from wzfl.updates import energy

RESIDUAL = "feedback/residual"
_RATE = 0.5
LONGEST_CORRECTION = 0.5
"""Over the length of the mean. In steep directions a correction is only more noise, so what
exceeds this is dropped for good."""


def with_feedback(
    code: Callable[[Vector], tuple[bytes, Vector]], mean: Vector, subset: Subset, state: Tensors
) -> tuple[bytes, Vector]:
    """Correct the used slots of `mean` in place, and return what `code` makes of them.

    `code` gives a payload and its decoded slots. The residual is kept in `state`.
    """
    if RESIDUAL not in state:
        state[RESIDUAL] = np.zeros(subset.trained_dim, np.float32)
    residual, trained = state[RESIDUAL], slice(subset.trained)
    at, units = subset.coordinates(trained), subset.scales[trained] / subset.chances[trained]
    owed = residual[at]
    repaid = owed * np.float32(_RATE) * (mean[trained] != 0)
    correction = repaid / units
    length, longest = math.sqrt(energy(correction)), LONGEST_CORRECTION * math.sqrt(energy(mean))
    if 0 < length < math.inf:
        mean[trained] += correction * np.float32(min(longest / length, 1))
    payload, decoded = code(mean)
    residual[at] = owed - repaid + (mean - decoded)[trained] * units
    return payload, decoded
