"""What the two kinds of subset have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wzfl.arrays import Tensors, Vector
from wzfl.model.optimizers import Coordinates

Flags: TypeAlias = NDArray[np.bool_]
Integers: TypeAlias = NDArray[np.int64]

ZEROS = "subset/zeros"
"""A bit for each coordinate: whether the last broadcast that held it had an exact zero there.
A sample starts it only once zeros are too common to be chance."""
_FEWEST_PROBES, _MOST_PROBES = 48, 256


class Subset(ABC):
    """All of it follows from past broadcasts, so every replica has the same.

    The first `used` slots make the round's step, in the order of their coordinates. Its arrays in
    `state` are absent until they differ from those of a new run.
    """

    def __init__(
        self, shapes: Sequence[tuple[int, ...]], trained_dim: int, size: int, state: Tensors
    ) -> None:
        self.starts: Integers = np.cumsum([0, *map(math.prod, shapes)], dtype=np.int64)
        """The first coordinate of each tensor, and the end of the last."""
        self.dim, self.trained_dim, self._state = int(self.starts[-1]), trained_dim, state
        self.size, self.sampled = size, size < self.dim
        """The slots of a payload, which never changes, and whether they are fewer than all."""
        self.probe_count = min(max(size // 64, _FEWEST_PROBES), _MOST_PROBES, -(-size // 12))

    @property
    def used(self) -> int:
        return int(self.bounds[-1])

    @property
    def parts(self) -> Integers:
        """`bounds`, where the slots after the used ones count as one more tensor."""
        return np.append(self.bounds, self.size) if self.sampled else self.bounds

    @property
    def faint(self) -> Flags | None:
        """If coordinates have scales of their own: the used slots far below their tensor's."""
        return None

    def scratch(self) -> Vector:
        """Room for the values of all slots. The next call may return the same array."""
        return np.empty(self.size, np.float32)

    @property
    def arrays(self) -> dict[str, tuple[type[Any], int]]:
        """The type and length of each array that it may keep in `state`."""
        return {ZEROS: (np.uint8, (self.dim + 7) // 8)}

    @property
    @abstractmethod
    def bounds(self) -> Integers:
        """The first slot of each tensor, and the end of the last."""

    @property
    @abstractmethod
    def trained(self) -> int:
        """How many of the used slots belong to trained tensors. Auxiliary ones follow them."""

    @property
    @abstractmethod
    def indices(self) -> NDArray[np.uint32]:
        """The coordinate of each slot."""

    @property
    @abstractmethod
    def scales(self) -> Vector:
        """What each slot's coordinate is divided by. It is infinite if the slot is empty."""

    @property
    @abstractmethod
    def chances(self) -> Vector:
        """The chance that each used slot's coordinate had of being drawn, and 1 for the others."""

    @property
    @abstractmethod
    def expected_zeros(self) -> Flags | None:
        """The used slots whose coordinates were zero when last broadcast, unless none has been."""

    @abstractmethod
    def read_probes(self, values: Vector, probes: Integers) -> Vector:
        """From this round's slots, the last round's probes in the update's own units."""

    @abstractmethod
    def take(self, update: Vector) -> Vector:
        """`update[indices] / scales`. It may be `update` itself."""

    @abstractmethod
    def unscale(self, values: Vector) -> Vector:
        """The used slots' values in the update's own units. It may be `values` itself."""

    @abstractmethod
    def coordinates(self, slots: slice) -> Coordinates:
        """`indices[slots]`, as a slice if it can be one."""

    @abstractmethod
    def observe(self, values: Vector, probes: Integers) -> None:
        """Move on to the next round, given the used slots of this broadcast, and its probes."""

    @abstractmethod
    def reload(self) -> None:
        """Call this after replacing the arrays in `state`."""
