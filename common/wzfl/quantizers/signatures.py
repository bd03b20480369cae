"""The array types of the quantizers' kernels. An input may be read-only."""

from typing import TypeAlias

import numpy as np
from numba import types
from numpy.typing import NDArray

Symbols: TypeAlias = NDArray[np.uint32]
Indices: TypeAlias = NDArray[np.uint32]

FLOATS_IN = types.Array(types.float32, 1, "C", readonly=True)
FLOATS_OUT = types.float32[::1]
SYMBOLS_IN = types.Array(types.uint32, 1, "C", readonly=True)
SYMBOLS_OUT = types.uint32[::1]
