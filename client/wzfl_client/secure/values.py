"""What a client adds to a private sum, fixed when its training or evaluation ends."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from wzfl.arrays import Floats
from wzfl.errors import PayloadError, SettingsError
from wzfl.model.replica import Replica
from wzfl.pb import secure_pb2 as pb
from wzfl.secure import slots
from wzfl.secure.code import SharedRotation
from wzfl.secure.contents import Contents, Statistics
from wzfl.secure.masks import Summand
from wzfl.updates import clip, energy
from wzfl_client.model_copy import ModelCopy
from wzfl_client.responder import LocalResult, Outcome

log = logging.getLogger(__name__)

_LIGHTEST, _LARGEST = 1e-12, 1e20
"""What fixed point can hold of a weight, and of anything times that weight."""


@dataclass(frozen=True)
class Values:
    """All are times the client's weight. Without a replica, they are an evaluation's."""

    statistics: Statistics
    metrics: Mapping[str, float] = field(default_factory=dict)
    replica: Replica | None = None
    update: Floats = field(default_factory=lambda: np.zeros(0))
    changes: list[Floats] = field(default_factory=list)

    @classmethod
    def weighted(cls, result: LocalResult, model: ModelCopy, rotation: SharedRotation) -> Self:
        weight, replica = result.weight, model.replica
        if not _LIGHTEST <= weight <= _LARGEST:
            raise PayloadError(f"a secure sum needs a weight from {_LIGHTEST:g} to {_LARGEST:g}")
        metrics = {name: weight * value for name, value in result.metrics.items()}
        if result.update is None:
            return cls(Statistics(weight=weight), metrics)
        assert replica
        update, clipped = clip(result.update, replica.config.norm_bound or math.inf)
        with np.errstate(over="ignore", invalid="ignore"):
            rotated = weight * rotation.apply(slots.take(replica, update))
            changes = [weight * _change(model, result, spec.name) for spec in model.layout.buffers]
        norm = math.sqrt(energy(rotated))
        peaks = [float(np.abs(change).max(initial=0)) for change in changes]
        if not all(size <= _LARGEST for size in (norm, *peaks)):
            raise PayloadError(
                f"the update or a buffer holds NaN or, times the weight, more than {_LARGEST:g}"
            )
        return cls(Statistics(1, weight, clipped, norm, peaks), metrics, replica, rotated, changes)

    @classmethod
    def bounded(cls, outcome: Outcome, replica: Replica, rotation: SharedRotation) -> Self:
        """For differential privacy: the update alone, clipped in the very form that is summed."""
        bound = replica.config.norm_bound
        assert bound
        if isinstance(outcome, PayloadError):  # even the fact of a fault says something of the data
            log.warning("round %d: sending zeros in private, because %s", rotation.round, outcome)
            return cls(Statistics(), {}, replica, np.zeros(slots.count(replica)))
        if outcome.buffers:
            raise SettingsError(
                f"--dp-epsilon covers no buffers, but training changed {min(outcome.buffers)!r}: "
                "keep it at the site with local=, or use a layer without one, such as GroupNorm"
            )
        assert outcome.update is not None
        rotated = rotation.apply(slots.take(replica, clip(outcome.update, bound)[0]))
        rotated *= bound / max(bound, math.sqrt(energy(rotated)))
        return cls(Statistics(), {}, replica, rotated)

    def summand(self, agreement: pb.Agreement) -> Summand:
        if not set(agreement.metrics).issubset(self.metrics):
            raise PayloadError("the server asked for a metric that this client does not report")
        contents = Contents.of(self.replica, agreement) if self.replica else Contents(agreement)
        if agreement.periods.update and not self.replica:
            raise PayloadError("the server asked for an update with an evaluation")
        metrics = [self.metrics[name] for name in agreement.metrics]
        return contents.pack(replace(self.statistics, metrics=metrics), self.update, self.changes)


def _change(model: ModelCopy, result: LocalResult, name: str) -> Floats:
    """An infinity that stays, as in a mask, is no change."""
    old = model.buffers[name].ravel()
    new = result.buffers.get(name, old).ravel()
    wide = np.int64 if old.dtype.kind in "biu" else np.float64
    return np.where(new == old, 0, new.astype(wide) - old.astype(wide)).astype(np.float64)
