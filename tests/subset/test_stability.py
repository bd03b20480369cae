"""Compression never makes training diverge, and leaves no floor under its error."""

import logging
from random import Random

import numpy as np
import pytest

from support.quadratics import descend, ones


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "momentum", "lr": 1},
        {"optimizer": "momentum", "lr": 1, "bits": 1},
        {"optimizer": "momentum", "lr": 1, "downlink_bits": 32},
        {"optimizer": "momentum", "lr": 1, "scheme": "none", "downlink_bits": 1},
        {"optimizer": "momentum", "lr": 1, "bits": 0.5, "downlink_bits": 0.5, "sample": 1},
        {"lr": 1.8},
        {"lr": 1.8, "clients": 30, "sample": 2},
    ],
    ids=str,
)
def test_steps_that_are_stable_in_float32_stay_so(settings):
    assert descend({"w": ones(30_000)}, rounds=120, **settings).error < 0.01


def random_problem(seed):
    """A quadratic whose steepest direction is up to 95% of what its optimizer can bear."""
    choose, rng, dim = Random(seed), np.random.default_rng(seed), 8000
    optimizer = ["sgd", "momentum", "nesterov", "adam", "yogi"][seed % 5]
    beta = choose.choice([0.5, 0.8, 0.9])
    edge = {"momentum": 2 + 2 * beta, "nesterov": (2 + 2 * beta) / (1 + 2 * beta)}.get(optimizer, 2)
    kind = choose.choice(["even", "spread", "few steep", "steep subspace"])
    if kind == "steep subspace":
        basis = np.linalg.qr(rng.standard_normal((dim, 40)))[0].astype(np.float32)
        curvature = (dim,), lambda error: 0.1 * error + 0.9 * (basis @ (error @ basis))
    else:
        curvature = {
            "even": np.ones(dim),
            "spread": 10 ** rng.uniform(-1, 0, dim),
            "few steep": np.where(rng.random(dim) < choose.choice([0.003, 0.03]), 1, 0.1),
        }[kind].astype(np.float32)
    adaptive = optimizer in ("adam", "yogi")
    settings = {
        "optimizer": optimizer,
        "momentum": beta,
        "lr": choose.uniform(0.03, 0.3) if adaptive else edge * choose.uniform(0.1, 0.95),
        "schedule": "cosine" if adaptive else "constant",
        "bits": choose.choice([0.15, 0.25, 0.5, 1, 2]),
        "clients": choose.choice([1, 2, 3]),
        "client_memory": choose.random() < 0.7,
    }
    settings["downlink_bits"] = settings["bits"] * choose.choice([1, 2, 2])
    return {"w": curvature}, settings | {"seed": seed}


@pytest.mark.parametrize("seed", range(20))
def test_wherever_float32_converges_auto_does(seed):
    curvatures, settings = random_problem(seed)
    shared = {name: settings[name] for name in ("optimizer", "momentum", "lr", "schedule")}
    assert descend(curvatures, scheme="none", clients=1, rounds=150, **shared).error < 0.01
    assert descend(curvatures, rounds=400, **settings).error < 0.1


def test_a_few_steep_weights_do_not_escape_the_guard():
    curvature = np.where(np.arange(30_000) < 5, 1.5, 0.03).astype(np.float32)
    assert descend({"w": curvature}, optimizer="momentum", lr=1, rounds=200).error < 1e-3


def test_the_log_names_the_flag_when_steps_stay_short(caplog):
    with caplog.at_level(logging.WARNING):
        records = descend({"w": ones(30_000)}, optimizer="momentum", lr=1, rounds=30).records
    assert 0.03 < records[-1].to_line()["step_factor"] < 0.2
    assert caplog.text.count("raise --bits for longer steps") == 1


def test_noisy_updates_on_a_flat_loss_keep_their_steps(caplog):
    result = descend({"w": 1e-4 * ones(30_000)}, noise=30, optimizer="nesterov", lr=1)
    assert np.mean([record.figures["step_factor"] for record in result.records]) > 0.95
    assert not caplog.text


@pytest.mark.parametrize("bits", [None, 1])
def test_unlike_clients_reach_their_common_optimum(bits):
    assert descend({"w": ones(30_000)}, spread=2, lr=0.5, bits=bits).error < 1e-6


def test_shifts_survive_clients_that_miss_rounds():
    result = descend({"w": ones(30_000)}, spread=0.3, lr=0.3, dropout=0.02, clients=5)
    assert result.error < 0.01


def test_a_small_model_trains_as_if_uncompressed():
    settings = {"optimizer": "momentum", "lr": 0.5, "rounds": 30, "spread": 1}
    coded, exact = (descend({"w": ones(1000)}, scheme=s, **settings) for s in ("auto", "none"))
    np.testing.assert_allclose(coded.errors["w"], exact.errors["w"], atol=0.01)
    assert {record.figures["step_factor"] for record in coded.records} == {1}
