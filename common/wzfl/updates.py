"""What happens to every update before a scheme encodes it."""

import math
from collections.abc import Sequence

import numpy as np

from wzfl.arrays import Floats, Vector
from wzfl.errors import PayloadError

LARGEST_VALUE = 1e30
"""Leaves float32 the headroom that rotations and unbiased scaling need."""


def require_finite(vector: Vector, what: str = "update") -> None:
    if not (vector.min() >= -LARGEST_VALUE and vector.max() <= LARGEST_VALUE):
        raise PayloadError(f"the {what} holds NaN, infinity or a value beyond {LARGEST_VALUE:g}")


def checked_norm(update: Vector) -> float:
    """The norm of an update that passes `require_finite`, in one pass where float32 can tell."""
    with np.errstate(all="ignore"):
        square = float(np.einsum("i,i", update, update))
    if not 1e-20 < square < math.inf:
        require_finite(update)
        square = energy(update)
    return math.sqrt(square)


def require_weight(weight: float) -> None:
    if not 0 < weight < math.inf:
        raise PayloadError(f"the weight must be positive and finite, not {weight}")


def shares(weights: Sequence[float]) -> list[float]:
    """The weights, scaled to sum to one."""
    largest = max(weights)  # the plain sum could overflow
    total = math.fsum(scaled := [weight / largest for weight in weights])
    return [weight / total for weight in scaled]


def share_of(some: Sequence[float], weights: Sequence[float]) -> float:
    """What part of the whole some of the weights are."""
    largest = max(weights)
    part, whole = (math.fsum(weight / largest for weight in each) for each in (some, weights))
    return part / whole


def energy(vector: Vector | Floats) -> float:
    """The squared norm, in float64 without a copy. BLAS would leave its threads spinning."""
    return float(np.einsum("i,i", vector, vector, dtype=np.float64))


def clip(update: Vector, bound: float) -> tuple[Vector, bool]:
    """The update scaled down to a norm of at most `bound`, and whether it was longer."""
    if bound == math.inf:
        return update, False
    norm = math.sqrt(energy(update))
    if norm <= bound:
        return update, False
    return (update * np.float64(bound / norm)).astype(np.float32), True
