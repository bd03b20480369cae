"""Planning, retrying and closing a round. There is no I/O and no clock here.

A driver calls `plan`, carries each plan to its client, passes the answers to `receive`, and calls
`close` when it will wait no longer. It repeats that until `close` returns a `Mean`.
"""

from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

import numpy as np

from wzfl.errors import PayloadError, RoundError
from wzfl.randomness import EVERYONE, stream_key, word
from wzfl.rounds.aggregation import Aggregation, Contribution, Mean, NextPhase
from wzfl.rounds.outliers import Magnitudes, OutlierScreen
from wzfl.schemes import Plan, Retry

Aggregate: TypeAlias = Callable[[int, int, Sequence[int]], Aggregation]
"""Starts the sum of one attempt, given its round, its number and its clients in ascending order."""

MOST_ATTEMPTS = 100


class RoundEngine:
    """A round is made of attempts, and an attempt of one or more phases.

    Args:
        quorum: The fewest contributions that close an attempt.
        sample: How many clients to draw, by `seed`, from those available. Default: all.
        first_attempt: Attempts are numbered from here, and no number is used twice.
        screen: Leaves out contributions that are wildly out of line.
    """

    def __init__(
        self,
        aggregate: Aggregate,
        *,
        quorum: int = 1,
        sample: int | None = None,
        seed: int = 0,
        first_attempt: int = 0,
        screen: OutlierScreen | None = None,
    ) -> None:
        self._aggregate, self._sample, self._seed, self._screen = aggregate, sample, seed, screen
        self.quorum = quorum
        self.round, self.attempt = 0, first_attempt - 1
        self.attempts = 0
        """How often this round has been tried."""
        self.phase = 0
        self.awaited: dict[int, Plan] = {}
        """The plans of the open phase that have no answer yet, by client."""
        self.outliers: dict[int, str] = {}
        """Who was left out when the last phase closed, and why."""
        self._aggregation: Aggregation | None = None
        self._failed: set[int] = set()
        self._added = 0
        self._suspects: list[Contribution] = []
        self._magnitudes: dict[int, Magnitudes] = {}

    @property
    def backoff(self) -> float:
        """Seconds to wait before a retry, so that a lasting fault floods neither link nor log."""
        return min(0.1 * max(self.attempts - 2, 0), 10)

    @property
    def reply_limit(self) -> int | None:
        return self._aggregation.reply_limit if self._aggregation else None

    def plan(self, round: int, available: Collection[int]) -> list[Plan]:
        """The plans of the next phase if one is due, and else those of a new attempt."""
        if round != self.round:
            self.round, self.attempts, self.phase, self._failed = round, 0, 0, set()
        if not self.phase:
            self.attempt += 1
            self.attempts += 1
            self._aggregation = self._aggregate(round, self.attempt, self._choose(available))
            self.awaited = {plan.client: plan for plan in self._aggregation.plans}
        self._added, self._suspects, self._magnitudes = 0, [], {}
        return list(self.awaited.values())

    def receive(self, contribution: Contribution) -> None:
        """Add an answer to the sum, or raise `PayloadError` with the reason not to."""
        client = contribution.plan.client
        if self._aggregation is None or client not in self.awaited:
            raise PayloadError("the reply was not asked for")
        self._aggregation.check(contribution)
        screen = self._screen if contribution.magnitudes else None
        if screen:
            self._magnitudes[client] = contribution.magnitudes
        if screen and screen.suspects(client, contribution.magnitudes):
            self._suspects.append(contribution)
        else:
            self._aggregation.add(contribution)
            self._added += 1
        del self.awaited[client]

    def close(self) -> Mean | NextPhase | Retry:
        """End the phase. Raises `RoundError` in place of the last `Retry` that a round may have."""
        outcome = self._finish()
        self._failed.update(self.awaited, self.outliers)
        if isinstance(outcome, NextPhase):
            self.phase += 1
            self.awaited = {plan.client: plan for plan in outcome.plans}
            return outcome
        self.phase, self.awaited, self._aggregation = 0, {}, None
        if isinstance(outcome, Retry) and self.attempts >= MOST_ATTEMPTS:
            raise RoundError(
                f"round {self.round} failed {self.attempts} times, last because {outcome.reason}"
            )
        return outcome

    def run(
        self, round: int, clients: Collection[int], answer: Callable[[Plan], Contribution | None]
    ) -> Mean:
        """A whole round, for clients that answer within a call. None stands for no answer."""
        while True:
            for plan in self.plan(round, clients):
                if contribution := answer(plan):
                    self.receive(contribution)
            if isinstance(outcome := self.close(), Mean):
                return outcome

    def _choose(self, available: Collection[int]) -> list[int]:
        """Those who have failed in this round are asked again only if they are needed."""
        sound = set(available) - self._failed if self._failed else available
        clients = sorted(sound if len(sound) >= self.quorum else available)
        if self._sample is None:
            return clients
        key = stream_key(self._seed, self.round, 0, EVERYONE, "sample")
        order = np.argsort(word(key, np.array(clients, np.uint64)))
        return sorted(clients[index] for index in order[: self._sample])

    def _finish(self) -> Mean | NextPhase | Retry:
        assert self._aggregation, "no attempt is open"
        self.outliers = self._screen.judge(self._magnitudes) if self._screen else {}
        while self._suspects:
            if (suspect := self._suspects.pop()).plan.client not in self.outliers:
                self._aggregation.add(suspect)
                self._added += 1
        if not self.phase and self._added < self.quorum:
            return Retry(f"only {self._added} of the {self.quorum} replies that it needs arrived")
        return self._aggregation.finish()
