"""Weights that no client moves stay put, and quiet ones are not drowned by loud ones."""

import numpy as np
import pytest

from support.quadratics import descend, ones
from wzfl.config import make_settings
from wzfl_lab.simulator import Simulation

RATES = [
    *({}, {"bits": 0.1}, {"bits": 1}, {"bits": 6}, {"downlink_bits": 32}),
    *(
        {"optimizer": "adam"},
        {"optimizer": "nesterov"},
        {"bits": 0.5, "downlink_bits": 0.5, "sample": 1},
    ),
]


@pytest.mark.parametrize("settings", RATES, ids=str)
def test_weights_that_no_client_moves_stay_exactly_as_they_are(settings):
    rng = np.random.default_rng(0)
    curvatures = {
        "pruned": (rng.random((100, 200)) < 0.5) * ones(100, 200),
        "embedding": (rng.random((400, 1)) < 0.3) * ones(400, 24),
        "unused": 0 * ones(50, 50),
        "scalar": 0 * ones(),
    }
    lr = 0.2 if "optimizer" in settings else 0.5
    result = descend(curvatures, spread=0.1, lr=lr, rounds=60, **settings)
    for name, curvature in curvatures.items():
        still = np.asarray(curvature == 0)
        assert np.array_equal(result.errors[name][still], -result.optimum[name][still])
    assert np.square(result.errors["pruned"][curvatures["pruned"] != 0]).mean() < 0.1
    for record in result.records:
        assert 8 * record.max_payload_bytes < record.budget_bits + 8


@pytest.mark.parametrize("bits", [0.25, 1])
def test_zeros_hold_round_by_round_and_bar_no_weight_for_later(bits):
    """Each client moves another random tenth of the weights in each round."""
    masks = np.random.default_rng(0).random((41, 2, 20_000)) < 0.1

    def train(client, step):
        step.send_gradient({"w": masks[step.number, client] * np.float32(-1)})

    settings = make_settings(clients=2, rounds=40, bits=bits, downlink_bits=2 * bits)
    before = np.zeros(20_000, np.float32)
    simulation = Simulation(settings, {"w": before}, train)
    for record in simulation.rounds():
        after, still = simulation.model["w"], ~masks[record.round].any(0)
        assert np.array_equal(after[still], before[still])
        before = after
    assert before.mean() == pytest.approx(40 * 0.1, rel=0.25)


@pytest.mark.parametrize("optimizer", ["momentum", "adam"])
def test_weights_that_stop_come_to_rest_under_momentum(optimizer):
    def train(client, step):
        gradient = np.random.default_rng([step.number, client]).standard_normal(20_000)
        gradient[:: 2 if step.number > 10 else 20_000] = 0
        step.send_gradient({"w": gradient})

    settings = make_settings(clients=2, rounds=90, optimizer=optimizer, momentum=0.5, bits=0.5)
    simulation = Simulation(settings, {"w": np.zeros(20_000, np.float32)}, train)
    *_, before, after = (simulation.model["w"] for r in simulation.rounds() if r.round % 30 == 0)
    assert np.abs(after - before)[::2].max() < 1e-6
    assert np.abs(after - before)[1::2].mean() > 0.01


@pytest.mark.parametrize("bits", [None, 0.1, 1])
def test_a_tiny_quiet_tensor_is_coded_at_its_own_scale(bits):
    curvatures = {"a": ones(100, 150), "b": ones(3), "c": ones(150, 100)}
    result = descend(curvatures, sizes={"b": 1e-3}, noise=0.1, lr=0.2, bits=bits, rounds=60)
    assert np.abs(result.errors["b"]).max() < 0.2e-3


def test_a_tensor_that_wakes_up_does_not_disturb_its_neighbours():
    def train(client, step):
        late = 1e-8 if step.number < 30 else 1
        rng = np.random.default_rng([step.number, client])
        step.send_gradient({name: scale * rng.standard_normal(10_000) for name, scale in
                            [("a", 1), ("b", late), ("c", 1)]})  # fmt: skip

    first = {name: np.zeros(10_000, np.float32) for name in "abc"}
    simulation = Simulation(make_settings(clients=2, rounds=32), first, train)
    assert len(list(simulation.rounds())) == 32
    assert all(np.abs(simulation.model[name]).max() < 500 for name in "ac")
    assert simulation.model["b"].std() > 0.3


BADLY_SCALED = {
    "tensors": {"loud": 1e3 * ones(150, 100), "quiet": 1e-3 * ones(150, 100)},
    "columns": {"w": ones(150, 1) * 10 ** np.random.default_rng(1).uniform(-4, 0, 200)},
    "weights": {"w": 10 ** np.random.default_rng(2).uniform(-3, 0, 30_000)},
}


@pytest.mark.parametrize("name", BADLY_SCALED)
def test_adam_copes_with_badly_scaled_problems(name):
    settings = {"optimizer": "adam", "lr": 0.1, "schedule": "cosine", "rounds": 300, "noise": 0.3}
    coded, exact = (descend(BADLY_SCALED[name], scheme=s, **settings) for s in ("auto", "none"))
    assert coded.error < 2 * exact.error
