"""Names for the array types that cross module boundaries."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[np.float32]
"""A flat, contiguous model or update."""

Tensors: TypeAlias = dict[str, NDArray[Any]]
"""Named arrays of any shape and dtype."""

Bytes: TypeAlias = NDArray[np.uint8]
"""A payload, or part of one, as kernels see it."""

Symbols: TypeAlias = NDArray[np.uint32]
"""What a quantizer chose, before packing."""

Floats: TypeAlias = NDArray[np.float64]
"""Statistics of any shape."""
