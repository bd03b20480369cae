"""Real clients as threads of the test, which can be held at any round and made to misbehave."""

import math
from threading import Condition, Thread

import numpy as np

from support.processes import PATIENCE, wait_for
from support.quadratic_site import DIM, point
from wzfl_client import join


class Site(Thread):
    """Pulls the model toward its own point, like quadratic_site.py, up to round `last_round`."""

    def __init__(self, server, index, dim=DIM, last_round=math.inf, stormy_rounds=0, **options):
        super().__init__(name=f"site-{index}", daemon=True)
        self.membership = join(
            server, self.name, {"w": np.zeros(dim, np.float32)}, patience=PATIENCE, **options
        )
        self._target, self._stormy_rounds = point(index, dim), stormy_rounds
        self.spoil = dict
        """Changes the arguments of the next `send_gradient`."""
        self.rounds = []
        """The number of every step so far."""
        self.error = None
        self._last_round, self._gate = last_round, Condition()
        self.start()

    def run(self):
        try:
            for step in self.membership:
                self.rounds.append(step.number)
                with self._gate:
                    self._gate.wait_for(lambda: self.rounds[-1] <= self._last_round)
                spoil, self.spoil = self.spoil, dict
                gradient, metrics = {"w": self.gradient(step)}, {"made_for": step.number}
                step.send_gradient(**spoil(gradient=gradient, metrics=metrics))
        except Exception as error:
            self.error = error

    def gradient(self, step):
        """In a stormy round all sites feel one strong gust, which is what groups are good at."""
        gradient = step.parameters["w"] - self._target
        if step.number <= self._stormy_rounds:
            gradient += np.random.default_rng([step.number, 1]).standard_normal(gradient.size)
        return gradient

    def allow(self, last_round=math.inf):
        with self._gate:
            self._last_round = last_round
            self._gate.notify()

    def reaches(self, round):
        wait_for(lambda: self.error or round in self.rounds, lambda: f"{self.name} in {round}")
        assert not self.error

    def ends(self):
        """Wait for the loop to end, and return its error, if any."""
        self.join(PATIENCE)
        assert not self.is_alive(), f"{self.name} hangs"
        return self.error

    def ends_on(self, model):
        assert not self.ends()
        np.testing.assert_array_equal(self.membership.parameters["w"], model)
