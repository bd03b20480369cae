"""`auto` on a sample when the same clients take part in every round, so that memory pays.

Each client smooths its updates. If the updates largely cancel, clients also subtract a `Shift`.
"""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wzfl.arrays import Floats, Tensors, Vector
from wzfl.compression.compiled import preload
from wzfl.compression.subset import Sample, balance, preamble, smoothing
from wzfl.compression.subset.guard import codec_error
from wzfl.compression.subset.preamble import Prepared
from wzfl.compression.subset.smoothing import take_smoothed
from wzfl.errors import PayloadError
from wzfl.schemes.auto.shifts import Shift
from wzfl.schemes.auto.training import SlotMean, SubsetScheme
from wzfl.schemes.base import ClientState, Plan, Reply, Retry, Scheme, shares

_COUNTED = 128
"""In a plan's first byte: the client's last reply was part of a mean. The rest is the mode."""
_NO_SHIFTS, _NEW_SHIFTS, _GAIN_ZERO, _GAIN_STEPS = 0, 1, 2, 64
_REPORT = struct.Struct("<e")
"""Starts a payload: its `_threshold`, or with shifts its best gain, or NaN if it has lost them."""
_CANCELLATION = 1.25
"""Shifts start when the mean has this many times less energy than if clients were independent."""
_SHIFT, _SHIFT_ROUND = "shift/vector", "shift/round"


@dataclass(kw_only=True)
class StatefulSubsetScheme(Scheme):
    subset: Sample
    options: dict[str, Any]
    smoothing: float
    """The decay of each client's moving average."""
    is_momentum: bool
    """Whether that average stands for part of the optimizer's momentum."""

    def __post_init__(self) -> None:
        preload(smoothing)
        self._inner = SubsetScheme(
            dim=self.dim,
            budget_bits=self.budget_bits - 8 * _REPORT.size,
            seed=self.seed,
            subset=self.subset,
            options=self.options,
        )
        self._shares: dict[int, float] = {}
        self._next_mode, self._mean_shift = _NO_SHIFTS, np.zeros(0, np.float32)

    def plan(self, round: int, attempt: int, clients: Sequence[int]) -> list[Plan]:
        # Clients learn as they encode, so an attempt that gives no mean spoils the shifts.
        mode, self._next_mode = self._next_mode, _NO_SHIFTS
        if mode and self._shares.keys() == set(clients):
            plans = [Plan(round, attempt, client) for client in clients]
        else:
            mode, plans = _NO_SHIFTS, self._inner.plan(round, attempt, clients)
        if mode < _GAIN_ZERO:
            self._mean_shift = np.zeros(self.dim if mode else 0, np.float32)
        marks = (bytes([mode + _COUNTED * (plan.client in self._shares)]) for plan in plans)
        return [replace(plan, parameters=next(marks) + plan.parameters) for plan in plans]

    def encode(self, update: Vector, plan: Plan, state: ClientState) -> bytes:
        (counted, mode), plan, memory = _read_mark(plan), _unmarked(plan), state.memory
        if not counted:  # that update may have been wild, and must not linger in an average
            memory.clear()
        if decay := self.smoothing:
            values = take_smoothed(self.subset, update, decay, self.is_momentum, plan.round, memory)
        else:
            values = self.subset.take(update)

        if not (shift := self._own_shift(mode, plan.round, memory)):
            prepared = self._inner.prepare(values, plan)
            report = math.nan if mode else self._threshold(prepared)
            return _REPORT.pack(report) + self._inner.encode_prepared(prepared, plan, ClientState())
        prepared = self._inner.prepare(values - shift.prediction, plan, moving=values)
        payload = self._inner.encode_prepared(prepared, plan, ClientState())
        sent = self._inner.decode_slots([Reply(plan, payload)], all_alone=True)
        assert isinstance(sent, SlotMean)
        shift.learn(sent.values)
        return _REPORT.pack(shift.best_gain(values)) + payload

    def check(self, plan: Plan, payload: bytes) -> None:
        self._inner.check(_unmarked(plan), payload[_REPORT.size :])

    def decode(self, replies: Sequence[Reply]) -> Vector | Retry:
        mode = _read_mark(replies[0].plan)[1]
        reports = np.array([_REPORT.unpack_from(reply.payload)[0] for reply in replies])
        if mode and np.isnan(reports).any():
            return Retry("a client has lost the shift that its payload should build on")
        inner = [Reply(_unmarked(r.plan), r.payload[_REPORT.size :], r.weight) for r in replies]
        if isinstance(decoded := self._inner.decode_slots(inner, all_alone=bool(mode)), Retry):
            return decoded

        mean, weights = decoded.values, np.array(shares(replies))
        if mode:
            shift = Shift(self._mean_shift, self.subset, _gain(mode))
            shift.learn(mean)
            mean += shift.prediction
            self._next_mode = _GAIN_ZERO + round(_GAIN_STEPS * weights @ reports.clip(0, 1))
        elif self._updates_cancel(mean, weights, reports):
            self._next_mode = _NEW_SHIFTS
        # The mean of the shifts holds only for the same clients with the same weights.
        before, clients = self._shares, (reply.plan.client for reply in replies)
        self._shares = dict(zip(clients, weights.tolist(), strict=True))
        if self._shares != before:
            self._next_mode = _NO_SHIFTS
        return preamble.clear(mean, decoded.zeros)

    def _own_shift(self, mode: int, round: int, memory: Tensors) -> Shift | None:
        vector, last_round = memory.pop(_SHIFT, None), memory.pop(_SHIFT_ROUND, [None])[0]
        if mode == _NEW_SHIFTS:
            vector = np.zeros(self.dim, np.float32)
        elif mode == _NO_SHIFTS or vector is None or last_round != round - 1:
            return None
        memory[_SHIFT], memory[_SHIFT_ROUND] = vector, np.array([round])
        return Shift(vector, self.subset, _gain(mode))

    def _threshold(self, prepared: Prepared) -> float:
        """The logarithm of the energy that this payload adds to a mean that only just cancels."""
        rate = (self.budget_bits - 8 * len(prepared.preamble)) / max(self.subset.used, 1)
        return math.log2(prepared.energy * (1 / _CANCELLATION + codec_error(rate)) or 1e-99)

    def _updates_cancel(self, mean: Vector, weights: Floats, thresholds: Floats) -> bool:
        energy = balance.survey(mean, self.subset.bounds, 0).energies.sum()
        return bool(energy < np.square(weights) @ np.exp2(thresholds.clip(-400, 400)))


def _read_mark(plan: Plan) -> tuple[int, int]:
    """Whether the client's last reply counted, and the mode."""
    if not plan.parameters:
        raise PayloadError("the plan has no parameters")
    return divmod(plan.parameters[0], _COUNTED)


def _unmarked(plan: Plan) -> Plan:
    return replace(plan, parameters=plan.parameters[1:])


def _gain(mode: int) -> float:
    return max(mode - _GAIN_ZERO, 0) / _GAIN_STEPS
