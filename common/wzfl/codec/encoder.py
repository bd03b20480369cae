"""A vector in, a payload out: predict, share out the budget, and write the tiles."""

import numpy as np
from numba import types
from numpy.typing import NDArray

from wzfl.arrays import Bytes, Vector
from wzfl.codec.allocation import (
    TILE,
    Energies,
    Tiles,
    cut_tiles,
    find_price,
    grade_rows,
    guess_price,
    spend,
)
from wzfl.codec.bits import write_bits
from wzfl.codec.lanes import LANES, Row, load_part, store, total, widen
from wzfl.codec.reference import Trend, fit_gains, predict
from wzfl.codec.signatures import BYTES_OUT, FLOATS_IN, TREND_IN
from wzfl.codec.spans import (
    LENGTH_BYTES,
    SPAN,
    SPAN_ROWS,
    Gains,
    row_count,
    sort_rows,
    tile_key,
    workbench,
    write_head,
)
from wzfl.codec.tiles import tile_bytes, write_tile
from wzfl.compiled import helper, kernel

LEAST_SPAN_BYTES = 10
"""A head with gains and one run, and one tile with one pulse."""


@helper
def _residual(values: Vector, level: Vector, trend: Trend, gains: Gains, row: int) -> Row:
    return load_part(values, row) - predict(load_part(level, row), load_part(trend, row), gains)


@helper
def _survey(values: Vector, level: Vector, trend: Trend) -> tuple[NDArray[np.float64], Energies]:
    """The gains of each span, and the energy that they leave in each row."""
    gains = np.empty(((values.size + SPAN - 1) // SPAN, 2))
    energies = np.empty(row_count(values.size))
    for span in range(len(gains)):
        part = slice(span * SPAN, (span + 1) * SPAN)
        fitted = fit_gains(values[part], level[part], trend[part])
        gains[span, 0], gains[span, 1] = fitted
        for row in range(span * SPAN_ROWS, min((span + 1) * SPAN_ROWS, energies.size)):
            residual = widen(_residual(values, level, trend, fitted, row))
            energies[row] = total(residual * residual)
    return gains, energies


@helper
def _lay_out(
    gains: NDArray[np.float64], energies: Energies, budget: int, allocate: bool, grades: Bytes
) -> Tiles:
    """Grade the rows, and return the tiles of all spans with rungs that fit the budget."""
    appraised = energies if allocate else np.full(energies.size, 1.0)
    room = np.empty(min(energies.size, budget + SPAN_ROWS), TILE)
    price, tries = guess_price(appraised, budget), 0
    while True:
        count, spare = 0, budget + LENGTH_BYTES
        for span in range(len(gains)):
            part = slice(span * SPAN_ROWS, (span + 1) * SPAN_ROWS)
            grade_rows(appraised[part], price, grades[part])
            head = np.zeros(8 + 2 * grades[part].size, np.uint8)
            spare -= LENGTH_BYTES + write_head((gains[span, 0], gains[span, 1]), grades[part], head)
            places = sort_rows(grades[part])
            count += cut_tiles(appraised[part], grades[part], places, price, room[count:])
            if 2 * count > spare:
                break
        low, high = find_price(room[:count], spare)
        tries += 1
        if high == 2.0**288:
            price *= 4.0**tries
        elif tries == 1 and not price / 3 < high < price * 3:
            price = high
        else:
            spend(room[:count], spare, low, high)
            return room[:count]


@kernel(types.int64(FLOATS_IN, FLOATS_IN, TREND_IN, types.boolean, types.uint64, BYTES_OUT))
def write_payload(
    values: Vector, level: Vector, trend: Trend, allocate: bool, key: np.uint64, out: Bytes
) -> int:
    """Fill as much of `out`, which is zero, as is of use, and return how much that is."""
    gains, energies = _survey(values, level, trend)
    all_grades = np.empty(energies.size, np.uint8)
    tiles = _lay_out(gains, energies, out.size, allocate, all_grades)
    bench = workbench(values.size)
    at = index = 0
    for span in range(len(gains)):
        grades = all_grades[span * SPAN_ROWS : (span + 1) * SPAN_ROWS]
        fitted, places = (gains[span, 0], gains[span, 1]), sort_rows(grades)
        for row in range(grades.size):
            store(
                bench, places[row], _residual(values, level, trend, fitted, span * SPAN_ROWS + row)
            )

        start = at if span == len(gains) - 1 else at + LENGTH_BYTES
        end, place = start + write_head(fitted, grades, out[start:]), 0
        while place < grades.size:
            tile = tiles[index]
            bench[grades.size * LANES : (place + tile.rows) * LANES] = 0
            rows = bench[place * LANES : (place + tile.rows) * LANES]
            write_tile(rows, tile.rung, tile.lowered, tile_key(key, span, place), out[end:])
            end += tile_bytes(tile.rows, tile.rung, tile.lowered)
            index, place = index + 1, place + tile.rows
        if start > at:
            write_bits(out, 8 * at, 8 * LENGTH_BYTES, end - start)
        at = end
    return at
