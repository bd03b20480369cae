"""From the slots of a broadcast to the gradient that an optimizer takes."""

import numpy as np

from wzfl.arrays import Vector
from wzfl.compression.subset.base import Subset
from wzfl.compression.subset.indexing import estimate
from wzfl.compression.subset.probes import choose_probes
from wzfl.model.optimizers import Coordinates, Gradient
from wzfl.randomness import EVERYONE, stream_key


class SlotStep:
    """The guard looks at `probes` before `finish`. `slots` become the gradient's values."""

    def __init__(self, subset: Subset, slots: Vector, push: float, seed: int, round: int) -> None:
        self._subset, self._slots, self._push = subset, slots, push
        self._values = slots if subset.sampled else subset.unscale(slots)
        self.probes = None
        if push:
            key = stream_key(seed, round, 0, EVERYONE, "probes")
            self.probes = choose_probes(self._values[: subset.trained], subset, key)

    def finish(self, largest_gain: float) -> tuple[Gradient, Coordinates, Vector]:
        """The gradient, and the auxiliary coordinates with their means. The subset moves on."""
        subset, values, probes = self._subset, self._values, self.probes
        trained, tail = slice(subset.trained), slice(subset.trained, subset.used)
        gradient = Gradient(subset.coordinates(trained), values[trained])
        auxiliary_at, probed = subset.coordinates(tail), probes.slots if probes else np.arange(0)
        if subset.sampled:
            scales, chances, faint = subset.scales, subset.chances[trained], subset.faint
            least_chance = float(1 / np.float32(largest_gain))
            gradient = gradient._replace(chances=chances, least_chance=least_chance)
            if faint is not None:
                gradient = gradient._replace(scales=scales[trained], faint=faint[trained])
            # From here until the step is taken, asking for slots would draw over these arrays.
            subset.observe(self._slots, probed)
            estimate(gradient.values, scales, chances, least_chance)
            values[tail] *= scales[tail]
        else:
            subset.observe(self._slots, probed)
        if probes:
            values[probes.slots] *= 1 + np.float32(self._push) * probes.signs
        return gradient, auxiliary_at, values[tail]
