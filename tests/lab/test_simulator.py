"""The simulator, alone and beside a networked run."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support.processes import SCHEME_FLAGS
from support.quadratic_site import DIM, point
from wzfl import PayloadError, SettingsError
from wzfl.config import make_settings
from wzfl_lab.problems import smooth_convex
from wzfl_lab.simulator import Simulation

START = {"w": np.zeros(DIM, np.float32)}


def train(client, step):
    """What quadratic_site.py does."""
    gradient = step.parameters["w"] - point(client)
    step.send_gradient({"w": gradient}, metrics={"loss": gradient @ gradient / 2})


def simulation(train=train, dropout=0, **settings):
    return Simulation(make_settings(**{"scheme": "none"} | settings), START, train, dropout=dropout)


def untimed(figures):
    return {name: value for name, value in figures.items() if name != "seconds"}


@pytest.mark.parametrize("scheme", ["auto", "wz-sgd"])
def test_the_model_and_every_byte_count_are_those_of_a_networked_run(federation, scheme):
    settings = {"clients": 3, "rounds": 8, "lr": 0.25, "seed": 7, **SCHEME_FLAGS[scheme]}
    processes = [federation.server(**settings), *map(federation.site, range(3))]
    out = federation.folder / "simulated"
    summary = simulation(out=out, **settings).run()
    for process in processes:
        process.succeeds()

    model = load_file(out / "model.safetensors")["w"]
    np.testing.assert_array_equal(model, federation.model()["w"])
    lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    assert list(map(untimed, lines)) == list(map(untimed, federation.lines()))
    assert untimed(summary["totals"]) == untimed(federation.summary()["totals"])
    assert {path.name for path in out.iterdir()} == {path.name for path in federation.out.iterdir()}


def test_ten_thousand_clients_drop_out_as_asked_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    problem = smooth_convex(16)
    settings = problem.settings(clients=10_000, rounds=2, scheme="wz-sgd", bits=4)
    first, second = problem.simulation(settings, dropout=0.2).rounds()

    assert first.clients == pytest.approx(8000, abs=200)
    assert len({*first.participants} & {*second.participants}) == pytest.approx(6400, abs=200)
    assert second.metrics["loss"] < first.metrics["loss"] / 2
    assert not any(tmp_path.iterdir())


def test_a_round_without_a_quorum_is_tried_again_but_not_forever():
    records = list(simulation(clients=4, rounds=20, dropout=0.4).rounds())
    assert min(record.clients for record in records) == 3
    assert max(record.attempts for record in records) > 1

    with pytest.raises(SettingsError, match=r"round 1 failed 100 times.*lower --dropout"):
        list(simulation(clients=40, dropout=0.95).rounds())


def test_a_seed_fixes_the_dropouts_and_the_private_coins():
    def model(seed):
        private = {"scheme": "ldp", "epsilon": 1, "norm_bound": 2}
        run = simulation(clients=8, rounds=5, seed=seed, dropout=0.2, **private)
        list(run.rounds())
        return run.model["w"].tolist()

    assert model(1) == model(1) != model(2)


def test_a_run_starts_from_a_file_and_can_be_extended(tmp_path):
    save_file({"w": np.ones(DIM, np.float32)}, tmp_path / "first.safetensors")
    settings = {"clients": 1, "lr": 0.5, "initial_model": tmp_path / "first.safetensors"}
    for rounds in (1, 3):
        run = simulation(rounds=rounds, out=tmp_path / "run", **settings)
        assert run.run()["totals"]["rounds"] == rounds
        expected = point(0) + (1 - point(0)) / 2**rounds
        np.testing.assert_allclose(run.model["w"], expected, atol=1e-6)

    other = make_settings(scheme="none", rounds=4, out=tmp_path / "run", **settings)
    with pytest.raises(SettingsError, match="choose another --out"):
        Simulation(other, {"w": np.zeros(2, np.float32)}, train).run()


def test_another_first_model_replaces_that_of_a_false_start(tmp_path):
    for name, value in ("wrong", 1), ("right", 2):
        save_file({"w": np.full(DIM, value, np.float32)}, tmp_path / name)
    settings = {"clients": 1, "rounds": 1, "lr": 0.5, "out": tmp_path / "run"}
    with pytest.raises(PayloadError, match="sent no update"):
        simulation(lambda *_: None, initial_model=tmp_path / "wrong", **settings).run()

    run = simulation(initial_model=tmp_path / "right", **settings)
    run.run()
    np.testing.assert_allclose(run.model["w"], (2 + point(0)) / 2, atol=1e-6)


def test_weights_and_buffers_are_averaged():
    def count(client, step):
        step.send_gradient({"w": [client]}, weight=1 + 2 * client, buffers={"n": [4.0 * client]})

    settings = make_settings(clients=2, rounds=1, scheme="none")
    run = Simulation(settings, {"w": [0.0]}, count, buffers={"n": [0.0]})
    (record,) = run.rounds()
    assert run.model == {"w": [-0.75], "n": [3]}
    assert 0 < record.traffic.uplink_buffer_bytes < record.traffic.uplink_bytes


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (lambda _, step: None, "sent no update"),
        (lambda _, step: step.send_gradient({"w": np.full(DIM, np.nan)}), "NaN"),
    ],
)
def test_a_faulty_update_names_its_round_and_client(faulty, message):
    with pytest.raises(PayloadError, match=f"round 1, site-0: .*{message}"):
        list(simulation(faulty, clients=2).rounds())


def test_the_command_supplies_the_problems_bounds(federation):
    flags = {"scheme": "wz-sgd", "clients": 16, "rounds": 30, "dim": 32, "dropout": 0.1}
    command = federation.wzfl("simulate", out=federation.out, **flags)
    command.succeeds()

    loss = federation.summary()["metrics"]["loss"]
    assert loss == pytest.approx(smooth_convex(32).gap(federation.model()["x"]))
    assert loss < federation.lines()[0]["loss"] / 10
    assert f"f(x) - f* = {loss:.3g}" in command.log


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"problem": "x"}, "choose one of smooth-convex"), ({"dropout": 1}, "--dropout must be")],
)
def test_the_command_refuses_bad_flags(federation, flags, message):
    federation.wzfl("simulate", clients=2, scheme="none", **flags).fails_with(message)


@pytest.mark.parametrize("lost", [{}, {"loss": np.nan}], ids=["absent", "nan"])
@pytest.mark.parametrize("diverged", [1, 3])
def test_a_model_without_a_loss_is_never_the_best(tmp_path, lost, diverged):
    scores = [{"loss": loss, "accuracy": 0.9} for loss in (0.3, 0.1, 0.2)]
    scores[diverged - 1] = {"accuracy": 0.5} | lost
    settings = make_settings(scheme="none", clients=1, rounds=3, evaluate_every=1, out=tmp_path)
    summary = Simulation(settings, START, train, evaluate=lambda _: scores.pop(0)).run()
    assert summary["best"] == {"round": 2, "metric": "loss", "value": 0.1}
