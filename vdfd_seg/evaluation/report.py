"""report.html, of one run or of many: a single file without scripts, which opens offline."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from ..files import replacing
from ..scenarios import short_name
from .charts import Chart, Pen, Series, extent
from .comparison import Comparison, Row, Standing, evenly
from .gallery import Gallery, Pictures, data_url
from .recipes import UNSET, differing_keys
from .runs import Run
from .summaries import MISSING, Cell, Estimate, Table, byte_size, tables_of

# Longer sequences are shown at this many evenly spaced tasks.
TASK_CHARTS = 12
MATRIX_TASKS = 21
WIDE, HALF, SMALL = (820, 340), (530, 240), (262, 180)
BOUND_PEN = Pen("#222222", "3 4")


@dataclass(frozen=True, kw_only=True)
class Matrix:
    label: str
    tasks: list[int]  # from 0
    scores: list[list[float]]
    changes: list[float]  # from when each task but the last was learned


def write_report(target: Path, comparison: Comparison, pictures: Pictures) -> None:
    overall = _overall_series(comparison)
    bwt = [replace(one, floor=-100) for one in _series(comparison, lambda run: run.bwt_curve)]
    page = _template().render(
        comparison=comparison,
        tables=tables_of(comparison),
        legend=overall,
        overall=Chart(
            f"{comparison.common.metric} on everything seen so far",
            overall,
            tasks=len(comparison.tasks),
            size=WIDE,
        ),
        bwt=Chart("BWT after each task", bwt, tasks=len(comparison.tasks), size=WIDE, limits=[0]),
        task_charts=_task_charts(comparison),
        cost_charts=_cost_charts(comparison),
        matrices=[_matrix(row) for row in comparison.sequential],
        gallery=Gallery.of(comparison, pictures),
        runs=_runs(comparison),
        settings=_settings(comparison),
    )
    with replacing(target) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")  # A path can hold any bytes.


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(data_url=data_url, short_name=short_name)
    environment.tests.update(estimate=lambda cell: isinstance(cell, Estimate), nan=math.isnan)
    return environment.get_template("report.html.jinja", globals={"MISSING": MISSING})


def _series(comparison: Comparison, measure: Callable[[Run], np.ndarray]) -> list[Series]:
    return [
        Series(label=row.label, pen=Pen.numbered(n), mean=row.mean(measure), std=row.std(measure))
        for n, row in enumerate(comparison.sequential)
    ]


def _overall_series(comparison: Comparison) -> list[Series]:
    def level(run: Run) -> np.ndarray:
        return run.curve.repeat(len(comparison.tasks))

    bounds = [
        Series(label=r.label, pen=BOUND_PEN, mean=r.mean(level), std=r.std(level), dotted=False)
        for r in comparison.rows
        if r.standing == Standing.UPPER_BOUND
    ]
    return _series(comparison, lambda run: run.curve) + bounds


def _task_charts(comparison: Comparison) -> list[Chart]:
    def series_of(task: int) -> list[Series]:
        return _series(
            comparison, lambda run: run.matrix[:, task] if task < run.done else np.empty(0)
        )

    names = list(map(short_name, comparison.tasks))
    series = {task: series_of(task) for task in evenly(comparison.reached, TASK_CHARTS)}
    limits = extent(one for chart in series.values() for one in chart)
    return [
        Chart(f"Task {n + 1}: {names[n]}", lines, tasks=len(names), size=SMALL, limits=limits)
        for n, lines in series.items()
    ]


def _cost_charts(comparison: Comparison) -> list[Chart]:
    seconds = _series(comparison, lambda run: np.r_[math.nan, run.seconds[1:]])
    stored = _series(comparison, lambda run: run.stored_bytes)
    tasks = len(comparison.tasks)
    charts = [
        Chart("Seconds for each later task", seconds, tasks=tasks, size=HALF, limits=[0]),
        Chart("Stored bytes", stored, tasks=tasks, size=HALF, limits=[0], show=byte_size),
    ]
    return [chart for chart in charts if extent(line.series for line in chart.lines)[1] > 0]


def _matrix(row: Row) -> Matrix:
    tasks = evenly(row.first.done, MATRIX_TASKS)
    scores = row.mean(lambda run: run.matrix[np.ix_(tasks, tasks)])
    changes = (scores[-1] - scores.diagonal())[:-1]
    return Matrix(label=row.label, tasks=tasks, scores=scores.tolist(), changes=changes.tolist())


def _runs(comparison: Comparison) -> Table:
    rows: list[list[Cell]] = [
        [
            str(run.path),
            row.label,
            run.seed,
            ", ".join(sorted(run.precision)),
            Estimate(run.summary["final"]),
        ]
        for row in comparison.rows
        for run in row.runs
    ]
    return Table(title="Runs", header=["Run", "Method", "Seed", "Precision", "All"], groups=[rows])


def _settings(comparison: Comparison) -> Table:
    recipes = [row.first.recipe for row in comparison.rows]
    keys = differing_keys(recipes) if recipes[1:] else list(recipes[0])
    return Table(
        title="Settings that differ" if recipes[1:] else "Settings",
        header=["Key", *(row.label for row in comparison.rows)],
        groups=[[[key, *(str(recipe.get(key, UNSET)) for recipe in recipes)] for key in keys]],
    )
