"""What a site tells the server about its table. Nothing else leaves it before training."""

import math
import re
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wzfl.errors import TableError
from wzfl.tables import ColumnSummary, Moments, Summary, Task, limits
from wzfl_client.tables.table import Table

_IDENTIFIER = re.compile(r"(.*\W)?(id|uuid|guid|mrn|ssn)|id\W.*|unnamed: \d+")
_SERIAL = re.compile(r"#|.*(id|no|nr|num|number|key|code|index|idx|row|rownames|phone|#)\.?")
"""Names that mark an identifier only if the column holds whole numbers that never repeat."""
_MOST_GUESSED_CLASSES = 20
_DOMINANCE = 0.9
_CHUNK_ROWS = 2**14


class _Scale(NamedTuple):
    moments: Moments
    is_precise: bool


def summarize(table: Table, task: Task) -> Summary:
    columns, precise = {}, {}
    for key in sorted(table.frame.columns):
        if key == task.label:
            continue
        holds_numbers = key not in task.ignore and table.holds_numbers(key)
        if key in task.ignore or (_IDENTIFIER.fullmatch(key) and key not in task.categorical):
            columns[key] = ColumnSummary(kind="withheld")
        elif holds_numbers is None:
            columns[key] = ColumnSummary(kind="empty")
        elif key in task.categorical or not holds_numbers:
            columns[key] = _summarize_text(table, key, is_named=key in task.categorical)
        else:
            fix = f"correct or empty the cell, or start the server with --categorical {key!r}"
            columns[key], scale = _summarize_numbers(key, table.numbers(key, fix))
            if scale and scale.is_precise:
                precise[key] = scale.moments
    if len(precise) > min(limits.CORRELATED_COLUMNS, len(table) // 2):
        precise = {}  # with so few rows a column, correlations would outline the rows
    classes, label = _summarize_label(table, task)
    return Summary(
        rows=len(table),
        columns=columns,
        classes=classes,
        label=label,
        correlated=list(precise),
        correlations=_correlations(table, precise),
    )


def _summarize_numbers(
    key: str, values: NDArray[np.float64]
) -> tuple[ColumnSummary, _Scale | None]:
    present = values[~np.isnan(values)]
    if _SERIAL.fullmatch(key) and not (present % 1).any() and pl.Series(present).is_unique().all():
        return ColumnSummary(kind="withheld"), None
    scale = _scale(present)
    has_gaps = values.size - present.size >= limits.FEWEST_REPEATS
    moments = scale.moments if scale else None
    return ColumnSummary(kind="numbers", moments=moments, has_gaps=has_gaps), scale


def _scale(values: NDArray[np.float64]) -> _Scale | None:
    """Scaling needs only rough moments, and exact ones can be solved for a row's value."""
    if values.size < limits.FEWEST_ROWS:
        return None
    if values.min() == values.max():
        return _Scale(Moments(count=values.size, mean=values[0], spread=0), is_precise=False)
    mean = float(values.mean())
    squares = np.square(values - mean)
    spread = max(math.sqrt(squares.mean()), 1 / limits.MAGNITUDE)
    few = limits.FEWEST_REPEATS - 1
    if is_precise := np.partition(squares, -few)[-few:].sum() < _DOMINANCE * squares.sum():
        places = 2 - math.floor(math.log10(spread))
    else:  # the moments are those of a few rows, so tell only their order of magnitude
        places = -round(math.log10(spread))
        spread = 10.0**-places
    moments = Moments(count=values.size, mean=round(mean, places), spread=round(spread, places))
    return _Scale(moments, is_precise)


def _correlations(table: Table, columns: dict[str, Moments]) -> list[float]:
    """About the rounded moments, which keeps the pooled matrix true to the rows."""
    products = np.zeros((len(columns), len(columns)))
    scaled = np.empty((len(columns), min(len(table), _CHUNK_ROWS)))
    numbers = [table.numbers(key) for key in columns]
    for start in range(0, len(table), _CHUNK_ROWS):
        chunk = scaled[:, : len(table) - start]
        for row, values, moments in zip(chunk, numbers, columns.values(), strict=True):
            row[:] = (values[start : start + _CHUNK_ROWS] - moments.mean) / moments.spread
        chunk[np.isnan(chunk)] = 0
        products += chunk @ chunk.T
    upper: list[float] = (products[np.triu_indices(len(columns))] / len(table)).round(6).tolist()
    return upper


def _summarize_text(table: Table, key: str, is_named: bool) -> ColumnSummary:
    present = table.text(key).drop_nulls()
    if not is_named and 2 * present.n_unique() > len(present):
        return ColumnSummary(kind="withheld")
    shareable = (
        table.categories(key)
        .counts()
        .filter(
            pl.col("count") >= limits.FEWEST_REPEATS,
            pl.col("key").str.len_chars() <= limits.TEXT_LENGTH,
        )
    )
    return ColumnSummary(kind="text", categories=sorted(shareable["key"][: limits.CATEGORIES]))


def _summarize_label(table: Table, task: Task) -> tuple[dict[str, str], Moments | None]:
    """As classes, as a number, or as both if only the other sites can tell which it is."""
    moments = None
    if task.target == "number" or (not task.target and table.holds_numbers(task.label)):
        values = table.numbers(task.label, "correct it, or predict classes with --model logistic")
        scale = _scale(values)
        moments = scale.moments if scale else None
        most = min(_MOST_GUESSED_CLASSES, len(table) // 2)
        if task.target or (values % 1).any() or np.unique(values).size > most:
            return {}, moments
    counts = table.categories(task.label).counts().sort("key")
    longest = max(len(text) for text in (*counts["key"], *counts["spelling"]))
    if len(counts) > min(limits.CLASSES, 0.8 * len(table)) or longest > limits.TEXT_LENGTH:
        raise TableError(
            f"{table.path}, column {table.names[task.label]!r}: its {len(counts):,} different "
            f"values are not classes, which repeat, number at most {limits.CLASSES} and have at "
            f"most {limits.TEXT_LENGTH} characters: check --label, or use --model linear"
        )
    return dict(zip(counts["key"], counts["spelling"], strict=True)), moments
