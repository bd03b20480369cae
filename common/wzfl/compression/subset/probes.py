"""The few slots of a step that are pushed at random, so that the guard can see what comes back."""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from wzfl.arrays import Floats, Vector
from wzfl.compression.compiled import kernel
from wzfl.compression.signatures import FLOATS_IN
from wzfl.compression.subset.base import Integers, Subset
from wzfl.randomness import words

_EXACT_SHARE = 0.8
"""Of a slot that is always drawn: only the quantizers add noise to it."""


class Probes(NamedTuple):
    slots: Integers
    values: Floats
    """In the update's own units."""
    chances: Floats
    signs: Vector
    usual_gain: float
    """The mean of one over the chance, over all coordinates, each weighted by its energy."""
    share: float
    """Of the step's energy, in the probes."""


def choose_probes(values: Vector, subset: Subset, key: np.uint64) -> Probes:
    """Those that add the most noise, given a sample's trained slots or the whole update.

    If training starts to diverge anywhere, however small that part is, the probes soon lie in it.
    """
    count = min(subset.probe_count, values.size)
    slots, ones = np.arange(count), np.ones(count, np.float32)
    signs = 1 - 2 * (words(key, count) & np.uint64(1)).astype(np.float32)
    scales, chances = (subset.scales, subset.chances) if subset.sampled else (ones, ones)
    energy, stepped, probed = _find_noisiest(values, scales, chances, subset.sampled, slots)
    if subset.sampled:
        scales, chances = scales[slots], chances[slots]
    unscaled = np.multiply(values[slots], scales, dtype=np.float64)
    probes = Probes(slots, unscaled, chances.astype(np.float64), signs, usual_gain=1, share=0)
    if not 0 < energy <= stepped < math.inf:
        return probes
    return probes._replace(usual_gain=stepped / energy, share=probed / stepped)


def noise_weights(chances: Floats) -> Floats:
    """The noise that a slot adds to a step is about its value times this."""
    return np.sqrt(1 - _EXACT_SHARE * chances) / chances


@kernel(types.UniTuple(types.float64, 3)(*[FLOATS_IN] * 3, types.boolean, types.int64[::1]))
def _find_noisiest(
    values: Vector, scales: Vector, chances: Vector, sampled: bool, slots: Integers
) -> tuple[float, float, float]:
    """Probe k is the noisiest of the slots that are k modulo the number of probes.

    Returns the energy of the update that the slots stand for, of their step, and of its probes.
    """
    count = slots.size
    # A sum for each probe lets the loop vectorize.
    energies, steps, noises = np.zeros(count), np.zeros(count), np.zeros(count)
    for first in range(0, values.size, max(count, 1)):
        start = first if sampled else 0  # or they are all 1, and only `count` are given
        own_values = values[first : first + count]
        own_scales, own_chances = scales[start : start + count], chances[start : start + count]
        for probe in range(own_values.size):
            chance = np.float64(own_chances[probe])
            step = own_values[probe] * (own_scales[probe] / chance)
            energies[probe] += step * step * chance
            steps[probe] += step * step
            noise = step * step * (1 - _EXACT_SHARE * chance)
            slots[probe] = first + probe if noise > noises[probe] else slots[probe]
            noises[probe] = max(noise, noises[probe])
    energy = stepped = probed = 0.0
    for probe in range(count):
        energy, stepped = energy + energies[probe], stepped + steps[probe]
        probed += noises[probe] / (1 - _EXACT_SHARE * chances[slots[probe] if sampled else probe])
    return energy, stepped, probed
