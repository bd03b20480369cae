"""What happens to every update before a scheme encodes it."""

import math

import numpy as np

from wzfl.arrays import Vector
from wzfl.errors import PayloadError

LARGEST_VALUE = 1e30
"""Leaves float32 the headroom that rotations and unbiased scaling need."""


def require_finite(update: Vector) -> None:
    if not (update.min() >= -LARGEST_VALUE and update.max() <= LARGEST_VALUE):
        raise PayloadError(f"the update holds NaN, infinity or a value beyond {LARGEST_VALUE:g}")


def require_weight(weight: float) -> None:
    if not 0 < weight < math.inf:
        raise PayloadError(f"the weight must be positive and finite, not {weight}")


def clip(update: Vector, bound: float) -> tuple[Vector, bool]:
    """The update scaled down to a norm of at most `bound`, and whether it was longer."""
    if bound == math.inf:
        return update, False
    norm = math.sqrt(np.einsum("i,i", update, update, dtype=np.float64))
    if norm <= bound:
        return update, False
    return (update * np.float64(bound / norm)).astype(np.float32), True
