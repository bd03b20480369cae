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

from wzfl.arrays import Bytes, Tensors, Vector
from wzfl.compression.compiled import as_int, inlined, kernel
from wzfl.compression.signatures import BYTES_OUT, FLOATS_IN, FLOATS_OUT, SYMBOLS_IN
from wzfl.compression.subset.balance import bounded
from wzfl.compression.subset.sample import Sample
from wzfl.model.optimizers import SGD_LEAD

_AVERAGE, _IDLE, _ROUND = "smoothing/average", "smoothing/idle", "smoothing/round"
_BATCH = 1024
_FADED = 1e-3
"""A weight that has stopped counts as zero once its momentum has fallen to this share."""


def take_smoothed(
    subset: Sample, update: Vector, decay: float, is_momentum: bool, round: int, memory: Tensors
) -> Vector:
    """The smoothed slots, after adding this round's update to the average once."""
    split, pending = subset.trained_dim, 0
    if _AVERAGE not in memory:
        at_rest = is_momentum and round == 1  # as the optimizer's velocity is
        memory[_AVERAGE] = update * np.float32(1 - decay) if at_rest else update.copy()
        memory[_IDLE] = np.zeros(split if is_momentum else 0, np.uint8)
    elif memory[_ROUND][0] != round:
        pending = split
    memory[_ROUND], average = np.array([round]), memory[_AVERAGE]
    average[split:] = update[split:]
    lead, patience = (0, math.ceil(math.log(_FADED, decay))) if is_momentum else (SGD_LEAD, 0)
    values, indices, scales = subset.scratch(), subset.indices, subset.scales
    _smooth(update, average, memory[_IDLE], pending, decay, lead, patience, indices, scales, values)
    return values


@inlined
def _blend_or_wait(update: Vector, average: Vector, decay: float) -> None:
    """Where the update is zero the average waits, so that the weight need not move."""
    for at in range(update.size):
        blended = update[at] + decay * (average[at] - update[at])
        average[at] = blended if update[at] != 0 else average[at]


@inlined
def _blend_or_fade(
    update: Vector, average: Vector, decay: float, idle: Bytes, patience: int
) -> None:
    """`idle` counts each weight's zero updates in a row, up to `patience`."""
    for at in range(update.size):
        idle[at] = min(idle[at] + 1, patience) if update[at] == 0 else 0
        blended = update[at] + decay * (average[at] - update[at])
        average[at] = blended if idle[at] < patience else np.float32(0)


@kernel(
    types.void(
        *(FLOATS_IN, FLOATS_OUT, BYTES_OUT, types.int64, types.float32, types.float32, types.int64),
        *(SYMBOLS_IN, FLOATS_IN, FLOATS_OUT),
    ),
    preload=False,
)
def _smooth(
    update: Vector,
    average: Vector,
    idle: Bytes,
    pending: int,
    decay: float,
    lead: float,
    patience: int,
    indices: NDArray[np.uint32],
    scales: Vector,
    out: Vector,
) -> None:
    """Blend the first `pending` coordinates, and read each batch of slots while it is in cache."""
    done = 0
    for first in range(0, out.size, _BATCH):
        batch = slice(first, first + _BATCH)
        at, own_scales, values = indices[batch], scales[batch], out[batch]
        needed = pending if batch.stop >= out.size else done
        for slot in range(at.size):
            needed = max(needed, as_int(at[slot]) + 1)
        part, done = slice(done, min(needed, pending)), min(needed, pending)
        if patience:
            _blend_or_fade(update[part], average[part], decay, idle[part], patience)
        else:
            _blend_or_wait(update[part], average[part], decay)
        for slot in range(at.size):
            last, mean = update[at[slot]], average[at[slot]]
            moving = np.float32((patience > 0) | (last != 0))
            values[slot] = bounded((mean + lead * (last - mean)) / own_scales[slot]) * moving
