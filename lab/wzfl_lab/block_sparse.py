"""Two protocols for the block-sparse problem that see one coordinate of each gradient.

From Acharya, Canonne, Mayekar and Tyagi, "Information-constrained optimization: can adaptive
processing of gradients help?". They learn the optimum v with T queries at x = 0.
"""

import itertools
from collections.abc import Callable, Iterable

import numpy as np

from wzfl.arrays import Vector
from wzfl.errors import SettingsError
from wzfl.schemes import ClientState, Reply
from wzfl.schemes.rcd import Rcd
from wzfl_lab.problems import Reals


class Probe:
    """An oracle at x = 0 behind the `rcd` channel: all that a protocol can see of the problem."""

    def __init__(self, oracle: Callable[[], Vector], dim: int) -> None:
        self.dim, self.queries = dim, 0
        self._oracle, self._state = oracle, ClientState()
        self._channel = Rcd(dim=dim, budget_bits=Rcd.default_budget(dim))

    def means(self, coordinates: Iterable[int], queries: int) -> Reals:
        """Estimates of v at these coordinates, which share `queries` evenly."""
        wanted = list(coordinates)
        if (repeats := queries // len(wanted)) < 1:
            raise SettingsError(f"{queries} queries cannot cover {len(wanted)} coordinates")
        values = [self._query(i) for i, _ in itertools.product(wanted, range(repeats))]
        return np.asarray(np.reshape(values, (-1, repeats)).mean(axis=1) / -2)

    def _query(self, coordinate: int) -> float:
        self.queries += 1
        plan = self._channel.ask(self.queries, self.queries, 0, coordinate)
        payload = self._channel.encode(self._oracle(), plan, self._state)
        return self._channel.read(Reply(plan, payload))[1]


def adaptive(probe: Probe, block: int, queries: int) -> Reals:
    """Explore one coordinate of each block with half the queries, then exploit the best block."""
    representatives = probe.means(range(0, probe.dim, block), queries // 2)
    start = block * int(np.abs(representatives).argmax())
    estimate = np.zeros(probe.dim)
    estimate[start : start + block] = probe.means(range(start, start + block), queries // 2)
    return estimate


def non_adaptive(probe: Probe, block: int, queries: int) -> Reals:
    """Query all coordinates equally often, and keep the block with the most energy."""
    blocks = probe.means(range(probe.dim), queries).reshape(-1, block)
    estimate = np.zeros_like(blocks)
    best = np.square(blocks).sum(axis=1).argmax()
    estimate[best] = blocks[best]
    return estimate.ravel()
