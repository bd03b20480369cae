"""The compressed downlink: an unbiased code of the round's mean, made once for all clients."""

import numpy as np

from wzfl.arrays import Tensors, Vector
from wzfl.compression import codec
from wzfl.compression.subset import Subset, preamble
from wzfl.compression.subset.feedback import LONGEST_CORRECTION, RESIDUAL, with_feedback
from wzfl.compression.subset.guard import codec_error
from wzfl.errors import PayloadError, SettingsError
from wzfl.model.optimizers import StepSizes
from wzfl.randomness import EVERYONE, stream_key


class Downlink:
    """A broadcast is a `header` of step sizes, and then the used slots of the subset."""

    def __init__(
        self, subset: Subset, budget_bits: int, has_ball: bool, seed: int, feeds_back: bool
    ) -> None:
        self._subset, self._seed, self._feeds_back = subset, seed, feeds_back
        growth = 1 + LONGEST_CORRECTION**2 if feeds_back else 1
        self.error = (1 + codec_error(budget_bits / subset.size)) * growth - 1
        """The variance that a broadcast adds to the mean, over its energy."""
        self._header_bytes = 4 * (4 if has_ball else 3 if subset.sampled else 2)
        self._budget = (budget_bits + 7) // 8 - self._header_bytes
        self._least = codec.least_bits(subset.size) // 8
        if budget_bits < (least := 8 * (self._header_bytes + 1 + self._least)):
            raise SettingsError(
                f"a downlink of {budget_bits} bits is too small for {subset.dim} weights: "
                f"set --downlink-bits to at least {1.01 * least / subset.dim:.3g}"
            )

    def header(self, sizes: StepSizes) -> bytes:
        with np.errstate(over="ignore"):
            return np.array(sizes, "<f4").tobytes()[: self._header_bytes]

    def split(self, payload: bytes) -> tuple[StepSizes, bytes]:
        """A broadcast's step sizes, and the part that `decode` takes."""
        header, coded = payload[: self._header_bytes], payload[self._header_bytes :]
        if not coded:
            raise PayloadError("the broadcast is truncated")
        return StepSizes(*np.frombuffer(header, "<f4").tolist()), coded

    def encode(
        self, mean: Vector, round: int, attempt: int, state: Tensors
    ) -> tuple[bytes, Vector]:
        """The payload, and what `decode` makes of it. `mean` may be overwritten."""
        thinning, key = self._keys(round, attempt)

        def code(values: Vector) -> tuple[bytes, Vector]:
            head, body, *_ = preamble.write(
                values, self._subset, self._budget, self._least, thinning
            )
            payload = head + codec.encode(body, 8 * (self._budget - len(head)), key)
            return payload, self.decode(payload, round, attempt)

        if self._feeds_back:
            return with_feedback(code, mean, self._subset, state)
        state.pop(RESIDUAL, None)  # of a run that has been resumed under other rates
        return code(mean)

    def decode(self, payload: bytes, round: int, attempt: int) -> Vector:
        """The used slots, in the subset's scratch array."""
        if len(payload) > self._budget:
            raise PayloadError("the broadcast is oversized: it exceeds its budget")
        thinning, key = self._keys(round, attempt)
        head = preamble.read(payload, self._subset, thinning)
        values, body = self._subset.scratch()[: self._subset.used], payload[head.length :]
        values.fill(0)
        codec.check(body, values.size, 8 * self._budget, has_predictor=False)
        codec.decode([codec.CodedVector(body, key)], values)
        return preamble.clear(head.unscale(values, self._subset), head.zeros)

    def _keys(self, round: int, attempt: int) -> tuple[np.uint64, np.uint64]:
        fields = self._seed, round, attempt, EVERYONE
        return stream_key(*fields, "thinning"), stream_key(*fields, "downlink")
