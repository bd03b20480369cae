"""Both sides of `auto`, with no network between them."""

import itertools

import numpy as np
import pytest

from wzfl.schemes import ClientState, Reply, Retry, create_scheme


class Link:
    """A server and its clients, with every step of a round in the test's hands."""

    def __init__(self, dim, **settings):
        self.server, self.client = (create_scheme("auto", dim, **settings) for _ in range(2))
        self.states = {}
        self._attempts = itertools.count()

    def plan(self, clients):
        attempt = next(self._attempts)
        return self.server.plan(attempt + 1, attempt, sorted(clients))

    def reply(self, plan, update, weight=1.0):
        state = self.states.setdefault(plan.client, ClientState())
        payload = self.client.encode(np.asarray(update, np.float32), plan, state)
        assert 8 * len(payload) < self.server.budget_bits + 8
        self.server.check(plan, payload)
        return Reply(plan, payload, weight)

    def ask(self, updates):
        return [self.reply(plan, updates[plan.client]) for plan in self.plan(range(len(updates)))]

    def error(self, updates):
        """One round's squared error, times the clients, over a typical update's energy."""
        mean = self.server.decode(self.ask(updates))
        assert not isinstance(mean, Retry), mean
        return (
            np.square(mean - np.mean(updates, axis=0)).sum()
            / np.square(updates).sum()
            * len(updates) ** 2
        )


@pytest.fixture
def link():
    return Link


@pytest.fixture
def rng():
    return np.random.default_rng(0)
