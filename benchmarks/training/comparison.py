"""Every measurement of one job, each as a mean over seeds."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from benchmarks.training.jobs import JOBS
from benchmarks.training.rival_runs import measure_rival
from benchmarks.training.runs import Outcome, measure
from benchmarks.training.tuning import ServerOptimizer, tune
from benchmarks.workloads import log

RIVALLED_JOBS = ("cnn", "lm")
FLOAT32 = 32

_RIVAL_RATES = (0.25, 0.1)
_OUR_RATES = (None, 0.12, 0.048, 0.022)
"""After the default, each is that of both directions, which gets the most from few bytes."""
_RATE_FOR_TWICE_THE_ROUNDS = {"cnn": 0.024, "lm": 0.04}

Run: TypeAlias = Callable[[int, ServerOptimizer], Outcome]
"""From a seed and the server's optimizer."""


class Point(NamedTuple):
    bits: float | None
    """The uplink's rate, or None for the default."""
    rounds: int
    server: ServerOptimizer
    outcomes: list[Outcome]

    @property
    def loss(self) -> float:
        return fmean(outcome.loss for outcome in self.outcomes)

    @property
    def bytes(self) -> float:
        return fmean(outcome.bytes for outcome in self.outcomes)


class Cost(NamedTuple):
    """`auto` against float32, when nothing else about the job changes."""

    job: str
    float32: Point
    auto: list[Point]


class Contest(NamedTuple):
    """`auto` against the rivals, when each has the server's step size tuned for each rate."""

    job: str
    float32: Point
    auto: list[Point]
    rivals: dict[str, list[Point]]

    def lead(self, rival: Point) -> float | None:
        """The rival's bytes over those on which `auto` reaches its loss, if it does at all.

        Between two measured rates, the loss is taken as linear in the logarithm of the bytes.
        """
        curve = sorted((point.loss, math.log(point.bytes)) for point in self.auto)
        losses, log_bytes = zip(*curve, strict=True)
        if rival.loss < losses[0]:
            return None
        return rival.bytes / math.exp(np.interp(rival.loss, losses, log_bytes))


class Comparison:
    def __init__(self, job: str, seeds: Sequence[int]) -> None:
        self._job, self._seeds = job, seeds
        self._rounds = JOBS[job].default_rounds
        self._server = ServerOptimizer(JOBS[job].server["optimizer"], JOBS[job].server["lr"])

    def cost(self) -> Cost:
        def point(bits: float | None, rounds: int = self._rounds) -> Point:
            return self._point(
                bits, rounds, self._server, self._ours(bits, rounds, downlink_ratio=2)
            )

        auto = [point(None), point(0.1)]
        if rate := _RATE_FOR_TWICE_THE_ROUNDS.get(self._job):
            auto.append(point(rate, 2 * self._rounds))
        return Cost(self._job, point(FLOAT32), auto)

    def contest(self, rivals: Sequence[str]) -> Contest:
        def ours(bits: float | None) -> Point:
            return self._tuned(bits, self._ours(bits, self._rounds, 1), [self._server])

        theirs = {name: [self._rival(name, bits) for bits in _RIVAL_RATES] for name in rivals}
        return Contest(self._job, ours(FLOAT32), list(map(ours, _OUR_RATES)), theirs)

    def _ours(self, bits: float | None, rounds: int, downlink_ratio: int) -> Run:
        rates: dict[str, Any] = (
            {"bits": bits, "downlink_bits": downlink_ratio * bits} if bits else {}
        )
        settings = {"scheme": "none"} if bits == FLOAT32 else rates
        return lambda seed, server: measure(self._job, seed, rounds, **settings, **server._asdict())

    def _rival(self, name: str, bits: float) -> Point:
        starts = {self._server}
        if name == "SparseLoCo":  # its recipe has error feedback in place of the server's momentum
            starts.add(ServerOptimizer("sgd", 1.0))
        return self._tuned(bits, partial(measure_rival, self._job, name, bits), starts)

    def _tuned(self, bits: float | None, run: Run, starts: Iterable[ServerOptimizer]) -> Point:
        def loss(server: ServerOptimizer) -> float:
            return run(self._seeds[0], server).loss

        best = min((tune(start, loss) for start in starts), key=loss)
        return self._point(bits, self._rounds, best, run)

    def _point(self, bits: float | None, rounds: int, server: ServerOptimizer, run: Run) -> Point:
        point = Point(bits, rounds, server, [run(seed, server) for seed in self._seeds])
        log.info("%s: loss %.4f on %.2f MB", self._job, point.loss, point.bytes / 1e6)
        return point
