"""The error, the groups and the wrap alarm of `wz-sgd`."""

import itertools
import re
import struct
from dataclasses import replace

import numpy as np
import pytest

from wzfl import MeanEstimator, PayloadError, SettingsError
from wzfl.schemes import ClientState, Group, Plan, Reply, Retry, create_scheme


def directions(rng, *shape):
    vectors = rng.standard_normal(shape)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def estimator(dim, clients, bits, norm=100, deviation=1):
    return MeanEstimator(dim, clients, "wz-sgd", bits, norm_bound=norm, deviation_bound=deviation)


def scheme(dim=64, budget=256, **options):
    options = {"norm_bound": 1, "deviation_bound": 0.1} | options
    return create_scheme("wz-sgd", dim, budget_bits=budget, **options)


def replies_to(wz, plans, updates):
    return [Reply(p, wz.encode(updates[p.client], p, ClientState())) for p in plans]


@pytest.mark.parametrize(("ratio", "ratq_error"), [(10, 360), (100, 42_000)])
def test_the_error_follows_sigma_while_that_of_ratq_follows_the_norm(ratio, ratq_error):
    def scaled_error(estimator):
        rng, errors = np.random.default_rng(0), []
        for _ in range(4):
            truth = directions(rng, 256) * (ratio - 1)
            estimate = estimator.step(truth + directions(rng, 2048, 256))
            assert max(map(len, estimate.payloads)) <= 32
            errors.append(2048 * np.sum((estimate.mean - truth) ** 2))
        return np.mean(errors)

    assert scaled_error(estimator(256, 2048, 1, norm=ratio)) <= 12
    ratq = MeanEstimator(256, 2048, "ratq", 1, norm_bound=ratio)
    assert scaled_error(ratq) == pytest.approx(ratq_error, rel=0.15)


def test_groups_are_redrawn_and_cover_every_block():
    wz, clients = scheme(budget=128), [2, 3, 5, 7, 11, 13, 17]
    rounds = [wz.plan(1, attempt, clients) for attempt in range(700)]
    for plans in rounds:
        assert [plan.client for plan in plans] == clients
        blocks = [plan.parameters[0] for plan in plans if plan.group == Group.SIDE]
        assert sorted(blocks) == [0, 1, 2]
    in_side = np.mean([[plan.group == Group.SIDE for plan in plans] for plans in rounds], axis=0)
    np.testing.assert_allclose(in_side, 3 / 7, atol=0.07)


@pytest.mark.parametrize("clients", [2, 3, 4, 5])
def test_weights_are_exactly_unbiased_over_the_draw_of_the_groups(clients):
    wz, rng = scheme(dim=4, budget=64, deviation_bound=1), np.random.default_rng(0)
    updates, weights = directions(rng, clients, 4).astype(np.float32), 3.0 ** np.arange(clients)
    plans, means = wz.plan(1, 0, range(clients)), []
    for order in itertools.permutations(range(clients)):
        drawn = [replace(plan, client=client) for plan, client in zip(plans, order, strict=True)]
        replies = replies_to(wz, drawn, updates)
        means.append(wz.decode([replace(r, weight=weights[r.plan.client]) for r in replies]))
    truth = np.average(updates, axis=0, weights=weights)
    np.testing.assert_allclose(np.mean(means, axis=0), truth, atol=0.015)


def test_unequal_weights_do_not_bring_back_the_norm():
    rng, wz = np.random.default_rng(0), estimator(32, 16, 8, norm=1000)
    updates, weights = 990 * directions(rng, 32) + directions(rng, 16, 32), np.arange(1, 17)
    truth = np.average(updates, axis=0, weights=weights)
    assert np.linalg.norm(wz.step(updates, weights).mean - truth) < 1


def test_missing_replies_give_a_retry_or_a_sound_mean():
    wz = scheme(dim=1024, budget=4096, norm_bound=1, deviation_bound=0.1)
    updates = np.tile(directions(np.random.default_rng(0), 1024), (40, 1)).astype(np.float32)
    replies = replies_to(wz, wz.plan(1, 0, range(40)), updates)
    first, second = (
        [r for r in replies if r.plan.parameters == struct.pack("<I", block)] for block in (0, 1)
    )
    coded = [reply for reply in replies if reply.plan.group == Group.WYNER_ZIV]
    assert "Wyner-Ziv group" in wz.decode(first + second).reason
    assert "block 1" in wz.decode(first + coded).reason
    assert "too few side clients" in wz.decode(first[:1] + second[:1] + coded).reason
    assert np.linalg.norm(wz.decode(first[:7] + second[:7] + coded) - updates[0]) < 0.2


@pytest.mark.parametrize("clients", [1, 3, 4, 5])
def test_a_round_planned_for_too_few_clients_still_covers_the_blocks_first(clients):
    wz = scheme(budget=128)
    replies = replies_to(wz, wz.plan(1, 0, range(clients)), np.zeros((5, 64), np.float32))
    assert isinstance(wz.decode(replies), Retry) == (clients <= 3)


@pytest.mark.parametrize("violators", [1, 4, None], ids=["one", "some", "all"])
@pytest.mark.parametrize("distance", [8, 20, 50])
@pytest.mark.parametrize(
    ("dim", "clients", "bits"), [(1, 2, None), (3, 9, 8), (256, 64, 1), (300, 64, 4), (650, 5, 4)]
)
def test_a_small_sigma_is_noticed_and_the_suggestion_works(dim, clients, bits, distance, violators):
    def train(deviation):
        rng, wz = np.random.default_rng(0), estimator(dim, clients, bits, deviation=deviation)
        for _ in range(25):
            strays = directions(rng, clients, dim)
            strays[:violators] *= distance * max(1, dim / 256)
            wz.step(10 * directions(rng, dim) + strays)

    with pytest.raises(SettingsError, match="mean would be wrong") as raised:
        train(1)
    train(float(re.search(r"--deviation-bound to (\S+)$", str(raised.value))[1]))


def test_a_gross_violation_stops_the_first_round():
    with pytest.raises(SettingsError, match=r"some by about 5\d\)"):
        estimator(256, 64, 2).step(50 * directions(np.random.default_rng(0), 64, 256))


def test_a_moderate_violation_gets_a_close_suggestion():
    with pytest.raises(SettingsError, match=r"to 1?\d\.\d+$"):
        estimator(256, 64, 4).step(5 * directions(np.random.default_rng(0), 64, 256))


@pytest.mark.parametrize("shape", ["opposite", "own block"])
@pytest.mark.parametrize(
    ("dim", "clients", "budget"), [(1, 2, 8), (2, 2, 64), (3, 6, 8), (16, 4, 40), (96, 2, 480)]
)
def test_a_true_sigma_raises_no_alarm_however_the_updates_lie(dim, clients, budget, shape):
    if shape == "opposite":
        strays = np.outer((-1) ** np.arange(clients), np.ones(dim) / np.sqrt(dim))
    else:
        strays = np.eye(dim)[np.linspace(0, dim - 1, clients).astype(int)]
    wz = MeanEstimator(dim, clients, "wz-sgd", budget_bits=budget, norm_bound=15, deviation_bound=1)
    means = np.array([wz.step(strays + 1).mean for _ in range(1500)])
    noise = means.std(axis=0) / np.sqrt(len(means))
    assert np.all(np.abs(means.mean(axis=0) - strays.mean(axis=0) - 1) < 4.5 * noise)


def test_each_minimum_that_an_error_names_is_the_least_that_works():
    with pytest.raises(SettingsError, match=r"--budget-bits to at least 5$"):
        scheme(budget=4)
    with pytest.raises(SettingsError, match=r"bits to at least 110, or --clients to at least 128"):
        scheme(budget=5).check_clients(7)
    for budget, clients in [(110, 7), (5, 128)]:
        scheme(budget=budget).check_clients(clients)
        for short in [(budget, clients - 2), (max(5, budget - 1), clients - 1)]:
            with pytest.raises(SettingsError):
                scheme(budget=short[0]).check_clients(short[1])
    with pytest.raises(SettingsError, match="--clients to at least 2"):
        scheme().check_clients(1)
    with pytest.raises(SettingsError, match="--deviation-bound to at least 1e-05"):
        scheme(deviation_bound=1e-6)
    scheme(deviation_bound=1e-5)


@pytest.mark.parametrize(
    ("group", "parameters"),
    [
        (Group.PLAIN, b""),
        (Group.SIDE, struct.pack("<I", 2)),
        (Group.WYNER_ZIV, struct.pack("<d", 0)),
        (Group.WYNER_ZIV, struct.pack("<d", np.nan)),
    ],
)
def test_a_malformed_plan_is_refused(group, parameters):
    with pytest.raises(PayloadError, match="the plan"):
        scheme().encode(np.zeros(64, np.float32), Plan(1, 0, 0, group, parameters), ClientState())
