"""Integers that add modulo a power of two, and the masks that hide them.

A client masks its `symbols` at 32 bits and only then rounds them to the few bits that it sends. So
the masks' low bits are its dither, which cancels in the sum like the rest. A dither that the server
knew would tell it which client's rounding had tipped a sum; this way, all that it sees depends on
the sum alone.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from wzfl.arrays import Symbols
from wzfl.compression import compiled, packing
from wzfl.schemes.base import require_length
from wzfl.secure import fixed_point, keys

Words = NDArray[np.uint64]

SYMBOL_BITS = 32
_BLOCK = 2**14
"""Symbols masked at a time, so that the keystream stays in cache."""

compiled.preload(packing)


def keystream(key: bytes) -> Callable[[int], bytes]:
    """Each call gives the next so many bytes."""
    encryptor = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    return lambda length: encryptor.update(bytes(length))


@dataclass
class Summand:
    """One client's part of a sum, or the sum so far."""

    words: Words
    """Sent exactly."""
    symbols: Symbols
    """Rounded to their top `width` bits when sent."""
    width: int = SYMBOL_BITS
    numbers: list[int] = field(default_factory=list)
    """Sent exactly, modulo that of `fixed_point`."""

    @classmethod
    def zeros(
        cls, words: int, symbols: int = 0, width: int = SYMBOL_BITS, numbers: int = 0
    ) -> Self:
        return cls(np.zeros(words, np.uint64), np.zeros(symbols, np.uint32), width, [0] * numbers)

    @property
    def payload_bytes(self) -> int:
        return self._exact_bytes + packing.packed_size(self.symbols.size, self.width)

    def to_payload(self) -> bytes:
        dropped = SYMBOL_BITS - self.width
        rounded = (self.symbols + np.uint32(1 << dropped >> 1)) >> np.uint32(dropped)
        exact = fixed_point.to_bytes(self.numbers) + self.words.astype("<u8").tobytes()
        return exact + packing.pack(rounded, self.width)

    def add_payload(self, payload: bytes) -> None:
        require_length(payload, self.payload_bytes)
        rounded = packing.unpack(payload[self._exact_bytes :], self.symbols.size, self.width)
        self._add_exact(payload, 1)
        self.symbols += rounded << np.uint32(SYMBOL_BITS - self.width)

    def add_self_mask(self, secret: bytes) -> None:
        self._add_mask(keys.derive(secret, "self mask"), 1)

    def remove_self_mask(self, secret: bytes) -> None:
        self._add_mask(keys.derive(secret, "self mask"), -1)

    def add_pairwise_masks(
        self, position: int, key: X25519PrivateKey, others: Mapping[int, bytes], view: bytes
    ) -> None:
        """Of each pair, one adds the mask and one subtracts it. They cancel if `view` is equal."""
        for other, other_key in others.items():
            # Without the positions, a client that copied a key would cancel its owner's mask.
            pair = (one.to_bytes(4, "little") for one in sorted((position, other)))
            seed = keys.derive(keys.agree(key, other_key), "pairwise mask", view, *pair)
            self._add_mask(seed, 1 if position < other else -1)

    @property
    def _exact_bytes(self) -> int:
        return len(self.numbers) * fixed_point.NUMBER_BYTES + self.words.nbytes

    def _add_mask(self, seed: bytes, sign: int) -> None:
        read, operation = keystream(seed), _operation(sign)
        self._add_exact(read(self._exact_bytes), sign)
        for start in range(0, self.symbols.size, _BLOCK):
            part = self.symbols[start : start + _BLOCK]
            operation(part, np.frombuffer(read(part.nbytes), "<u4"), out=part)

    def _add_exact(self, data: bytes, sign: int) -> None:
        """`data` starts with the numbers and the words."""
        numbers = fixed_point.from_bytes(data, len(self.numbers))
        self.numbers = [own + sign * new for own, new in zip(self.numbers, numbers, strict=True)]
        words = np.frombuffer(data, "<u8", self.words.size, self._exact_bytes - self.words.nbytes)
        _operation(sign)(self.words, words, out=self.words)


def _operation(sign: int) -> np.ufunc:
    return np.add if sign > 0 else np.subtract
