"""The geometry of line charts over the tasks, which the report draws as SVG."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

# From Okabe and Ito's and Paul Tol's schemes for colour-blind readers. Dashes tell further ones.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288")
DASHES = ("none", "7 3", "2 3", "9 3 2 3")
LEFT, RIGHT, TOP, BOTTOM = 54, 14, 10, 38  # margins, in pixels
DOT_SPACING = 12  # Closer dots would hide the line.


@dataclass(frozen=True)
class Pen:
    colour: str
    dashes: str

    @classmethod
    def numbered(cls, number: int) -> "Pen":
        lap, colour = divmod(number, len(COLOURS))
        return cls(COLOURS[colour], DASHES[lap % len(DASHES)])


@dataclass(frozen=True, kw_only=True)
class Series:
    """A value for each task from the first, or NaN."""

    label: str
    pen: Pen
    mean: np.ndarray
    std: np.ndarray
    dotted: bool = True
    floor: float = 0  # the least value that the measure can take

    @property
    def band(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mean + self.std, np.maximum(self.mean - self.std, self.floor)


@dataclass(frozen=True, kw_only=True)
class Line:
    series: Series
    points: str
    band: str  # the outline of mean ± std
    dots: list[tuple[int, int]]


class Chart:
    """The y axis spans the values and the `limits`, widened to round numbers."""

    def __init__(
        self,
        title: str,
        series: Sequence[Series],
        *,
        tasks: int,
        size: tuple[int, int],
        limits: Iterable[float] = (),
        show: Callable[[float], str] = "{:g}".format,
    ) -> None:
        self.title, self._tasks = title, tasks
        self.width, self.height = size
        self.left, self.right, self.bottom = LEFT, self.width - RIGHT, self.height - BOTTOM
        self._levels = _round_levels(*extent(series, limits))
        self.y_ticks = [(self._y(level), show(level)) for level in self._levels]
        step = math.ceil(_round_step(tasks / ((self.right - LEFT) // 28)))
        self.x_ticks = [(self._x(n - 1), n) for n in sorted({1, *range(step, tasks + 1, step)})]
        self.lines = [self._line(one) for one in series]

    def _x(self, task: int) -> int:
        return round(LEFT + (self.right - LEFT) * (task + 0.5) / self._tasks)

    def _y(self, value: float) -> int:
        low, high = self._levels[0], self._levels[-1]
        return round(self.bottom - (self.bottom - TOP) * (value - low) / (high - low))

    def _points(self, values: np.ndarray) -> list[tuple[int, int]]:
        known = ((n, value) for n, value in enumerate(values.tolist()) if not math.isnan(value))
        return [(self._x(task), self._y(value)) for task, value in known]

    def _line(self, series: Series) -> Line:
        points = self._points(series.mean)
        upper, lower = map(self._points, series.band)
        has_room = (self.right - LEFT) / self._tasks >= DOT_SPACING
        return Line(
            series=series,
            points=_joined(points),
            band=_joined(upper + lower[::-1]),
            dots=points if len(points) == 1 or (series.dotted and has_room) else [],
        )


def extent(series: Iterable[Series], also: Iterable[float] = ()) -> tuple[float, float]:
    """The least and the greatest value that is drawn."""
    values = np.concatenate([list(also), *(v for one in series for v in (one.mean, *one.band))])
    values = values[~np.isnan(values)]
    return (values.min(), values.max()) if values.size else (0, 0)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def _round_levels(low: float, high: float) -> list[float]:
    step = _round_step(max(high - low, 1) / 5)
    first = math.floor(low / step)
    return [step * level for level in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _joined(points: Iterable[tuple[int, int]]) -> str:
    return " ".join(f"{x},{y}" for x, y in points)
