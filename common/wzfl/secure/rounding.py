"""Values modulo a period as integers, whose sum tells no more than the sum of the values.

The server picks the period. If clients rounded in a way that it could predict, a coarse period
would let it count the values above a threshold, and repeated sums would give it each one of them.
"""

import secrets
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from wzfl.arrays import Floats
from wzfl.secure.masks import keystream

Rounding: TypeAlias = Callable[[Floats], Floats]

BLUR = 3
"""In steps. What rounding shows through Gaussian noise is about exp(-(pi * BLUR)**2 / 2)."""


def to_steps(values: Floats, period: float, bits: int, rounding: Rounding) -> NDArray[np.int64]:
    """In units of 2**-bits of the period. The remainder is exact, however often a value wraps."""
    steps = np.fmod(values, period, out=values.astype(np.float64), where=np.abs(values) >= period)
    steps /= period
    steps *= 2.0**bits
    wholes = steps.astype(np.int64)
    steps -= wholes
    wholes += rounding(steps).astype(np.int64)
    return wholes


def round_in_secret(values: Floats) -> Floats:
    return np.rint(values + BLUR * gaussian_noise(values.size))


def gaussian_noise(count: int) -> Floats:
    """Standard normal values, by Box and Muller's method, from a cipher with a fresh secret key."""
    words = np.frombuffer(keystream(secrets.token_bytes(32))(16 * count), "<u8").reshape(2, count)
    radii, angles = (words + 0.5) * 2.0**-64
    noise: Floats = np.sqrt(-2 * np.log(radii)) * np.cos(2 * np.pi * angles)
    return noise
