"""The stability guard, which shortens the step if the noise of compression would build up.

Noise in one step changes the next updates, whose own noise is then larger. How much depends on the
curvature, which `CurvatureMeter` measures, on the amount of noise, and on the optimizer's reach.
"""

import logging
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wzfl.arrays import Tensors, Vector
from wzfl.compression.codec.rate_table import ERRORS, RATES
from wzfl.compression.subset.base import Subset
from wzfl.compression.subset.curvature import CurvatureMeter
from wzfl.compression.subset.probes import Probes, noise_weights

log = logging.getLogger(__name__)

_NEGLIGIBLE = 0.01
_STEEPEST = 4.0
"""Past this curvature, training without compression diverges too."""
_STRONGEST_PUSH = 0.5
_SHORT_STEP, _ROUNDS_TO_WARN = 0.5, 20


class Limits(NamedTuple):
    factor: float = 1.0
    """On the learning rate."""
    largest_gain: float = math.inf
    """A slot's value is multiplied by one over its chance, but by no more than this."""


class Guard:
    """Only the server has one. It keeps its arrays in `state`.

    Args:
        uplink_error: The variance that quantizing adds to the mean of so many clients' slots,
            over its energy. `downlink_error` is the same for the broadcast.
        reach: How far the optimizer moves in the end for one update, over how far it does at once.
    """

    def __init__(
        self,
        subset: Subset,
        uplink_error: Callable[[int], float],
        downlink_error: float,
        reach: float,
        state: Tensors,
    ) -> None:
        self._subset, self._reach = subset, reach
        self._uplink_error, self._downlink_error = uplink_error, downlink_error
        # An optimizer with a long reach needs a finer measurement, and leaves the time for it.
        self._meter = CurvatureMeter(min(max(1 - 0.2 / reach, 0.9), 0.99), state)
        self._short_rounds, self._next_warning = 0, _ROUNDS_TO_WARN

    def push(self, clients: int) -> float:
        """The share of a probe's value that is added or taken away. At 0, nothing is guarded."""
        if self._subset.sampled:
            return _STRONGEST_PUSH
        noise = self._growth(clients) - 1
        negligible = noise * _STEEPEST * self._reach < _NEGLIGIBLE
        return 0 if negligible else float(np.float16(min(math.sqrt(noise), _STRONGEST_PUSH)))

    def observe(self, mean: Vector) -> None:
        """Learn from the slots of a round's mean how the last round's pushes came back."""
        if (probes := self._meter.probes) is not None:
            self._meter.observe(self._subset.read_probes(mean, probes))

    def limit(self, probes: Probes | None, clients: int, round: int, lr: float) -> Limits:
        """The limits of the step in which these probes are about to be pushed."""
        if probes is None:
            return Limits()
        subset, push = self._subset, self.push(clients)
        growth = self._growth(clients) * (1 + push * push * probes.share)
        feedback = min(self._meter.curvature * lr, _STEEPEST) * self._reach
        # Then at most half of the noise comes back, however the curvature is spread.
        factor = 1 / (1 + (growth * probes.usual_gain - 1) * feedback)
        largest_gain = 1 / (factor * growth * feedback) if feedback else math.inf
        limits = Limits(factor, max(largest_gain, subset.dim / subset.size, probes.usual_gain))

        pushes, weights = probes.values * probes.signs * push, noise_weights(probes.chances)
        steps = lr * factor * np.minimum(1 / probes.chances, limits.largest_gain)
        self._meter.record(probes.slots, probes.values, pushes, steps, weights, factor)
        self._warn_if_short(round, factor)
        return limits

    def _growth(self, clients: int) -> float:
        """The factor by which the quantizers raise a slot's energy."""
        return (1 + self._uplink_error(clients)) * (1 + self._downlink_error)

    def _warn_if_short(self, round: int, factor: float) -> None:
        self._short_rounds = self._short_rounds + 1 if factor < _SHORT_STEP else 0
        if self._short_rounds == self._next_warning:
            self._next_warning *= 10
            log.warning(
                "round %d: so that compression does not make training diverge, the last %d steps "
                "were shortened, now to %.2g of their length: raise %s for longer steps",
                round,
                self._short_rounds,
                factor,
                "--downlink-bits" if self._downlink_error > self._uplink_error(1) else "--bits",
            )


def codec_error(rate: float) -> float:
    """The variance that the codec adds at so many bits a value, over the energy that it codes."""
    return float(np.exp(np.interp(rate, RATES[1:], np.log(ERRORS[1:]))))
