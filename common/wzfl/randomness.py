"""Randomness that both sides derive and neither sends. docs/internals/formats.md defines it.

Everything is defined on raw 64-bit words, so it is the same in every NumPy version and language.
"""

import hashlib
import struct
from functools import lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

EVERYONE = 2**32 - 1
"""The client number of streams that belong to a whole attempt."""

_KEY_FIELDS = struct.Struct("<QQQI16s")
_Words = TypeVar("_Words", np.uint64, NDArray[np.uint64])


@lru_cache(64)  # checking and decoding a payload both ask for its keys
def stream_key(seed: int, round: int, attempt: int, client: int, purpose: str) -> np.uint64:
    """The key of one stream of words. `purpose` is at most 16 ASCII characters."""
    if len(purpose) > 16:
        raise ValueError(f"purpose {purpose!r} is longer than 16 characters")
    fields = _KEY_FIELDS.pack(seed, round, attempt, client, purpose.encode("ascii"))
    return np.uint64(int.from_bytes(hashlib.sha256(fields).digest()[:8], "little"))


def word(key: np.uint64, index: _Words) -> _Words:
    """Word `index` of a stream: SplitMix64 in counter mode. Kernels use `compiled.word`."""
    z = key + (index + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def words(key: np.uint64, count: int) -> NDArray[np.uint64]:
    """The first `count` words of a stream."""
    return word(key, np.arange(count, dtype=np.uint64))


def permutation(key: np.uint64, count: int) -> NDArray[np.intp]:
    """The numbers below `count`, ordered by their words. A stream never repeats a word."""
    return np.argsort(words(key, count))
