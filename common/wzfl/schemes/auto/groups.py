"""One attempt with Wyner-Ziv groups, as the server sees it.

Each client of the side group sends one slice of its update, finely. That shows what is new in all
updates alike. With each client's record, it is the guess against which the others are decoded.
"""

import struct
from collections.abc import Sequence

import numpy as np

from wzfl import codec
from wzfl.arrays import Vector
from wzfl.codec import Message, modulo
from wzfl.codec.stripes import Stripes
from wzfl.errors import PayloadError
from wzfl.randomness import permutation
from wzfl.schemes.auto.advisor import Forecast
from wzfl.schemes.base import Group, Plan, Retry

_SLICE = struct.Struct("<QQ")


def read_slice(plan: Plan, dim: int) -> slice:
    if len(plan.parameters) == _SLICE.size:
        start, stop = _SLICE.unpack(plan.parameters)
        if start < stop <= dim:
            return slice(start, stop)
    raise PayloadError("the plan names no slice of the update for the side group")


def assign(
    forecast: Forecast, stripes: Stripes, clients: Sequence[int], key: np.uint64
) -> dict[int, tuple[Group, bytes]]:
    """The group and parameters of each client that has one. The side group is drawn afresh."""
    known = [client for client in clients if forecast.knows(client)]
    side = forecast.copies * forecast.slices
    if len(known) <= max(side, len(clients) / 2):
        return {}
    drawn = [known[index] for index in permutation(key, len(known))]
    misses = forecast.usual * np.array(list(map(forecast.habit, drawn)))

    cuts = stripes.edges[-1] * np.arange(forecast.slices + 1) // forecast.slices
    roles, common = {}, np.zeros(len(stripes.sizes))
    for index, client in enumerate(drawn[:side]):
        start, stop = cuts[index // forecast.copies :][:2]
        roles[client] = Group.SIDE, _SLICE.pack(start, stop)
        covered = np.diff(stripes.edges.clip(start, stop))
        # A plain payload's noise is about the same for each value, whatever its stripe.
        noise = (covered / stripes.sizes) @ forecast.side_noise / (stop - start)
        common += covered * (misses[index] / stripes.sizes + noise) / forecast.copies**2
    for client, periods in zip(
        drawn[side:], stripes.write_periods(misses[side:] + common), strict=True
    ):
        roles[client] = Group.WYNER_ZIV, periods
    return roles


def decode(
    forecast: Forecast,
    stripes: Stripes,
    side: Sequence[tuple[Plan, Message]],
    rest: Sequence[tuple[Plan, Message]],
    mean: Vector,
) -> Retry | None:
    """Add both groups' shares to the mean, and move their records on."""
    if not rest:
        return Retry("no client of the Wyner-Ziv group answered")
    common = _find_common(forecast, side, mean.size) if forecast.copies else codec.NOTHING
    if common is None:
        return Retry("the side group left part of the update uncovered")

    # The Wyner-Ziv group is a random sample of the clients, and stands in for the side group.
    stand_in = 1 + len(side) / len(rest)
    jobs = [(stripes.read_periods(plan.parameters), message) for plan, message in rest]
    jobs += [(jobs[0][0], message._replace(payload=b"")) for _, message in side]

    def decode_stretch(start: int, stop: int) -> bool:
        return all(
            modulo.read_stripes(
                np.frombuffer(payload, np.uint8), periods, key, start, stop,
                forecast.gains, common, (share, share * stand_in), mean, *reference, sketch,
            )
            for periods, (payload, key, reference, share, sketch) in jobs
        )  # fmt: skip

    if not all(codec.on_all_cores(decode_stretch, mean.size)):
        return Retry("a client's update was too far from the server's guess to be decoded")
    return None


def _find_common(
    forecast: Forecast, side: Sequence[tuple[Plan, Message]], dim: int
) -> Vector | None:
    """The side group's mean of what their records did not predict."""
    by_slice: dict[bytes, list[tuple[Plan, Message]]] = {}
    for plan, message in side:
        by_slice.setdefault(plan.parameters, []).append((plan, message))
    if len(by_slice) < forecast.slices:
        return None
    common = np.zeros(dim, np.float32)
    for copies in by_slice.values():
        part, share = read_slice(copies[0][0], dim), 1 / len(copies)
        for _, (payload, key, reference, _, _) in copies:
            codec.decode([Message(payload, key, share=share)], common[part])
            if forecast.gains != (0, 0):
                common[part] -= share * reference.predict(forecast.gains, part)
    return common
