"""The data of the figures that the pages draw, as inline SVG and CSS."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MOST_POINTS = 200


@dataclass(frozen=True)
class Line:
    name: str
    x: np.ndarray
    y: np.ndarray
    spread: np.ndarray | None = None  # drawn as a band around the line

    @classmethod
    def thinned(
        cls, name: str, x: Sequence[float] | np.ndarray, y: Sequence[float] | np.ndarray
    ) -> "Line":
        kept = np.linspace(0, len(x) - 1, min(len(x), MOST_POINTS)).round().astype(int)
        return cls(name, np.array(x, dtype=float)[kept], np.array(y, dtype=float)[kept])


@dataclass(frozen=True)
class LineChart:
    title: str
    x_label: str
    lines: list[Line]
    x_values: Sequence[float] | None = None  # if given, each x is an index into these
    from_zero: bool = True

    def ticks(self, axis: str) -> list[float]:
        """Round values that span the lines."""
        if axis == "x" and self.x_values:
            return list(self.x_values)
        values = np.concat([line.x if axis == "x" else self._outline(line) for line in self.lines])
        least = min(0, values.min()) if self.from_zero or axis == "x" else values.min()
        span = values.max() - least or 1.0
        power = 10 ** math.floor(math.log10(span / 5))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 5.001 >= span)
        first, last = math.floor(least / step), math.ceil((least + span) / step - 1e-9)
        return [step * index for index in range(first, last + 1)]

    def points(self, line: Line) -> list[tuple[float, float]]:
        """As shares of the plot's width and height."""
        return self._shares(line.x, line.y)

    def band(self, line: Line) -> list[tuple[float, float]]:
        if line.spread is None:
            return []
        return self._shares(np.append(line.x, line.x[::-1]), self._outline(line))

    def _outline(self, line: Line) -> np.ndarray:
        spread = 0 if line.spread is None else line.spread
        return np.append(line.y + spread, (line.y - spread)[::-1])

    def _shares(self, x: np.ndarray, y: np.ndarray) -> list[tuple[float, float]]:
        right, (low, *_, high) = self.ticks("x")[-1], self.ticks("y")
        x = x / (len(self.x_values) - 1 if self.x_values else right)
        return list(zip(x.tolist(), ((y - low) / (high - low)).tolist(), strict=True))


@dataclass(frozen=True)
class Bar:
    name: str
    value: float
    text: str


@dataclass(frozen=True)
class BarChart:
    title: str
    bars: list[Bar]
    full: float  # the value of a bar of full width


@dataclass(frozen=True)
class Heatmap:
    title: str
    names: Sequence[str]
    counts: np.ndarray  # [names, names]
    shades: np.ndarray  # the same shape, from 0 to 1
    note: str
