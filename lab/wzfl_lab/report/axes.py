"""Scales from values to pixels, with round ticks."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

Values = NDArray[np.float64]

_TICKS = 6
_LOGARITHMIC_FROM = 30
"""The ratio of the largest value to the smallest."""


def as_number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def as_bytes(count: float) -> str:
    power = min(int(math.log10(max(count * 1.0005, 1))) // 3, 5)
    return f"{count / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    """The first and the last are the ends of the axis."""
    pixels: tuple[float, float]
    label: Callable[[float], str] = as_number
    logarithmic: bool = False

    @classmethod
    def counting(cls, largest: float, pixels: tuple[float, float]) -> "Axis":
        return cls(_linear_ticks(0, max(largest, 1), integer=True), pixels)

    @classmethod
    def covering(
        cls, values: Values, pixels: tuple[float, float], label: Callable[[float], str] = as_number
    ) -> "Axis":
        low, high = float(values.min()), float(values.max())
        if low > 1e-300 and high > _LOGARITHMIC_FROM * low:
            powers = _linear_ticks(math.log10(low), math.log10(high), integer=True)
            return cls([10.0 ** max(power, -300) for power in powers], pixels, label, True)
        return cls.linear(values, pixels, label)

    @classmethod
    def linear(
        cls, values: Values, pixels: tuple[float, float], label: Callable[[float], str] = as_number
    ) -> "Axis":
        low, high = float(values.min()), float(values.max())
        margin = max(0.002 * abs(high) - (high - low), 0)  # so that the labels differ
        return cls(_linear_ticks(low - margin, high + margin), pixels, label)

    def place(self, values: ArrayLike) -> Values:
        scale = np.log10 if self.logarithmic else np.asarray
        return np.asarray(np.interp(scale(values), scale(self.ticks)[[0, -1]], self.pixels))

    def marks(self) -> list[tuple[float, str]]:
        places = self.place(self.ticks).tolist()
        return list(zip(places, map(self.label, self.ticks), strict=True))


def _linear_ticks(low: float, high: float, integer: bool = False) -> list[float]:
    locator = MaxNLocator(_TICKS, steps=[1, 2, 2.5, 5, 10], integer=integer, min_n_ticks=1)
    return [float(tick) + 0.0 for tick in locator.tick_values(low, high)]
