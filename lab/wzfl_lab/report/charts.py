"""The page's four kinds of chart, as SVG whose size does not grow with the run."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from wzfl_lab.report.axes import Axis, Values, as_bytes, as_number
from wzfl_lab.report.markup import Child, tag

_WIDTH = 520
_ACROSS = (56, _WIDTH - 24)
_TOP, _FOOT, _ROW = 10, 40, 18
_BUCKETS = 110
_MARKED_POINTS = 12
_NAME_LENGTH = 18


class Series(NamedTuple):
    name: str
    colour: int
    x: Values
    y: Values


def in_colour(colour: int) -> str:
    """The style of everything that belongs to one run."""
    return f"color:var(--run{colour % 8});--dash:var(--dash{colour // 8 % 3})"


def figure(caption: Child, chart: Element) -> Element:
    return tag("figure", tag("figcaption.heading", caption), chart)


def line_chart(series: Sequence[Series], against_bytes: bool) -> Element:
    xs, ys = np.concatenate([one.x for one in series]), np.concatenate([one.y for one in series])
    if against_bytes:
        x, caption = Axis.covering(xs, _ACROSS, as_bytes), "bytes so far, up and down"
    else:
        x, caption = Axis.counting(xs.max(), _ACROSS), "round"
    y = Axis.covering(ys, (240, _TOP))
    # Each line is thinner than the one under it, so that runs that agree all show.
    widths = np.linspace(1.4, min(0.6 + 0.8 * len(series), 3.4), len(series))[::-1]
    lines = (_line(one, x, y, width) for one, width in zip(series, widths, strict=True))
    return _frame(x, caption, 240, _levels(y), lines)


def dot_chart(rows: Sequence[str], series: Sequence[Series]) -> Element:
    """Each series has values in `x`, and their indices into `rows` in `y`."""
    x = Axis.linear(np.concatenate([one.x for one in series]), _across_named(rows))
    pitch = min(max(_ROW, 230 / len(rows)), 2 * _ROW)
    middles = _TOP + pitch * (np.arange(len(rows)) + 0.5)
    guides = (
        (tag("path.guide", d=f"M{x.pixels[0]} {y:.1f}H{x.pixels[1]}"), _row_name(name, x, y))
        for name, y in zip(rows, middles, strict=True)
    )

    def dots(place: int, one: Series) -> Iterator[Element]:
        nudge = pitch / 2 * ((place + 0.5) / len(series) - 0.5)  # so that ties stay visible
        for value, left, row in zip(one.x, x.place(one.x), one.y.astype(int), strict=True):
            hint = tag("title", f"{one.name}, {rows[row]}: {as_number(value)}")
            yield tag("circle", hint, cx=left, cy=middles[row] + nudge, r=4)

    marks = (
        tag("g.series", dots(place, one), style=in_colour(one.colour))
        for place, one in enumerate(series)
    )
    return _frame(x, "", _TOP + pitch * len(rows), guides, marks)


def stacked_chart(edges: Values, layers: Mapping[str, Values]) -> Element:
    """Counts between successive `edges`, which are rounds. The keys of `layers` are classes."""
    tops = np.cumsum(list(layers.values()), axis=0)
    x, y = Axis.counting(edges[-1], _ACROSS), Axis.counting(tops.max(), (154, _TOP))
    left, *rights = x.place(edges)

    def area(kind: str, top: Values) -> Element:
        steps = (f"V{y:.1f}H{x:.1f}" for x, y in zip(rights, y.place(top), strict=True))
        return tag(f"path.{kind}", d=f"M{left:.1f} 154{''.join(steps)}V154Z")

    return _frame(x, "round", 154, _levels(y), reversed(list(map(area, layers, tops))))


def presence_chart(edges: Values, rows: Sequence[tuple[str, Values]]) -> Element:
    """Each row is shaded by its share, from 0 to 1, between successive `edges`."""
    x = Axis.counting(edges[-1], _across_named([name for name, _ in rows]))
    places, pitch = x.place(edges), max(_ROW, 144 // max(len(rows), 4))

    def band(row: int, name: str, shares: Values) -> Iterator[Element]:
        y, start = _TOP + pitch * (row + 0.5), 0
        yield _row_name(name, x, y)
        percent = np.average(shares, weights=np.diff(edges)) * 100
        yield tag("text.end", f"{round(percent, 6) // 1:.0f}%", x=_WIDTH - 2, y=y)
        strokes: dict[float, str] = {}
        # Only full presence and full absence get the two extreme shades.
        for shade, span in groupby(np.where(shares < 1, np.ceil(shares * 3) / 4, 1).tolist()):
            end = start + len(list(span))
            strokes[shade] = f"{strokes.get(shade, '')}M{places[start]:.1f} {y}H{places[end]:.1f}"
            start = end
        for shade, path in strokes.items():
            yield tag("path.band", d=path, opacity=0.08 + 0.77 * shade)

    bands = (band(row, name, shares) for row, (name, shares) in enumerate(rows))
    return _frame(x, "round", _TOP + pitch * len(rows), tag("g", bands, stroke_width=pitch - 4))


def _frame(x: Axis, caption: str, bottom: float, *content: Child) -> Element:
    ticks = (
        (
            tag("path.grid", d=f"M{left:.1f} {_TOP}V{bottom:.1f}"),
            tag("text", label, x=left, y=bottom + 14),
        )
        for left, label in x.marks()
    )
    caption += " (log scale)" * x.logarithmic
    title = tag("text", caption, x=sum(x.pixels) / 2, y=bottom + _FOOT - 8)
    return tag("svg", ticks, title, content, viewBox=f"0 0 {_WIDTH} {bottom + _FOOT:.0f}")


def _levels(y: Axis) -> Iterator[Element]:
    for top, label in y.marks():
        yield tag("path.grid", d=f"M{_ACROSS[0]} {top:.1f}H{_ACROSS[1]}")
        yield tag("text.end", label, x=_ACROSS[0] - 8, y=top)


def _across_named(names: Sequence[str]) -> tuple[float, float]:
    return max(_ACROSS[0], 14 + 7 * min(max(map(len, names)), _NAME_LENGTH)), _WIDTH - 44


def _row_name(name: str, x: Axis, y: float) -> Element:
    half = _NAME_LENGTH // 2
    short = name if len(name) <= _NAME_LENGTH else f"{name[: half - 1]}…{name[-half:]}"
    return tag("text.end", short, tag("title", name), x=x.pixels[0] - 10, y=y)


def _line(series: Series, x: Axis, y: Axis, width: float) -> Element:
    kept = _outline(x.place(series.x), series.y)
    xs, ys = series.x[kept], series.y[kept]
    points = np.column_stack([x.place(xs), y.place(ys)]).round(1).tolist()
    marked = points if len(points) <= _MARKED_POINTS else points[-1:]
    readings = (f"{x.label(at)}|{as_number(value)}" for at, value in zip(xs, ys, strict=True))
    return tag(
        "g.series",
        tag("polyline", points=" ".join(f"{left},{top}" for left, top in points)),
        (tag("circle", cx=left, cy=top, r=2 + width) for left, top in marked),
        style=in_colour(series.colour),
        stroke_width=width,
        data_name=series.name,
        data_readings=";".join(readings),
    )


def _outline(lefts: Values, values: Values) -> list[int]:
    """The ends, and the extremes of each narrow strip: a spike is never smoothed away."""
    strips = (lefts * _BUCKETS / (_ACROSS[1] - _ACROSS[0])).astype(int)
    kept = {0, len(values) - 1}
    for indices in np.split(np.arange(len(values)), np.flatnonzero(np.diff(strips)) + 1):
        kept |= {indices[values[indices].argmin()], indices[values[indices].argmax()]}
    return sorted(kept)
