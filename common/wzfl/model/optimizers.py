"""The server's optimizers. Every replica runs them, so they use only exact IEEE operations.

Adam is Kingma and Ba's. Yogi is that of Zaheer et al., as in Reddi et al.'s "Adaptive federated
optimization", with Adam's correction for the first rounds.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wzfl.arrays import Tensors, Vector

SECOND_MOMENT_DECAY = 0.99
EPSILON = 1e-8
SGD_LEAD = 0.3
"""Under SGD, the share of a client's last update that it sends beside its moving average."""
_LARGEST_SQUARABLE = 1e17
_BLOCK = 2**15
"""Weights at a time, so that the temporaries stay in cache."""
_WIDEST_SPREAD, _FAINT_SPREAD = 32, 4
"""The most that a second moment may be, over what is usual for its coordinate's scale."""

Coordinates: TypeAlias = NDArray[np.uint32] | slice


class Gradient(NamedTuple):
    """The mean update, at the coordinates that the round has drawn."""

    at: Coordinates
    values: Vector
    """Each has been divided by its chance, to stand for the rounds in which it is not drawn."""
    chances: Vector | float = 1
    least_chance: float = 0
    """A value whose chance is lower has been divided by this instead."""
    scales: Vector | None = None
    """If each coordinate has its own: how large its value should be, up to a common factor."""
    faint: NDArray[np.bool_] | None = None
    """Whether that scale lies far below those of its tensor."""

    def squares(self) -> Vector:
        """Of the values as they were before the division."""
        squares: Vector = self.values * np.maximum(self.chances, self.least_chance, dtype="f4")
        squares *= squares
        return squares


class Direction(NamedTuple):
    """The step for a learning rate of 1, which is zero at other coordinates."""

    at: Coordinates
    values: Vector


class StepSizes(NamedTuple):
    """What only the server can work out about a step."""

    lr: float
    push: float = 0
    """The share of each probe's value that is added to it or taken away, for the guard."""
    largest_gain: float = math.inf
    ball_shrink: float = 1
    """The factor that takes the model back into the ball after the step."""


class Optimizer(NamedTuple):
    update: Callable[[Gradient, Tensors, int], Direction]
    """From a gradient, the moments and the round (from 1). The moments change in place,
    and the direction may be the gradient's own array."""
    moments: tuple[str, ...] = ()
    """Each is a vector that starts at zero."""
    reach: float = 1
    """How far it moves in the end for one update, over how far it does at once."""


def sgd(decay: float, smoothing: float = 0) -> Optimizer:
    """The clients' averages act as momentum here, which only widens the range of stable steps."""

    def update(gradient: Gradient, moments: Tensors, round: int) -> Direction:
        return Direction(gradient.at, gradient.values)

    return Optimizer(update, reach=1 / (1 - (1 - SGD_LEAD) * smoothing))


def momentum(decay: float, smoothing: float = 0) -> Optimizer:
    return _with_velocity(decay, smoothing, 1 / (1 - smoothing), decay)


def nesterov(decay: float, smoothing: float = 0) -> Optimizer:
    return _with_velocity(decay, smoothing, 1 + decay / (1 - smoothing), decay * decay)


def adam(decay: float, smoothing: float = 0) -> Optimizer:
    def second_moment(second: Vector, gradient: Gradient) -> None:
        second *= SECOND_MOMENT_DECAY
        squares = gradient.squares()
        squares /= gradient.chances
        squares *= np.float32(1 - SECOND_MOMENT_DECAY)
        add_at(second, gradient.at, squares)

    return _adaptive(decay, smoothing, second_moment)


def yogi(decay: float, smoothing: float = 0) -> Optimizer:
    def second_moment(second: Vector, gradient: Gradient) -> None:
        squares, before = gradient.squares(), second[gradient.at]
        change = np.sign(squares - before) * squares / gradient.chances
        # A rarely drawn coordinate takes a long step, which must not take it past its target.
        after = before + (1 - SECOND_MOMENT_DECAY) * change
        second[gradient.at] = np.maximum(after, np.minimum(squares, before))

    return _adaptive(decay, smoothing, second_moment)


OPTIMIZERS: dict[str, Callable[[float, float], Optimizer]] = {
    make.__name__: make for make in (sgd, momentum, nesterov, adam, yogi)
}
"""By name. Each takes the decay of its first moment, and that of the clients' moving averages."""


def add_at(vector: Vector, at: Coordinates, values: Vector) -> None:
    if isinstance(at, slice):
        vector[at] += values
    else:
        from wzfl.compression.subset.indexing import scatter_add  # only a sample loads kernels

        scatter_add(vector, at, values)


def _with_velocity(decay: float, smoothing: float, on_new: float, on_old: float) -> Optimizer:
    """Clients that smooth have applied part of the momentum already. Storing less of their mean
    gives the velocity that it would have without them: the same steps, but less noise."""
    stored = (decay - smoothing) / (decay * (1 - smoothing)) if smoothing else 1

    def update(gradient: Gradient, moments: Tensors, round: int) -> Direction:
        velocity, values = moments["velocity"], gradient.values
        step = velocity * np.float32(on_old)
        add_at(step, gradient.at, values * np.float32(on_new))
        velocity *= decay
        add_at(velocity, gradient.at, values * np.float32(stored))
        return Direction(slice(velocity.size), step)

    return Optimizer(update, ("velocity",), 1 / ((1 - decay) * (1 - smoothing) * on_new))


def _adaptive(
    decay: float, smoothing: float, second_moment: Callable[[Vector, Gradient], None]
) -> Optimizer:
    first_moment = momentum(decay, smoothing)

    def update(gradient: Gradient, moments: Tensors, round: int) -> Direction:
        values = gradient.values.clip(-_LARGEST_SQUARABLE, _LARGEST_SQUARABLE, out=gradient.values)
        first, second = moments["first_moment"], moments["second_moment"]
        if gradient.scales is not None and gradient.faint is not None:
            _forget_noise(first, second, gradient.at, gradient.scales, gradient.faint)
        second_moment(second, gradient)
        values *= 1 - decay
        _, step = first_moment.update(gradient, {"velocity": first}, round)
        first_share, second_share = 1 - _power(decay, round), 1 - _power(SECOND_MOMENT_DECAY, round)
        for start in range(0, step.size, _BLOCK):
            part = slice(start, start + _BLOCK)
            step[part] /= (np.sqrt(second[part] / second_share) + EPSILON) * first_share
        return Direction(slice(first.size), step)

    return Optimizer(update, ("first_moment", "second_moment"), 1 / (1 - decay))


def _forget_noise(
    first: Vector, second: Vector, at: Coordinates, scales: Vector, faint: NDArray[np.bool_]
) -> None:
    """A coordinate whose scale has fallen far was coded too coarsely before. The noise of those
    rounds would fill its second moment, and stall it, for hundreds of rounds."""
    assert not isinstance(at, slice)
    relative = second.take(at)
    relative /= scales
    relative /= scales
    surveyed = np.sort(relative[:: relative.size // 1024 | 1])
    if (surveyed := surveyed[surveyed > 0]).size:
        usual = surveyed[surveyed.size // 4]
        too_wide_if_faint = relative > _FAINT_SPREAD * usual
        slots = np.flatnonzero((relative > _WIDEST_SPREAD * usual) | (faint & too_wide_if_faint))
        spreads = np.where(faint[slots], np.float32(_FAINT_SPREAD), np.float32(_WIDEST_SPREAD))
        kept = spreads * usual / relative[slots]
        second[at[slots]] *= kept
        first[at[slots]] *= np.sqrt(kept)


def _power(base: float, exponent: int) -> float:
    """By squaring, because `**` may round differently on another machine."""
    result = 1.0
    for bit in f"{exponent:b}":
        result = result * result * (base if bit == "1" else 1)
    return result
