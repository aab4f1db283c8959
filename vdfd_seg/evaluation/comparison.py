"""Runs of one protocol, gathered into rows over their seeds."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from ..errors import UserError
from .protocols import refuse_mixed_protocols
from .recipes import confounds, distinguish
from .runs import Run, UnscoredRun


class Standing(IntEnum):
    """In the order of the table."""

    RANKED = 0
    UPPER_BOUND = 1
    UNFINISHED = 2


@dataclass(frozen=True, kw_only=True)
class Row:
    """The runs of one method and recipe that have come equally far, one for each seed."""

    label: str
    standing: Standing
    runs: list[Run]

    @property
    def first(self) -> Run:
        return self.runs[0]

    def mean(self, measure: Callable[[Run], Any]) -> np.ndarray:
        """NaN where any seed lacks the value, so that a mean is always over all of them."""
        return np.mean([measure(run) for run in self.runs], axis=0)

    def std(self, measure: Callable[[Run], Any]) -> np.ndarray:
        values = np.array([measure(run) for run in self.runs])
        return values.std(axis=0, ddof=1) if len(values) > 1 else values[0] * np.nan


@dataclass(frozen=True, kw_only=True)
class Comparison:
    rows: list[Row]
    unscored: list[UnscoredRun]
    caveats: list[str]

    @classmethod
    def of(cls, given: Sequence[Run | UnscoredRun]) -> "Comparison":
        runs = [run for run in given if isinstance(run, Run)]
        unscored = [run for run in given if isinstance(run, UnscoredRun)]
        if not runs:
            paths = ", ".join(str(run.path) for run in unscored)
            raise UserError(f"Task 1 is unfinished in {paths}. Compare once a run has scores.")
        refuse_mixed_protocols(runs, unscored)
        groups, repeats = _group(runs)
        rows = sorted((_row(group, runs) for group in groups), key=_place)
        recipes = {row.label: _recipe_in_effect(row) for row in rows}
        joint_labels = [row.label for row in rows if row.standing == Standing.UPPER_BOUND]
        caveats = confounds(recipes, joint_labels) + repeats + _mix(rows)
        return cls(rows=rows, unscored=unscored, caveats=caveats)

    @property
    def common(self) -> Run:
        """Any run, for what they all share: the protocol, the metric and the classes."""
        return self.rows[0].first

    @property
    def tasks(self) -> list[str]:
        return list(map(str, self.common.protocol["order"]))

    @property
    def sequential(self) -> list[Row]:
        return [row for row in self.rows if row.standing != Standing.UPPER_BOUND]

    @property
    def reached(self) -> int:
        """The last task that any row has learned. Joint training has learned them all."""
        return max((row.first.done for row in self.sequential), default=len(self.tasks))


def evenly(count: int, most: int) -> list[int]:
    """Indices into `count` items, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def _recipe_in_effect(row: Row) -> dict[str, Any]:
    # The precision that was used counts, and not whether `amp` asked for it.
    return {**row.first.recipe, "amp": None, "precision": _types(row)}


def _group(runs: Sequence[Run]) -> tuple[list[list[Run]], list[str]]:
    """The runs of each row, and a sentence for each run that only repeats a seed."""
    groups: dict[object, dict[int, Run]] = defaultdict(dict)
    repeats = []
    for run in runs:
        by_seed = groups[run.method, frozenset(run.recipe.items()), run.done]
        if (counted := by_seed.setdefault(run.seed, run)) is not run:
            repeats.append(
                f"{run.path} is left out: it repeats the recipe and seed of {counted.path}."
            )
    return [[group[seed] for seed in sorted(group)] for group in groups.values()], repeats


def _row(runs: list[Run], everything: Sequence[Run]) -> Row:
    run, standing = runs[0], Standing.RANKED
    remarks = distinguish(run.recipe, [r.recipe for r in everything if r.method == run.method])
    if run.done < run.planned_tasks:
        standing = Standing.UNFINISHED
        remarks.append(unfinished(run.done, run.planned_tasks))
    elif run.method == "joint":
        standing = Standing.UPPER_BOUND
        remarks.append("upper bound")
    label = f"{run.method} ({', '.join(remarks)})" if remarks else run.method
    return Row(label=label, standing=standing, runs=runs)


def unfinished(done: int, planned: int) -> str:
    return f"unfinished: {done} of {planned} tasks"


def _place(row: Row) -> tuple[Standing, float, str]:
    final = np.nan_to_num(row.mean(lambda run: run.summary["final"]), nan=-1)
    return row.standing, -float(final) if row.standing == Standing.RANKED else 0, row.label


def _types(row: Row) -> str:
    return " and ".join(sorted({name for run in row.runs for name in run.precision}))


def _mix(rows: Sequence[Row]) -> list[str]:
    """What makes the rows' means less alike than they look."""
    sentences = [
        f"{row.label} mixes precisions: {_types(row)}." for row in rows if " and " in _types(row)
    ]
    ranked = [row for row in rows if row.standing == Standing.RANKED]
    if len({tuple(run.seed for run in row.runs) for row in ranked}) > 1:
        sentences.append("The rows do not all have the same seeds.")
    return sentences
