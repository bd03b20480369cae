"""The model and the state that moves it. The server and every client run this same program."""

import math
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from wzfl.arrays import Tensors, Vector
from wzfl.errors import DivergenceError, PayloadError
from wzfl.model import serialization
from wzfl.model.layout import Layout, Role, Spec, raw
from wzfl.model.optimizers import OPTIMIZERS, Coordinates, Gradient, StepSizes, add_at
from wzfl.protocol.run_config import RunConfig
from wzfl.updates import LARGEST_VALUE, energy

if TYPE_CHECKING:
    from wzfl.compression.subset import Subset
    from wzfl.compression.subset.guard import Guard
    from wzfl.compression.subset.step import SlotStep

_LAGGING_TARGET = "target"
"""In checkpoints of release 0.1.0: where the model was still heading."""


class Replica:
    """`model` and `state` are the caller's, and change in place. A new run's state is empty,
    and a resumed run's may have been written under other budgets.

    With a compressed downlink the server broadcasts the mean, and all replicas take the step.
    Otherwise only the server does, and clients follow it by `snapshot` and `restore`.
    """

    def __init__(self, layout: Layout, config: RunConfig, model: Vector, state: Tensors) -> None:
        self.layout, self.config, self.model, self.state = layout, config, model, state
        self.figures: dict[str, float] = {}
        """About the last step, for the round's line of metrics."""
        self._optimizer = OPTIMIZERS[config.optimizer](config.momentum, config.smoothing)
        self.reach = self._optimizer.reach
        """What the guard assumes. Raise it before the first step if momentum is applied outside."""
        self.subset = config.create_subset(layout, state)
        self.scheme = config.create_scheme(layout, self.subset)
        self._downlink = config.create_downlink(self.subset)
        arrays = self.subset.arrays if self.subset else {}
        if self._downlink:
            arrays |= dict.fromkeys(self._optimizer.moments, (np.float32, layout.trained_dim))
        self._shared = [
            Spec(name, (size,), np.dtype(kind), Role.BUFFER)
            for name, (kind, size) in arrays.items()
        ]
        self._has_halves = any(spec.dtype == np.float16 for spec, _ in layout.slices)
        self._seal()

    @property
    def snapshot_limit(self) -> int:
        """The most bytes that `snapshot` returns."""
        return self.model.nbytes + serialization.most_bytes(self._shared)

    def advance(
        self, mean: Vector, round: int, attempt: int, lr: float, clients: int = 1
    ) -> bytes | None:
        """Take the server's step. Returns what `replay` needs, or None if only a snapshot does.

        `mean` is what `scheme` decoded from so many clients' payloads. It may be overwritten.
        """
        if lagged := _LAGGING_TARGET in self.state:
            self.model[:] = self.state.pop(_LAGGING_TARGET)
        with np.errstate(all="ignore"):
            if self.subset:
                sizes, coded = self._step_on_subset(self.subset, mean, round, attempt, lr, clients)
            else:
                split, sizes, coded = self.layout.trained_dim, StepSizes(lr), b""
                gradient = Gradient(slice(split), mean[:split].astype(np.float32))
                self._move(gradient, slice(split, None), mean[split:], round, lr)
            if radius := self.config.ball_radius:
                norm = math.sqrt(energy(self.model[: self.layout.trained_dim]))
                sizes = sizes._replace(ball_shrink=radius / max(norm, radius))
            self._project(sizes)
        if self._has_halves and not self.layout.can_hold(self.model):
            raise DivergenceError(round)
        self._seal()
        return self._downlink.header(sizes) + coded if self._downlink and not lagged else None

    def replay(self, payload: bytes, round: int, attempt: int) -> None:
        if self._downlink is None or self.subset is None:
            raise PayloadError("the server sent a compressed step in a float32 run")
        sizes, coded = self._downlink.split(payload)
        slots = self._downlink.decode(coded, round, attempt)
        with np.errstate(all="ignore"), suppress(DivergenceError):  # the checksum will tell
            step = self._open(self.subset, slots, sizes.push, round)
            self._move(*step.finish(sizes.largest_gain), round, sizes.lr)
            self._project(sizes)
        self._seal()

    def snapshot(self) -> bytes:
        return b"".join([raw(self.model), self.shared_state()])

    def restore(self, snapshot: bytes) -> None:
        if len(snapshot) < self.model.nbytes:
            raise PayloadError("the server's model has the wrong length")
        self._load(snapshot[self.model.nbytes :])
        self.model[:] = np.frombuffer(snapshot, "<f4", self.model.size)
        self._seal()

    def shared_state(self) -> bytes:
        """What a snapshot holds beside the model."""
        held = {spec.name: self.state[spec.name] for spec in self._held()}
        return serialization.pack_some(self._shared, held)

    def restore_shared_state(self, data: bytes) -> None:
        """For a client that has the server's model by other means."""
        self._load(data)
        self._seal()

    @cached_property
    def _guard(self) -> "Guard":
        assert self.subset
        error = self._downlink.error if self._downlink else 0
        return self.config.create_guard(self.subset, error, self.reach, self.state)

    def _step_on_subset(
        self, subset: "Subset", mean: Vector, round: int, attempt: int, lr: float, clients: int
    ) -> tuple[StepSizes, bytes]:
        """The server steps by what the clients will decode, and not by the mean itself."""
        slots = mean if self.config.scheme == "auto" else subset.take(mean)
        self._guard.observe(slots)
        slots, coded, push = slots[: subset.used], b"", self._guard.push(clients)
        if self._downlink:
            coded, slots = self._downlink.encode(slots, round, attempt, self.state)
        step = self._open(subset, slots, push, round)
        factor, largest_gain = self._guard.limit(step.probes, clients, round, lr)
        self.figures["step_factor"] = factor
        self._move(*step.finish(largest_gain), round, lr * factor)
        return StepSizes(lr * factor, push, largest_gain), coded

    def _open(self, subset: "Subset", slots: Vector, push: float, round: int) -> "SlotStep":
        from wzfl.compression.subset.step import SlotStep

        return SlotStep(subset, slots, push, self.config.seed, round)

    def _move(
        self,
        gradient: Gradient,
        auxiliary_at: Coordinates,
        auxiliary: Vector,
        round: int,
        lr: float,
    ) -> None:
        for name in self._optimizer.moments:
            if name not in self.state:
                self.state[name] = np.zeros(self.layout.trained_dim, np.float32)
        at, step = self._optimizer.update(gradient, self.state, round)
        step *= np.float32(-lr)
        if isinstance(at, slice):
            self.model[at] = _require_bounded(np.add(self.model[at], step, out=step), round)
        else:  # gathering the weights only to check them would take longer than the step
            add_at(self.model, at, _require_bounded(step, round))
        if self.layout.auxiliary:
            add_at(self.model, auxiliary_at, -auxiliary)

    def _project(self, sizes: StepSizes) -> None:
        trained = self.model[: self.layout.trained_dim]
        if radius := self.config.box_radius:
            trained.clip(-radius, radius, out=trained)
        elif sizes.ball_shrink != 1:
            trained *= np.float32(sizes.ball_shrink)

    def _held(self) -> list[Spec]:
        return [spec for spec in self._shared if spec.name in self.state]

    def _load(self, data: bytes) -> None:
        arrays = serialization.unpack_some(self._shared, data)
        self.state.clear()
        self.state.update({name: array.copy() for name, array in arrays.items()})
        if self.subset:
            self.subset.reload()

    def _seal(self) -> None:
        digest = xxhash.xxh3_64(raw(self.model))
        for spec in self._held():
            digest.update(raw(self.state[spec.name]))
        self.checksum = digest.intdigest()
        """Equal on two replicas only if they will apply every later step alike."""


def _require_bounded(values: Vector, round: int) -> Vector:
    if not -LARGEST_VALUE <= values.min(initial=0) <= values.max(initial=0) <= LARGEST_VALUE:
        raise DivergenceError(round)
    return values
