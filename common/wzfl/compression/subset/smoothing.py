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
from wzfl.compression.compiled import as_int, inlined, kernel
from wzfl.compression.signatures import FLOATS_IN, FLOATS_OUT, SYMBOLS_IN
from wzfl.compression.subset.balance import bounded
from wzfl.compression.subset.sample import Sample
from wzfl.model.optimizers import SGD_LEAD

_AVERAGE, _ROUND = "smoothing/average", "smoothing/round"
_BATCH = 1024
_FADED = 1e-3
"""Of the usual update. A momentum this small counts as zero, once its coordinate has stopped."""


def take_smoothed(
    subset: Sample, update: Vector, decay: float, is_momentum: bool, round: int, memory: Tensors
) -> Vector:
    """The smoothed slots, after adding this round's update to the average once."""
    is_new = _AVERAGE not in memory
    if is_new:
        at_rest = is_momentum and round == 1  # as the optimizer's velocity is
        memory[_AVERAGE] = update * np.float32(1 - decay) if at_rest else update.copy()
    pending = subset.trained_dim if not is_new and memory[_ROUND][0] != round else 0
    memory[_ROUND], average = np.array([round]), memory[_AVERAGE]
    average[subset.trained_dim :] = update[subset.trained_dim :]
    faded = _FADED * _usual_size(update[: subset.trained_dim]) if is_momentum else 0
    values, rule = np.empty(subset.size, np.float32), (decay, is_momentum, faded)
    _smooth(update, average, pending, *rule, subset.indices, subset.scales, values)
    return values


def _usual_size(update: Vector) -> float:
    return float(np.abs(update[:: update.size // 1024 | 1]).mean(dtype=np.float64)) or math.inf


@inlined
def _blend(update: Vector, average: Vector, decay: float, is_momentum: bool, faded: float) -> None:
    """Where the update is zero, momentum fades. Under SGD the average waits, unsent."""
    for at in range(update.size):
        new, old = update[at], average[at]
        blended = new + decay * (old - new)
        idle = blended * np.float32(abs(blended) > faded) if is_momentum else old
        average[at] = blended if new != 0 else idle


@kernel(
    types.void(
        *(FLOATS_IN, FLOATS_OUT, types.int64, types.float32, types.boolean, types.float32),
        *(SYMBOLS_IN, FLOATS_IN, FLOATS_OUT),
    )
)
def _smooth(
    update: Vector,
    average: Vector,
    pending: int,
    decay: float,
    is_momentum: bool,
    faded: float,
    indices: NDArray[np.uint32],
    scales: Vector,
    out: Vector,
) -> None:
    """Blend the first `pending` coordinates, and read each batch of slots while it is in cache."""
    done, lead = 0, np.float32(0 if is_momentum else SGD_LEAD)
    for first in range(0, out.size, _BATCH):
        at, values = indices[first : first + _BATCH], out[first : first + _BATCH]
        own_scales, is_last = scales[first : first + _BATCH], first + _BATCH >= out.size
        needed = 0
        for slot in range(at.size):
            needed = max(needed, as_int(at[slot]) + 1)
        needed = pending if is_last else max(min(needed, pending), done)
        _blend(update[done:needed], average[done:needed], decay, is_momentum, faded)
        done = needed
        for slot in range(at.size):
            new, old = update[at[slot]], average[at[slot]]
            moving = np.float32(is_momentum | (new != 0))
            values[slot] = bounded((old + lead * (new - old)) / own_scales[slot]) * moving
