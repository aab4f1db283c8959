"""The tables of a comparison, before they are set in any format."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from .comparison import Comparison, Row, Standing, evenly, unfinished
from .runs import Run

MISSING = "–"
TENTHS = "{:.1f}".format
MILESTONES = 11  # the columns of a single run's table of classes


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, and their sample standard deviation."""

    mean: float = math.nan
    std: float = math.nan
    show: Callable[[float], str] = "{:.2f}".format
    best: bool = False

    def __str__(self) -> str:
        if math.isnan(self.mean):
            return MISSING
        return self.show(self.mean) + ("" if math.isnan(self.std) else f" ± {self.show(self.std)}")


Cell = str | int | Estimate


@dataclass(frozen=True, kw_only=True)
class Table:
    title: str
    header: list[str]
    groups: list[list[list[Cell]]]  # of rows, with a rule between them
    notes: list[str] = field(default_factory=list)

    @property
    def rows(self) -> list[list[Cell]]:
        return [row for group in self.groups for row in group]


def tables_of(comparison: Comparison) -> dict[str, Table | None]:
    """By the name of their files. None where these runs have no such scores."""
    return {
        "table": _scores(comparison),
        "published": _published(comparison),
        "cost": _cost(comparison),
        "per_class": _per_class(comparison),
        "per_domain": _per_domain(comparison),
    }


def byte_size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} GB"


def _scores(comparison: Comparison) -> Table:
    common = comparison.common
    names = dict(
        old="Old", new="New", final="All", average="Average", bwt="BWT", forgetting="Forgetting"
    )
    columns = {
        name: _score_column(comparison.rows, key)
        for key, name in names.items()
        if key in common.summary
    }
    cells: list[list[Cell]] = [
        [row.label, len(row.runs), *scores]
        for row, *scores in zip(comparison.rows, *columns.values(), strict=True)
    ]
    unscored: list[list[Cell]] = [
        [f"{run.path} ({unfinished(0, run.planned_tasks)})", 1, *[Estimate()] * len(columns)]
        for run in comparison.unscored
    ]
    return Table(
        title=f"{common.metric} on held-out images",
        header=["Method", "Seeds", *columns],
        groups=_by_standing(comparison.rows, cells) + ([unscored] if unscored else []),
        notes=[*_score_notes(comparison), *comparison.caveats],
    )


def _score_column(rows: Sequence[Row], key: str) -> list[Estimate]:
    column = [
        # Joint training has no curve to average.
        Estimate()
        if key == "average" and row.standing == Standing.UPPER_BOUND
        else _estimate(row, lambda run: run.summary.get(key, math.nan))
        for row in rows
    ]
    rivals = {
        index: round(cell.mean, 2)
        for index, (row, cell) in enumerate(zip(rows, column, strict=True))
        if row.standing == Standing.RANKED and not math.isnan(cell.mean)
    }
    if len(rivals) < 2:
        return column
    best = (min if key == "forgetting" else max)(rivals.values())
    return [replace(cell, best=rivals.get(index) == best) for index, cell in enumerate(column)]


def _score_notes(comparison: Comparison) -> list[str]:
    notes = []
    if any(row.runs[1:] for row in comparison.rows):
        notes.append("Mean ± sample standard deviation over seeds.")
    if any(row.standing == Standing.UNFINISHED for row in comparison.rows):
        notes.append("An unfinished run is scored on its tasks so far, and is not ranked.")
    return notes


def _published(comparison: Comparison) -> Table | None:
    scored = [replace(row, runs=[r for r in row.runs if r.published]) for row in comparison.rows]
    rows = [row for row in scored if row.runs]
    if not rows or not (images := rows[0].first.published):
        return None
    cells: list[list[Cell]] = [
        [row.label, len(row.runs), _estimate(row, lambda r: r.published and r.published["score"])]
        for row in rows
    ]
    return Table(
        title="Published protocol, only for comparison with papers",
        header=["Method", "Seeds", f"Published-protocol {comparison.common.metric}"],
        groups=_by_standing(rows, cells),
        notes=[f"{images['trained_on']:.0f} of its {images['images']:.0f} images were trained on."],
    )


def _cost(comparison: Comparison) -> Table:
    def first_task(run: Run) -> float:
        return math.nan if run.shared_first_task else run.seconds[0]

    def later_tasks(run: Run) -> float:
        return run.seconds[1:].sum() if run.done > 1 else math.nan

    cells: list[list[Cell]] = [
        [
            row.label,
            replace(_estimate(row, first_task), show=TENTHS),
            replace(_estimate(row, later_tasks), show=TENTHS),
            Estimate(float(row.mean(lambda run: run.stored_bytes[-1])), show=byte_size),
            int(row.mean(lambda run: run.stored_images[-1])),
        ]
        for row in comparison.rows
    ]
    notes = [
        "Seconds include scoring, and depend on the machine and its load.",
        "Stored bytes are what the method holds beside the network: memory, images and teacher.",
    ]
    if any(run.shared_first_task for row in comparison.rows for run in row.runs):
        notes.append("Task 1 has no time where its weights came from another run.")
    return Table(
        title="Time and stored bytes",
        header=[
            "Method",
            "Seconds, task 1",
            "Seconds, later tasks",
            "Stored bytes",
            "Stored images",
        ],
        groups=_by_standing(comparison.rows, cells),
        notes=notes,
    )


def _per_class(comparison: Comparison) -> Table | None:
    """A column for each row. A single row shows instead how its classes fared over the tasks."""
    rows, columns = comparison.rows, {}
    for row in rows:
        means, stds = row.mean(lambda run: run.per_class), row.std(lambda run: run.per_class)
        if rows[1:] or row.standing == Standing.UPPER_BOUND:
            shown = {row.label: -1}
        else:
            shown = {f"After task {task + 1}": task for task in evenly(row.first.done, MILESTONES)}
        for name, task in shown.items():
            columns[name] = list(map(Estimate, means[task].tolist(), stds[task].tolist()))
    score = comparison.common.metric.replace("mIoU", "IoU")
    return _breakdown(f"{score} per class", "Class", comparison.common.classes, columns)


def _per_domain(comparison: Comparison) -> Table | None:
    domains = list({name: None for row in comparison.rows for name in row.first.per_domain})

    def scores(run: Run) -> list[float]:
        return [run.per_domain.get(name, math.nan) for name in domains]

    columns = {
        row.label: list(map(Estimate, row.mean(scores).tolist(), row.std(scores).tolist()))
        for row in comparison.rows
    }
    return _breakdown(f"{comparison.common.metric} per domain", "Domain", domains, columns)


def _breakdown(
    title: str, kind: str, names: Sequence[str], columns: dict[str, list[Estimate]]
) -> Table | None:
    rows: list[list[Cell]] = [
        [name, *(replace(cell, show=TENTHS) for cell in cells)]
        for name, *cells in zip(names, *columns.values(), strict=True)
        if not all(math.isnan(cell.mean) for cell in cells)
    ]
    if not rows:
        return None
    left_out = len(names) - len(rows)
    notes = [f"{left_out} of {len(names)} have no score, and are left out."] if left_out else []
    return Table(title=title, header=[kind, *columns], groups=[rows], notes=notes)


def _estimate(row: Row, measure: Callable[[Run], object]) -> Estimate:
    return Estimate(float(row.mean(measure)), float(row.std(measure)))


def _by_standing(rows: Iterable[Row], cells: Iterable[list[Cell]]) -> list[list[list[Cell]]]:
    groups: dict[Standing, list[list[Cell]]] = {}
    for row, line in zip(rows, cells, strict=True):
        groups.setdefault(row.standing, []).append(line)
    return list(groups.values())
