"""The coordinates that one round codes, which all clients and the broadcast share.

docs/internals/compression.md explains it, and formats.md beside it specifies the bytes.

A `Subset` maps an update to *slots*, each a coordinate divided by a public scale. It is a
`WholeVector` if the budget covers the model, and otherwise a `Sample`, drawn by `sampling` from
what `energies` has learned of past broadcasts, and read and written by `indexing`.
A payload of slots starts with a `preamble`, which holds its exact zeros as `runs`, and exponents
for the tensors that `balance` finds far from their scale. `smoothing` lessens sampling's noise,
and `feedback` that of a coarse broadcast.
`step` turns a broadcast into a gradient. The `guard` shortens that step if `probes` show so much
`curvature` that the noise would build up.
"""

import math
from collections.abc import Sequence

from wzfl.arrays import Tensors
from wzfl.compression.subset.base import Subset
from wzfl.compression.subset.sample import Sample
from wzfl.compression.subset.whole import WholeVector

__all__ = ["Sample", "Subset", "WholeVector", "create_subset"]


def create_subset(
    shapes: Sequence[tuple[int, ...]],
    trained_dim: int,
    size: int,
    seed: int,
    state: Tensors,
    equalized: bool = False,
) -> Subset:
    """At most `size` slots, for tensors of these shapes. Its arrays are kept in `state`."""
    dim = sum(map(math.prod, shapes))
    subset: Subset = WholeVector(shapes, trained_dim, dim, state)
    if size < dim:
        subset = Sample(shapes, trained_dim, size, state, seed, equalized)
    sizes = {name: size for name, (_, size) in subset.arrays.items()}
    stored = [name for name in state if name.startswith("subset/")]
    if any(state[name].size != sizes.get(name) for name in stored):  # the budget has changed
        for name in stored:
            del state[name]
    return subset
