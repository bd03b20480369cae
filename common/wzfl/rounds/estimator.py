"""Distributed mean estimation in one process, with the real encoders and decoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from random import Random, SystemRandom
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wzfl.arrays import Vector
from wzfl.errors import PayloadError, SettingsError
from wzfl.rounds.aggregation import ClearAggregation, Contribution
from wzfl.rounds.engine import RoundEngine
from wzfl.schemes import ClientState, Plan, create_scheme
from wzfl.updates import clip, require_finite, require_weight


@dataclass(frozen=True)
class Estimate:
    mean: Vector
    payloads: list[bytes]
    """Every payload sent: one for each client, and as many again for each retry."""
    plans: list[Plan]
    """The plans of the attempt that gave the mean."""
    clipped: int
    """How many updates were longer than the scheme's norm bound."""


class MeanEstimator:
    """Estimates the mean of `clients` vectors, round after round, from their payloads.

    `options` are the scheme's own. `rng` replaces the operating system's as private randomness.

    >>> estimator = MeanEstimator(dim=2, clients=2, scheme="none")
    >>> estimator.step([[1, 2], [3, 6]]).mean.tolist()
    [2.0, 4.0]
    """

    def __init__(
        self,
        dim: int,
        clients: int,
        scheme: str = "auto",
        bits: float | None = None,
        seed: int = 0,
        *,
        budget_bits: int | None = None,
        rng: Random | None = None,
        **options: Any,
    ) -> None:
        if clients < 1:
            raise SettingsError(f"clients must be at least 1, not {clients}")
        # An instance for each side, so that nothing but plans and payloads passes between them.
        self._decoder, self._encoder = (
            create_scheme(scheme, dim, bits=bits, budget_bits=budget_bits, seed=seed, **options)
            for _ in range(2)
        )
        self._decoder.check_clients(clients)
        self._states = [ClientState(rng=rng or SystemRandom()) for _ in range(clients)]
        self._engine = RoundEngine(partial(ClearAggregation, self._decoder))

    @property
    def budget_bits(self) -> int:
        return self._decoder.budget_bits

    def step(self, updates: ArrayLike, weights: Sequence[float] | None = None) -> Estimate:
        """Run one round on updates of shape [clients, dim]."""
        count = len(self._states)
        try:
            rows = np.ascontiguousarray(updates, np.float32)
        except (TypeError, ValueError) as error:
            raise PayloadError(f"the updates must be equal rows of numbers: {error}") from None
        weights = [1.0] * count if weights is None else weights
        if rows.shape != (count, self._decoder.dim) or len(weights) != count:
            raise PayloadError(
                f"expected {count} updates of {self._decoder.dim} values with a weight each, "
                f"not shape {rows.shape} and {len(weights)} weights"
            )
        require_finite(rows)
        for weight in weights:
            require_weight(weight)
        bound = self._encoder.clipping_norm
        bounded, clipped = zip(*[clip(rows[client], bound) for client in range(count)], strict=True)

        payloads: list[bytes] = []

        def answer(plan: Plan) -> Contribution:
            client = plan.client
            payloads.append(self._encoder.encode(bounded[client], plan, self._states[client]))
            return Contribution(plan, payloads[-1], float(weights[client]))

        mean = self._engine.run(self._engine.round + 1, range(count), answer)
        return Estimate(mean.update, payloads, mean.plans, sum(clipped))
