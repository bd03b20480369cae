"""A client's moving average of its own updates, which it samples in place of the last one.

A coordinate is drawn only now and then, and stands for all the rounds between. An average of
several updates stands for them better, but it lags, which makes steep directions oscillate. An
optimizer with momentum takes the lag out again. Under SGD the client mixes the last update back in,
as in Ma and Yarats (2019), "Quasi-hyperbolic momentum and Adam for deep learning".
"""

import math

import numpy as np
from numba import types
from numpy.typing import NDArray

from wzfl.arrays import Tensors, Vector
from wzfl.compression.compiled import kernel
from wzfl.compression.signatures import FLOATS_IN, FLOATS_OUT, SYMBOLS_IN
from wzfl.compression.subset.balance import bounded
from wzfl.compression.subset.sample import Sample
from wzfl.model.optimizers import SGD_LEAD

_AVERAGE, _ROUND = "smoothing/average", "smoothing/round"
_FADED = 1e-3
"""Of the usual update. A momentum this small counts as zero, once its coordinate has stopped."""


def take_smoothed(
    subset: Sample, update: Vector, decay: float, is_momentum: bool, round: int, memory: Tensors
) -> Vector:
    """The smoothed slots, after adding this round's update to the average if that is still to do."""
    split = subset.trained_dim
    if _AVERAGE not in memory:
        at_rest = is_momentum and round == 1  # as the optimizer's velocity is
        memory[_AVERAGE] = update * np.float32(1 - decay) if at_rest else update.copy()
    elif memory[_ROUND][0] != round:
        faded = _FADED * _usual_size(update[:split]) if is_momentum else math.nan
        _blend(update[:split], decay, faded, memory[_AVERAGE])
    memory[_ROUND], average = np.array([round]), memory[_AVERAGE]
    average[split:] = update[split:]
    if is_momentum:
        return subset.take(average)
    values = np.empty(subset.size, np.float32)
    _gather(average, update, SGD_LEAD, subset.indices, subset.scales, values)
    return values


def _usual_size(update: Vector) -> float:
    return float(np.abs(update[:: update.size // 1024 | 1]).mean(dtype=np.float64)) or 1e30


@kernel(types.void(FLOATS_IN, types.float32, types.float32, FLOATS_OUT))
def _blend(update: Vector, decay: float, faded: float, average: Vector) -> None:
    for at in range(update.size):
        blended = update[at] + decay * (average[at] - update[at])
        idle = average[at] if faded != faded else blended * np.float32(abs(blended) > faded)
        average[at] = blended if update[at] != 0 else idle


@kernel(types.void(FLOATS_IN, FLOATS_IN, types.float32, SYMBOLS_IN, FLOATS_IN, FLOATS_OUT))
def _gather(
    average: Vector,
    update: Vector,
    lead: float,
    indices: NDArray[np.uint32],
    scales: Vector,
    out: Vector,
) -> None:
    for slot in range(out.size):
        fresh, old = update[indices[slot]], average[indices[slot]]
        out[slot] = bounded((old + lead * (fresh - old)) / scales[slot]) * np.float32(fresh != 0)
