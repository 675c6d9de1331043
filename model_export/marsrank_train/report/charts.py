"""Lays out charts. The template draws them as SVG, and escapes all text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

WIDTH, HEIGHT = 440, 250
LEFT, RIGHT, TOP, BOTTOM = 56, 420, 12, 205
Tick = tuple[float, str]


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: list[Tick]
    is_log: bool = False

    @classmethod
    def linear(cls, title: str, values: Sequence[float]) -> "Axis":
        """From zero, or below it, in round steps."""
        low, high = min(0.0, *values), max(1e-3, *values)
        rough = (high - low) / 5
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        marks = [number * step for number in range(math.floor(low / step), math.ceil(high / step) + 1)]
        return cls(title, marks[0], marks[-1], [(mark, f"{mark:.3g}") for mark in marks])

    @classmethod
    def log(cls, title: str, values: Sequence[float]) -> "Axis":
        powers = range(math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 2)
        ticks = [(10.0**power, f"{10.0**power:g}") for power in powers[:: math.ceil(len(powers) / 7)]]
        return cls(title, 10.0 ** powers[0], 10.0 ** powers[-1], ticks, True)

    @classmethod
    def named(cls, title: str, names: Sequence[str]) -> "Axis":
        return cls(title, -0.5, len(names) - 0.5, [(float(place), name) for place, name in enumerate(names)])

    def place(self, value: float, start: float, end: float) -> float:
        low, high, at = np.log([self.low, self.high, value]) if self.is_log else (self.low, self.high, value)
        return round(float(start + (at - low) / (high - low) * (end - start)), 1)


@dataclass(frozen=True)
class Line:
    name: str
    xs: Sequence[float]
    ys: Sequence[float]
    dots: bool = True
    is_guide: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: list[Line] = field(default_factory=list)

    def across(self, value: float) -> float:
        return self.x.place(value, LEFT, RIGHT)

    def down(self, value: float) -> float:
        return self.y.place(value, BOTTOM, TOP)

    def points(self, line: Line) -> list[tuple[float, float]]:
        return [(self.across(x), self.down(y)) for x, y in zip(line.xs, line.ys, strict=True)]
