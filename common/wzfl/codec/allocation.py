"""How the encoder spends its bytes. The decoder repeats none of this.

Everything turns on one `price`: the squared error that a bit is worth. Grades, tiles and rungs
are each chosen for the least error + price * bits, and the price is the lowest that the budget
allows.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wzfl.arrays import Bytes
from wzfl.codec.bits import as_int, floor_log2
from wzfl.codec.ladder import ERRORS, FINEST, GRAINS, RATES, SILENT
from wzfl.codec.lanes import LANES, below, least, load, minimum, spread
from wzfl.codec.spans import SPAN_ROWS
from wzfl.codec.tiles import QUIETEST, tile_bytes
from wzfl.compiled import helper

Energies: TypeAlias = NDArray[np.float64]
Tiles: TypeAlias = NDArray[np.void]

TILE = np.dtype([("density", "f8"), ("rows", "i8"), ("rung", "i8"), ("lowered", "i8")])
"""`density` is the energy of a value that the rung is chosen for."""

_WORTH_RISING = np.diff(RATES[1:]) / -np.diff(ERRORS[1:])
"""The density, over the price, at which each rung from 2 up starts to pay."""

_GRADE_RUNGS = np.array([4, 8, 10, 12, 14, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 27])
_GRADE_ERRORS = ERRORS[_GRADE_RUNGS].astype(np.float32)
_GRADE_BITS = (LANES * RATES[_GRADE_RUNGS]).astype(np.float32)

_RUN_BITS = 10.0
_TILE_BITS = 48.0
_CACHED_ROWS = 512
_AMPLE_BYTES = 512
_GUESS_ROWS = 8
_GUESS_SAMPLES = 256


@helper
def _rung(density: float, rows: int, price: float) -> int:
    if density < QUIETEST:
        return SILENT
    rung = 1 + floor_log2(SPAN_ROWS // rows)  # a single pulse
    while rung < FINEST and density > price * _WORTH_RISING[rung - 1]:
        rung += 1
    return rung


@helper
def _set_rungs(tiles: Tiles, price: float) -> int:
    """Returns the bytes that the tiles then take."""
    size = 0
    for tile in tiles:
        tile.rung = _rung(tile.density, tile.rows, price)
        size += tile_bytes(tile.rows, tile.rung, 0)
    return size


@helper
def find_price(tiles: Tiles, budget: int) -> tuple[float, float]:
    """Two prices within a tenth of each other: too low for the budget, and high enough."""
    low, high = 2.0**-288, 2.0**288
    for _ in range(12):
        middle = np.sqrt(low * high)
        if _set_rungs(tiles, middle) > budget:
            low = middle
        else:
            high = middle
    return low, high


@helper
def guess_price(energies: Energies, budget: int) -> float:
    """From a sample of the rows, as if they needed no heads and no scales."""
    count = min((energies.size + _GUESS_ROWS - 1) // _GUESS_ROWS, _GUESS_SAMPLES)
    samples = np.zeros(count, TILE)
    for index in range(count):
        first = index * energies.size // count
        stop = min(first + _GUESS_ROWS, energies.size)
        for row in range(first, stop):
            samples[index].density += energies[row] / (LANES * (stop - first))
        samples[index].rows = SPAN_ROWS
    return find_price(samples, budget * count * SPAN_ROWS // energies.size)[1]


@helper
def grade_rows(energies: Energies, price: float, grades: Bytes) -> None:
    """Viterbi's search for the best runs of grades, with a grade in each lane."""
    errors, bits = load(_GRADE_ERRORS, 0), load(_GRADE_BITS, 0)
    trail = np.empty((energies.size, 2), np.uint16)
    regrets = spread(0)
    for row in range(energies.size):
        trail[row, 0] = below(regrets, _RUN_BITS)
        costs = minimum(regrets, _RUN_BITS) + (errors * min(energies[row] / price, 1e30) + bits)
        cheapest = least(costs)
        trail[row, 1] = ~below(cheapest, costs)
        regrets = costs - cheapest
    grade, continues = 0, 0
    for row in range(energies.size - 1, -1, -1):
        if not continues:
            grade = floor_log2(as_int(trail[row, 1]))
        grades[row] = grade
        continues = trail[row, 0] >> grade & 1


@helper
def cut_tiles(
    energies: Energies, grades: Bytes, places: NDArray[np.int32], price: float, tiles: Tiles
) -> int:
    """Cut a span's sorted rows into the largest tiles that lose little. Returns their number."""
    rows = energies.size
    left, ideal = np.empty(rows + 1), np.empty(rows + 1)
    for row in range(rows):
        left[places[row]] = energies[row]
        bits = energies[row] / price * _GRADE_ERRORS[grades[row]] + _GRADE_BITS[grades[row]]
        ideal[places[row]] = bits
    # Sums run from the quiet end, where the loud rows would drown them.
    left[rows] = ideal[rows] = 0
    for place in range(rows - 1, -1, -1):
        left[place] += left[place + 1]
        ideal[place] += ideal[place + 1]

    count = first = 0
    while first < rows:
        size = 1 << floor_log2(2 * (rows - first) - 1)
        while True:
            stop = min(first + size, rows)
            # Noise that lands on the padding of the last tile is dropped with it.
            density = (left[first] - left[stop]) / (size * LANES) * (stop - first) / size
            rung = _rung(density, size, price)
            bits = size * LANES * (density / price * ERRORS[rung] + RATES[rung])
            wasteful = bits > ideal[first] - ideal[stop] + _TILE_BITS
            slow = size > _CACHED_ROWS and tile_bytes(size, rung, 0) > 2 * _AMPLE_BYTES
            if size == 1 or not (wasteful or slow):
                break
            size //= 2
        tile = tiles[count]
        tile.density, tile.rows, tile.lowered = density, size, 0
        count, first = count + 1, stop
    return count


@helper
def spend(tiles: Tiles, budget: int, low: float, high: float) -> None:
    """Set the rungs for the high price, then give what is left to those nearest the next rung."""
    spare = budget - _set_rungs(tiles, high)
    while spare > 0 and low > 2.0**-288:
        low *= 0.9
        for tile in tiles:
            if _rung(tile.density, tile.rows, low) == tile.rung:
                continue
            spare += tile_bytes(tile.rows, tile.rung, 0)
            if tile_bytes(tile.rows, tile.rung + 1, 0) > spare:
                _raise_partly(tile, spare)
                return
            tile.rung += 1
            spare -= tile_bytes(tile.rows, tile.rung, 0)


@helper
def _raise_partly(tile: Any, budget: int) -> None:
    for lowered in range(GRAINS[tile.rung], tile.rows, GRAINS[tile.rung]):
        if tile_bytes(tile.rows, tile.rung + 1, lowered) <= budget:
            tile.rung, tile.lowered = tile.rung + 1, lowered
            return
