"""The subset of a budget that is too small for the model: a new sample of it in each round."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wzfl.arrays import Tensors, Vector
from wzfl.compression.compiled import preload
from wzfl.compression.subset import energies, equalizer, indexing, sampling
from wzfl.compression.subset.base import ZEROS, Flags, Integers, Subset
from wzfl.compression.subset.energies import Energies
from wzfl.compression.subset.matrices import view_as_matrices
from wzfl.compression.subset.sampling import Design, Slots
from wzfl.randomness import EVERYONE, stream_key

_ENERGIES = tuple(f"subset/{field}" for field in Energies._fields)
_ROUNDS, _RATE, _FILL = "subset/rounds", "subset/rate", "subset/fill"
_PROBE_INDICES, _PROBE_SCALES = "subset/probe_indices", "subset/probe_scales"
_LOG_SCALES = "subset/log_scales"
_LEARNED = {*_ENERGIES, _ROUNDS, _RATE, _FILL, _PROBE_INDICES, _PROBE_SCALES}

_CYCLE = 8
"""Rounds until the phases are drawn anew. A longer rhythm could resonate with momentum."""
_BITS_A_SURPRISE, _LEAST_FILL = 6, 0.65
"""Zeros that come and go lengthen the clients' preambles, so fewer slots are then used."""
_LEAST_CHANCE = 0.1
"""Over the average chance."""
_RARE_ZEROS = 2**14
"""One zero in so many slots may be chance, and is not worth a bit for each coordinate."""
_TENSOR_SLOTS = 16
"""Even the smallest and quietest tensor gets about so many, if they are a tenth of all at most."""


class Sample(Subset):
    """The slots are this round's draw, a few empty ones, and then the last round's probes.

    The next round's draw is made when it is first needed, and overwrites this one's arrays.

    If `equalized`, a quiet tensor is drawn like a usual one, and each coordinate has its own scale.
    """

    def __init__(
        self,
        shapes: Sequence[tuple[int, ...]],
        trained_dim: int,
        size: int,
        state: Tensors,
        seed: int,
        equalized: bool,
    ) -> None:
        super().__init__(shapes, trained_dim, size, state)
        self._matrices, self._capacity = view_as_matrices(shapes), size - self.probe_count
        fair_share = min(_TENSOR_SLOTS, size / 10 / len(shapes))
        self._least_chances = np.maximum(
            _LEAST_CHANCE * size / self.dim,
            fair_share / np.diff(self.starts).clip(1),
        ).astype(np.float32)
        self._seed, self._equalized = seed, equalized
        preload(sampling, energies, indexing)
        if equalized:
            preload(equalizer)
        # Fresh arrays in each round would cost more in page faults than the draw does.
        self._indices = np.empty(size + sampling.SPARE_SLOTS, np.uint32)
        self._scales, self._chances, self._scratch = np.empty((3, size), np.float32)

    @property
    def arrays(self) -> dict[str, tuple[type[Any], int]]:
        learned = zip(_ENERGIES, map(np.asarray, self._energies), strict=True)
        return {
            **super().arrays,
            **({_LOG_SCALES: (np.int16, self.dim)} if self._equalized else {}),
            **{name: (array.dtype.type, array.size) for name, array in learned},
            _ROUNDS: (np.int64, 1),
            _RATE: (np.float64, 1),
            _FILL: (np.float64, 1),
            _PROBE_INDICES: (np.uint32, self.probe_count),
            _PROBE_SCALES: (np.float32, self.probe_count),
        }

    @property
    def bounds(self) -> Integers:
        return self._slots.bounds

    @property
    def trained(self) -> int:
        return int(self.bounds[self.starts.searchsorted(self.trained_dim)])

    @property
    def indices(self) -> NDArray[np.uint32]:
        return self._slots.indices

    @property
    def scales(self) -> Vector:
        return self._slots.scales

    @property
    def chances(self) -> Vector:
        return self._slots.chances

    @property
    def faint(self) -> Flags | None:
        return equalizer.faint(self.scales[: self.used], self.bounds) if self._equalized else None

    @cached_property
    def expected_zeros(self) -> Flags | None:
        if ZEROS not in self._state:
            return None
        flags = np.empty(self.used, np.uint8)
        indexing.gather_bits(self._state[ZEROS], self.indices, flags)
        return flags.view(bool)

    def scratch(self) -> Vector:
        return self._scratch

    def read_probes(self, values: Vector, probes: Integers) -> Vector:
        slots = slice(self._capacity, self._capacity + probes.size)
        return values[slots] * self.scales[slots]

    def take(self, update: Vector) -> Vector:
        values = np.empty(self.size, np.float32)
        indexing.gather(update, self.indices, self.scales, values)
        return values

    def unscale(self, values: Vector) -> Vector:
        return values * self.scales[: self.used]

    def coordinates(self, slots: slice) -> NDArray[np.uint32]:
        return self.indices[slots]

    def observe(self, values: Vector, probes: Integers) -> None:
        surprises = self._remember_zeros(values == 0) / max(values.size, 1)
        fill = max(1 / (1 + _BITS_A_SURPRISE * surprises), _LEAST_FILL)
        learned, rounds = self._energies, self._rounds
        indices, scales = _empty_slots(self.probe_count)
        indices[: probes.size], scales[: probes.size] = self.indices[probes], self.scales[probes]
        if self._equalized:
            self._equalize(values)
        learned.learn(self._matrices, self.indices, self.bounds, values, rounds)
        self._state.update(zip(_ENERGIES, learned, strict=True))
        self._state |= {_PROBE_INDICES: indices, _PROBE_SCALES: scales}
        self._state |= {_ROUNDS: np.array([rounds + 1]), _RATE: np.array([self._next_rate])}
        self._state[_FILL] = np.array([fill])
        self.reload()

    def reload(self) -> None:
        for cached in "_slots", "expected_zeros":
            vars(self).pop(cached, None)

    @property
    def _rounds(self) -> int:
        return max(int(self._state[_ROUNDS][0]), 0) if self._state.keys() >= _LEARNED else 0

    @property
    def _energies(self) -> Energies:
        if not self._rounds:
            return Energies.equal(self._matrices)
        return Energies(*(self._state[name] for name in _ENERGIES))

    @cached_property
    def _slots(self) -> Slots:
        rounds, lines = self._rounds, self._energies.scales(self._matrices)
        cycle, turns = divmod(rounds, _CYCLE)
        key = stream_key(self._seed, cycle, 0, EVERYONE, "subset")
        phases = sampling.phases(key, lines[0].size, lines[1].size, turns)
        tensors = self._energies.tensors
        boosts = 1 / np.sqrt(tensors.clip(max=1)) if self._equalized else np.ones_like(tensors)
        design = Design(
            self._matrices, boosts.astype(np.float32), self._least_chances, *lines, *phases
        )
        rate, fill = 0.8 * self._capacity / self.dim, 1.0
        if rounds:
            rate, stored = self._state[_RATE][0], self._state[_FILL][0]
            fill = stored if _LEAST_FILL <= stored <= 1 else 1  # a kernel's bounds depend on it
        slots = Slots(self._indices, self._scales, self._chances, np.empty_like(self.starts))
        self._next_rate = (
            sampling.draw(design, rate * fill, int(fill * self._capacity), slots) / fill
        )
        slots, used = slots._replace(indices=self._indices[: self.size]), slots.bounds[-1]
        if _LOG_SCALES in self._state:
            equalizer.apply(self._state[_LOG_SCALES], slots.indices, slots.scales[:used])
        slots.indices[used:], slots.scales[used:], slots.chances[used:] = 0, np.inf, 1
        if rounds:
            slots.indices[self._capacity :] = self._state[_PROBE_INDICES].clip(max=self.dim - 1)
            slots.scales[self._capacity :] = self._state[_PROBE_SCALES]
        return slots

    def _equalize(self, values: Vector) -> None:
        if _LOG_SCALES not in self._state:
            self._state[_LOG_SCALES] = np.zeros(self.dim, np.int16)
        equalizer.learn(self._state[_LOG_SCALES], self._slots, values, self._rounds)

    def _remember_zeros(self, zeros: Flags) -> int:
        """Returns how many slots were not as expected."""
        expected = self.expected_zeros
        changed = self.indices[: self.used][zeros if expected is None else zeros != expected]
        if changed.size > (zeros.size // _RARE_ZEROS if expected is None else 0):
            if expected is None:
                self._state[ZEROS] = np.zeros((self.dim + 7) // 8, np.uint8)
            np.bitwise_xor.at(self._state[ZEROS], changed >> 3, (1 << (changed & 7)).astype("u1"))
        return changed.size


def _empty_slots(count: int) -> tuple[NDArray[np.uint32], Vector]:
    return np.zeros(count, np.uint32), np.full(count, np.inf, np.float32)
