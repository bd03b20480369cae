"""The rival: EDEN (Vargaftik et al., ICML 2022), by its authors' `srrcomp` package.

Install it after torch: pip install --no-build-isolation --no-deps srrcomp

`srrcomp` pads to powers of two and adds a scale for each piece, so it sends a little more than
its nominal rate. It keeps those bits for free, which favours EDEN; `surplus` says by how much.
It stops at 1 bit. Below that, EDEN's relative error is taken from its formula, pi / (2 b) - 1.
"""

import math
from collections.abc import Iterator

import numpy as np
import srrcomp
import torch
from numpy.typing import NDArray

from benchmarks.workloads import Recording
from wzfl.arrays import Vector
from wzfl.randomness import stream_key

_CODEC = srrcomp.Eden(gpuacctype="torch")


def supports(bits: float) -> bool:
    return 0 < bits < 1 or bits in _CODEC.centroids


def relative_error(bits: float) -> float:
    """The expected squared error of one message, over the squared norm of its vector."""
    if bits < 1:
        return math.pi / (2 * bits) - 1
    below = torch.special.ndtr(_CODEC.boundaries[bits].double())
    masses = np.diff(below.numpy(), prepend=0, append=1)
    return float(1 / (masses @ _CODEC.centroids[bits].double().numpy() ** 2) - 1)


def surplus(dim: int) -> float:
    """The share by which a 1-bit message is longer than `dim` bits. Higher rates add no more."""
    pieces = _CODEC.compress(torch.ones(dim), 1, 0)
    return float(8 * sum(p["packed_bins"].nbytes + p["scale"].nbytes for p in pieces) / dim - 1)


def squared_error(estimate: Vector, updates: Recording) -> float:
    """How far an estimate is from the mean of one round's updates."""
    return float(np.square(estimate - updates.mean(axis=0, dtype=np.float64)).sum())


def plain_errors(recording: Recording, bits: float) -> NDArray[np.float64]:
    """EDEN's squared error of the mean in each round."""
    if bits < 1:
        energies = np.einsum("tkd,tkd->t", recording, recording, dtype=np.float64)
        return np.asarray(relative_error(bits) * energies / recording.shape[1] ** 2)
    rounds = enumerate(recording)
    return np.array([squared_error(_send(sent, bits, t).mean(axis=0), sent) for t, sent in rounds])


def delta_errors(recording: Recording, bits: float) -> NDArray[np.float64]:
    """The same when each client codes what its reference leaves over. The gain travels free."""
    return np.array(list(map(squared_error, _delta_means(recording, bits), recording)))


def _delta_means(recording: Recording, bits: float) -> Iterator[Vector]:
    references = np.zeros_like(recording[0])
    # Unshrunk, a noisy message would add more error to the reference than it removes.
    shrink = 1 / (1 + relative_error(bits))
    for round, updates in enumerate(recording):
        energies = np.maximum(np.vecdot(references, references), np.finfo(np.float32).tiny)
        predictions = (np.vecdot(updates, references) / energies)[:, None] * references
        received = _send(updates - predictions, bits, round)
        references = predictions + shrink * received
        yield (predictions + received).mean(axis=0)


def _send(vectors: Recording, bits: float, round: int) -> Recording:
    """What the server decodes from each client. Below 1 bit, noise of the formula's energy."""
    received = np.empty_like(vectors)
    for client, vector in enumerate(vectors):
        seed = int(stream_key(0, round, 0, client, "eden"))
        if bits < 1:
            deviation = math.sqrt(relative_error(bits) * np.square(vector).mean())
            received[client] = np.random.default_rng(seed).normal(vector, deviation)
        else:
            message = _CODEC.compress(torch.from_numpy(vector), int(bits), seed)
            received[client] = _CODEC.decompress(message).numpy()
    return received
