"""The array types of the codec's kernels. An input may be read-only."""

from numba import types

FLOATS_IN, TREND_IN, BYTES_IN = (
    types.Array(item, 1, "C", readonly=True) for item in (types.float32, types.uint16, types.uint8)
)
FLOATS_OUT, TREND_OUT, BYTES_OUT = types.float32[::1], types.uint16[::1], types.uint8[::1]
