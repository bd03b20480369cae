"""Bit allocation by Lagrangian rate-distortion optimization. The decoder repeats none of this.

The slope is the Lagrange multiplier: the squared error that one bit is worth. Variance classes,
blocks and rates are each chosen for the least error + slope * bits, at the lowest slope that the
budget allows. Slopes and energies are held as integer logarithms, in eighths of an octave.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wzfl.arrays import Bytes, Floats
from wzfl.compression.codec.blocks import SMALLEST_ENERGY, block_bytes
from wzfl.compression.codec.chunks import CHUNK_ROWS, Positions
from wzfl.compression.codec.rate_table import ERRORS, RATES, ROW_MULTIPLES, ZERO_RATE
from wzfl.compression.compiled import as_int, helper, inlined, uncounted
from wzfl.compression.packing import floor_log2
from wzfl.compression.simd import LANES, lane_min, less, load, minimum, store

Blocks: TypeAlias = NDArray[np.void]

BLOCK = np.dtype([(f, "i4") for f in ("log_energy", "rows", "rate_index", "coarse")], align=True)
"""`log_energy` is that of one of its values."""
OCTAVE = 8
LOWEST_SLOPE, HIGHEST_SLOPE = -280 * OCTAVE, 280 * OCTAVE

_LOG_OF_ZERO = -(2**20)
# From how far above the slope each rate pays, and so the rate index for each log energy.
_THRESHOLDS = OCTAVE * np.log2(np.diff(RATES[1:]) / -np.diff(ERRORS[1:]))
_REACH = 32 * OCTAVE
_RATE_INDEX_AT = 1 + np.searchsorted(_THRESHOLDS, np.arange(-_REACH, _REACH + 1) + 0.5)

_CLASS_RATE_INDICES = np.array([4, 8, 10, 12, 14, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 27])
_CLASS_ERRORS = ERRORS[_CLASS_RATE_INDICES].astype(np.float32)
_CLASS_BITS = (LANES * RATES[_CLASS_RATE_INDICES]).astype(np.float32)

_RUN_BITS = 10.0
"""What a change of class costs."""
_BLOCK_BITS = 48.0
"""What one more block costs: its header, and the start of its trellis paths."""
_CACHED_ROWS, _AMPLE_BYTES = 256, 1024
"""Longer blocks are slower, and worth it only while their headers are much of their size."""
_SEARCHES = 4
_SAMPLE_ROWS, _MOST_SAMPLES = 8, 128


@inlined
def _log_energy(energy: float) -> int:
    """A float's exponent and three leading bits are near enough to its logarithm."""
    if energy < SMALLEST_ENERGY:
        return _LOG_OF_ZERO
    return (as_int(np.float64(energy).view(np.int64)) >> 49) - 1023 * OCTAVE


@inlined
def _bits_per_error(slope: int) -> float:
    return float(1 / np.int64((slope + 1023 * OCTAVE) << 49).view(np.float64))


@inlined
def _rate_index(log_energy: int, rows: int, slope: int) -> int:
    single_pulse = 1 + floor_log2(CHUNK_ROWS) - floor_log2(rows)
    rate_index = _RATE_INDEX_AT[min(max(log_energy - slope, -_REACH), _REACH) + _REACH]
    return ZERO_RATE if log_energy == _LOG_OF_ZERO else max(as_int(rate_index), single_pulse)


@uncounted
def _set_rates(blocks: Blocks, slope: int) -> int:
    """Returns the bytes that the blocks then take."""
    size = 0
    for block in blocks:
        block.rate_index = _rate_index(block.log_energy, block.rows, slope)
        size += block_bytes(as_int(block.rows), as_int(block.rate_index), 0)
    return size


@uncounted
def find_slope(blocks: Blocks, budget: int) -> int:
    """The lowest at which the blocks fit, or the highest of all if they never do."""
    low, high = LOWEST_SLOPE, HIGHEST_SLOPE
    while low < high:
        middle = (low + high) >> 1
        if _set_rates(blocks, middle) > budget:
            low = middle + 1
        else:
            high = middle
    return high


@helper
def guess_slope(energies: Floats, budget: int) -> int:
    """From a sample of the rows, each standing for a whole chunk."""
    count = min((energies.size + _SAMPLE_ROWS - 1) // _SAMPLE_ROWS, _MOST_SAMPLES)
    samples = np.empty(count, BLOCK)
    for index in range(count):
        first, energy = index * energies.size // count, 0.0
        stop = min(first + _SAMPLE_ROWS, energies.size)
        for row in range(first, stop):
            energy += energies[row]
        samples[index].log_energy = _log_energy(energy / (LANES * (stop - first)))
        samples[index].rows = CHUNK_ROWS
    return find_slope(samples, budget * count * CHUNK_ROWS // energies.size)


@helper
def classify_rows(energies: Floats, slope: int, classes: Bytes) -> None:
    """Viterbi's search for the best runs of classes, with a class in each lane.

    Each step waits for the one before, so several ranges of rows are searched in turns.
    """
    errors, bits = load(_CLASS_ERRORS, 0), load(_CLASS_BITS, 0)
    bits_per_error = _bits_per_error(slope)
    length = (energies.size + _SEARCHES - 1) // _SEARCHES
    regrets = np.zeros(_SEARCHES * LANES, np.float32)
    continuing, cheapest = np.empty(energies.size, np.uint16), np.empty(energies.size, np.uint16)
    for step in range(length):
        for search in range(_SEARCHES):
            row = np.uint64(search * length + step)
            if row < np.uint64(energies.size):
                regret, weighted = load(regrets, search), min(energies[row] * bits_per_error, 1e30)
                costs = minimum(regret, _RUN_BITS) + (errors * weighted + bits)
                best = lane_min(costs)
                continuing[row] = less(regret, _RUN_BITS) if step else 0
                cheapest[row] = ~less(best, costs)
                store(regrets, search, costs - best)
    row_class, continues = 0, 0
    for index in range(energies.size - 1, -1, -1):
        row = np.uint64(index)
        if not continues:
            row_class = floor_log2(as_int(cheapest[row]))
        classes[row] = row_class
        continues = continuing[row] >> row_class & 1


@helper
def cut_blocks(
    energies: Floats, classes: Bytes, positions: Positions, slope: int, blocks: Blocks
) -> int:
    """Cut a chunk's sorted rows into the largest blocks that lose little. Returns their number."""
    rows, bits_per_error = energies.size, _bits_per_error(slope)
    # From each position to the end: the energy, and the cost in bits if every row had its own rate.
    energy, ideal = np.empty(rows + 1), np.empty(rows + 1)
    for row in range(rows):
        energy[positions[row]] = energies[row]
        error = energies[row] * _CLASS_ERRORS[classes[row]]
        ideal[positions[row]] = error * bits_per_error + _CLASS_BITS[classes[row]]
    energy[rows] = ideal[rows] = energy_sum = ideal_sum = 0.0
    for index in range(rows - 1, -1, -1):  # small terms first, or rounding would lose them
        position = np.uint64(index)
        energy[position] = energy_sum = energy_sum + energy[position]
        ideal[position] = ideal_sum = ideal_sum + ideal[position]

    count = first = 0
    while first < rows:
        size = 1 << floor_log2(2 * (rows - first) - 1)
        while True:
            stop = min(first + size, rows)
            # Noise that lands on the padding of the last block is dropped with it.
            weighted = (energy[first] - energy[stop]) * (stop - first) / size
            log_energy = _log_energy(weighted / (size * LANES))
            rate_index = _rate_index(log_energy, size, slope)
            cost = weighted * ERRORS[rate_index] * bits_per_error + size * LANES * RATES[rate_index]
            wasteful = cost > ideal[first] - ideal[stop] + _BLOCK_BITS
            slow = size > _CACHED_ROWS and block_bytes(size, rate_index, 0) > _AMPLE_BYTES
            if size == 1 or not (wasteful or slow):
                break
            size //= 2
        blocks[count].log_energy, blocks[count].rows, blocks[count].coarse = log_energy, size, 0
        count, first = count + 1, stop
    return count


@helper
def assign_rates(blocks: Blocks, budget: int, slope: int) -> None:
    """Set the rates for the lowest slope that fits, and give the rest to those next in line."""
    spare = budget - _set_rates(blocks, slope)
    for block in blocks:
        rows, rate_index = as_int(block.rows), as_int(block.rate_index)
        if _rate_index(block.log_energy, block.rows, slope - 1) > rate_index:
            spare += block_bytes(rows, rate_index, 0)
            if block_bytes(rows, rate_index + 1, 0) > spare:
                _split_rate(block, spare)
                return
            block.rate_index += 1
            spare -= block_bytes(rows, rate_index + 1, 0)


@helper
def _split_rate(block: Any, budget: int) -> None:
    multiple = ROW_MULTIPLES[block.rate_index]
    for coarse in range(multiple, block.rows, multiple):
        if block_bytes(as_int(block.rows), block.rate_index + 1, coarse) <= budget:
            block.rate_index, block.coarse = block.rate_index + 1, coarse
            return
