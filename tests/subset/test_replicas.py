"""The server's replica and a client's, driven by hand."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wzfl import PayloadError, SettingsError
from wzfl.compression.subset import preamble, runs
from wzfl.config import make_settings
from wzfl.model.layout import Layout, Role
from wzfl.model.replica import Replica
from wzfl.protocol.run_config import RunConfig
from wzfl.schemes import ClientState, Group, Reply, Retry

SHAPES = {"a": (40, 300), "b": (), "c": (9000,), "d": (0, 4), "e": (500, 2), "f": (6, 5, 3, 3)}
seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)


class Pair:
    def __init__(self, shapes=SHAPES, auxiliary=0, clients=2, **options):
        tensors = {Role.TRAINED: {name: np.zeros(shape, "f4") for name, shape in shapes.items()}}
        if auxiliary:
            tensors[Role.AUXILIARY] = {"control": np.zeros(auxiliary, "f4")}
        self.layout, self.options = Layout.describe(tensors, {}), options | {"clients": clients}
        self.server, self.client = self.replica(), self.replica()
        self.states, self.round, self.attempt = [ClientState() for _ in range(clients)], 0, 0
        self.rng = np.random.default_rng(0)

    def replica(self, model=None, state=None, **changes):
        config = RunConfig.of(make_settings(**self.options | changes), self.layout)
        model = np.zeros(self.layout.dim, "f4") if model is None else model
        return Replica(self.layout, config, model, {} if state is None else state)

    def updates(self):
        """Uneven, and with zeros."""
        values = self.rng.standard_normal((len(self.states), self.layout.dim), "f4")
        return values * (np.arange(self.layout.dim) % 7).astype("f4")

    def replies(self, updates):
        self.attempt += 1
        plans = self.server.scheme.plan(self.round + 1, self.attempt, range(len(updates)))
        encode = self.client.scheme.encode
        return [Reply(p, encode(updates[p.client], p, self.states[p.client])) for p in plans]

    def step(self, updates=None, lr=0.1):
        updates, mean = self.updates() if updates is None else updates, Retry("")
        while isinstance(mean, Retry):
            self.sent = self.replies(updates)
            for reply in self.sent:
                self.server.scheme.check(reply.plan, reply.payload)
            mean = self.server.scheme.decode(self.sent)
        self.round += 1
        broadcast = self.server.advance(mean, self.round, self.attempt, lr, len(updates))
        if broadcast is None:
            self.client.restore(self.server.snapshot())
        else:
            self.client.replay(broadcast, self.round, self.attempt)
        assert self.client.checksum == self.server.checksum
        assert self.client.model.tobytes() == self.server.model.tobytes()
        return broadcast


@pytest.mark.parametrize("bits", [0.1, 1.5])
@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "nesterov", "adam", "yogi"])
def test_a_late_joiner_steps_like_all_others_within_the_budgets(optimizer, bits):
    pair = Pair(optimizer=optimizer, bits=bits, downlink_bits=2 * bits, auxiliary=700)
    for round in range(12):
        if round == 5:
            pair.client, snapshot = pair.replica(), pair.server.snapshot()
            assert len(snapshot) <= pair.client.snapshot_limit
            pair.client.restore(snapshot)
        assert 8 * len(pair.step()) < 2 * bits * pair.layout.dim + 8
        assert all(8 * len(reply.payload) < bits * pair.layout.dim + 8 for reply in pair.sent)


@pytest.mark.parametrize(
    ("dim", "options", "up", "down"),
    [
        (10**6, {}, 250_000, 500_000),
        (1000, {}, 16_384, 32_768),
        (10**6, {"clients": 100, "sample": 10}, 500_000, 500_000),
        (10**6, {"clients": 10, "sample": 6}, 250_000, 500_000),
        (10**6, {"clients": 100, "sample": 10, "bits": 0.25}, 250_000, 500_000),
        (10**6, {"clients": 100, "sample": 10, "downlink_bits": 0.1}, 250_000, 100_000),
        (10**6, {"bits": 1}, 10**6, 2 * 10**6),
        (10**6, {"bits": 4}, 4 * 10**6, 2 * 10**6),
        (10**6, {"scheme": "none"}, 32 * 10**6, None),
    ],
)
def test_default_budgets(dim, options, up, down):
    config = Pair({"w": dim}, **options).server.config
    assert (config.budget_bits, config.downlink_budget) == (up, down)


def test_a_budget_that_is_too_small_names_one_that_works():
    with pytest.raises(SettingsError, match=r"--downlink-bits to at least 5\.12"):
        Pair({"w": 30}, downlink_bits=1)
    with pytest.raises(SettingsError, match="--budget-bits to at least 88"):
        Pair({"w": 3000}, budget_bits=50)
    for pair in Pair({"w": 30}, downlink_bits=5.12), Pair({"w": 3000}, budget_bits=88):
        pair.step()
        assert pair.server.model.any()


@pytest.mark.parametrize("options", [{"bits": 0.2}, {"bits": 0.2, "client_memory": False}], ids=str)
def test_the_steps_add_up_to_the_updates(options):
    """Quiet and loud weights alike, although half of them are zero in a costly pattern."""
    pair, rounds = Pair({"w": (100, 100)}, **options), 300
    loudness = np.repeat(np.float32([0.03, 1]), 5000)
    updates = loudness * (pair.rng.random((2, 10_000)) < 0.5) * np.float32([[1], [-0.2]])
    for _ in range(rounds):
        pair.step(updates, lr=1e-3)
    moved, wanted = (x.reshape(2, -1) for x in (pair.server.model, -updates.mean(0) * 0.3))
    assert (moved * wanted).sum(1) / (wanted * wanted).sum(1) == pytest.approx([1, 1], abs=0.1)


@pytest.mark.parametrize(("size", "density"), [(1e-4, 0.3), (1, 0.002)])
def test_momentum_carries_all_of_a_quiet_or_sparse_update(size, density):
    pair, total = Pair({"a": 100, "b": 20_000}, bits=0.5, optimizer="momentum", momentum=0.8), 0
    for round in range(100):
        update = size * (pair.rng.random(20_100) < density * (round < 70))
        update[:100] = 1
        pair.step(np.float32([update, update]), lr=1e-3)
        total += update[100:].sum()
    assert pair.server.model[100:].sum() == pytest.approx(-1e-3 * total / (1 - 0.8), rel=0.1)


def test_loud_rows_are_drawn_more_often():
    pair = Pair({"w": (200, 200)}, bits=0.1)
    loud = np.repeat(np.arange(200) % 10 == 0, 200)
    for _ in range(15):
        pair.step(pair.rng.standard_normal((2, 40_000), "f4") * np.where(loud, 30, 1).astype("f4"))
    subset = pair.server.subset
    assert loud[subset.indices[: subset.used]].mean() > 0.3


def test_under_adam_a_small_loud_tensor_is_drawn_often_and_a_quiet_one_as_usual():
    pair = Pair({"a": 1000, "b": 20_000, "c": 20_000}, bits=0.1, optimizer="adam")
    loudness = np.repeat(np.float32([30, 1, 1e-4]), [1000, 20_000, 20_000])
    for _ in range(10):
        pair.step(pair.rng.standard_normal((2, 41_000), "f4") * loudness)
    loud, usual, quiet = np.diff(pair.server.subset.bounds) / [1000, 20_000, 20_000]
    assert loud > 5 * usual and quiet > 0.8 * usual


@pytest.mark.parametrize(("bits", "piles_up"), [(0.5, False), (1, True)])
def test_the_noise_of_a_coarse_broadcast_is_taken_back(bits, piles_up):
    pair = Pair({"w": 20_000}, bits=0.5, downlink_bits=bits, client_memory=False)
    subset, state, errors = pair.server.subset, {}, []
    downlink = pair.server.config.create_downlink(subset)
    for round in range(1, 41):
        mean = pair.rng.standard_normal(subset.used, "f4")
        errors.append(downlink.encode(mean.copy(), round, round, state)[1] - mean)
    growth = np.square(sum(errors)).sum() / np.square(errors[0]).sum()
    assert growth > 30 if piles_up else growth < 3


@pytest.mark.parametrize(("optimizer", "least", "most"), [("sgd", 0.3, 0.6), ("nesterov", 0, 0.02)])
def test_zeros_that_come_and_go_take_bits_only_without_momentum(optimizer, least, most):
    pair = Pair({"w": 40_000}, optimizer=optimizer)
    updates = pair.rng.standard_normal((9, 2, 40_000), "f4") * (
        pair.rng.random((9, 1, 40_000)) < 0.9
    )
    for update in updates[:-1]:
        pair.step(update)
    payload = pair.replies(updates[-1])[0].payload
    head = preamble.read(payload[2:], pair.server.subset, np.uint64(0))
    assert least < head.length / len(payload) < most


def test_auxiliary_values_move_to_the_mean_past_the_optimizer():
    pair = Pair(bits=0.3, optimizer="momentum", auxiliary=2000)
    split, wanted = pair.layout.trained_dim, pair.rng.standard_normal(2000, "f4")
    for _ in range(80):
        updates = pair.updates()
        updates[:, split:] = pair.server.model[split:] - wanted
        pair.step(updates, lr=1e-6)
    assert np.square(pair.server.model[split:] - wanted).mean() < 0.1


@pytest.mark.parametrize("domain", ["ball_radius", "box_radius"])
def test_compressed_steps_stay_in_the_domain(domain):
    pair = Pair(bits=0.2, **{domain: 0.5})
    for _ in range(3):
        assert pair.step() is not None
        model = pair.client.model.astype(float)
        reach = np.linalg.norm(model) if domain == "ball_radius" else np.abs(model).max()
        assert reach == pytest.approx(0.5, rel=1e-6)


def test_a_float32_downlink_carries_little_beside_the_model():
    pair = Pair({"w": (300, 300)}, downlink_bits=32, optimizer="adam")
    assert [pair.step() for _ in range(3)] == [None] * 3
    assert len(pair.server.shared_state()) < 0.1 * pair.server.model.nbytes


@pytest.mark.parametrize("bits", [0.5, 2])
def test_a_run_resumes_under_another_budget(bits):
    pair = Pair(bits=0.2, optimizer="momentum")
    for _ in range(3):
        pair.step()
    velocity = pair.server.state["velocity"].copy()
    pair.server = pair.replica(pair.server.model, pair.server.state, bits=bits)
    pair.client = pair.replica(bits=bits)
    pair.client.restore(pair.server.snapshot())
    assert np.array_equal(pair.client.state["velocity"], velocity)
    pair.step()


def test_a_model_that_lagged_in_release_0_1_0_catches_up_with_its_target():
    pair = Pair({"w": 5}, bits=1000)
    pair.server = pair.replica(state={"target": np.ones(5, "f4")})
    assert pair.step(np.zeros((2, 5), "f4")) is None
    assert pair.client.model.tolist() == [1] * 5
    assert pair.step() is not None


@pytest.mark.parametrize("bits", [0.25, 2])
def test_clients_that_agree_form_wyner_ziv_groups(bits):
    pair, grouped = Pair({"w": 16_384}, clients=32, bits=bits), 0
    for _ in range(12):
        common = pair.rng.standard_normal(16_384, "f4")
        pair.step(common + pair.rng.standard_normal((32, 16_384), "f4") / 100)
        grouped += any(reply.plan.group == Group.WYNER_ZIV for reply in pair.sent)
    assert grouped >= 6


def test_a_client_that_lost_its_shift_costs_one_retry():
    pair = Pair({"w": 20_000}, bits=0.5)
    apart = pair.rng.standard_normal(20_000, "f4") * np.float32([[1], [-1]])
    for _ in range(40):
        pair.step(apart)
    before, attempts = pair.server.model.copy(), pair.attempt
    pair.step(apart)
    assert np.abs(pair.server.model - before).max() < 0.01  # the shifts cancel exactly
    pair.states[0] = ClientState()
    pair.step(apart)
    assert pair.attempt == attempts + 3


def test_an_update_that_did_not_count_does_not_linger():
    pair = Pair(bits=0.2)
    pair.step()
    wild = pair.updates() * np.float32([[1], [1e9]])
    mean = pair.server.scheme.decode(pair.replies(wild)[:1])
    pair.round += 1
    pair.client.replay(pair.server.advance(mean, 2, pair.attempt, 0.1), 2, pair.attempt)
    pair.step()
    assert np.abs(pair.server.model).max() < 1000


@seeded
@given(st.lists(st.integers(1, 70_000) | st.integers(1, 3), max_size=12), st.booleans())
def test_runs_of_flags_come_back(lengths, first):
    flags = np.repeat((np.arange(len(lengths)) + first) % 2 == 1, np.int64(lengths))
    data = runs.encode(flags)
    decoded, length = runs.decode(data + b"\xff", flags.size)
    assert length == len(data) and np.array_equal(decoded, flags)


@pytest.fixture(scope="module")
def recorded():
    pair = Pair(bits=0.1, downlink_bits=0.2)
    updates, before = pair.updates(), pair.server.snapshot()
    updates[:, :12_000] *= 1e4
    return pair, before, pair.step(updates)


@seeded
@given(st.data())
def test_damaged_bytes_are_refused_or_harmless(recorded, data):
    def damaged(payload):
        at = data.draw(st.integers(0, 30) | st.integers(0, len(payload)))
        rest = data.draw(st.sampled_from([b"", payload[at + 1 :]]))
        return payload[:at] + data.draw(st.binary(max_size=1)) + rest

    pair, before, broadcast = recorded
    replica, plan = pair.replica(), pair.sent[0].plan
    replica.restore(before)
    with suppress(PayloadError):
        replica.scheme.check(plan, payload := damaged(pair.sent[0].payload))
        assert np.isfinite(replica.scheme.decode([Reply(plan, payload)])).all()
    with suppress(PayloadError):
        replica.replay(damaged(broadcast), 1, 1)
    assert np.isfinite(replica.model).all()


def test_a_step_leaves_the_mean_of_another_scheme_as_it_was():
    """A user's scheme may return an array that it keeps."""
    mean = np.ones(5, "f4")
    Pair({"w": 5}, scheme="none").server.advance(mean, 1, 1, lr=0.1)
    assert mean.tolist() == [1] * 5
