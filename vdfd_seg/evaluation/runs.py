"""A run as its results.json describes it, checked so that a report can rely on it."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from .results import FORMAT

SUMMARY_KEYS = ("final", "average", "bwt", "forgetting")
CLASS_INCREMENTAL_KEYS = ("old", "new")


@dataclass(frozen=True, kw_only=True)
class UnscoredRun:
    """A run that has fixed its tasks, and has not finished the first."""

    path: Path
    protocol: dict[str, Any]  # the keys that are known by then
    planned_tasks: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """Arrays have a row for each finished task. A missing score is NaN."""

    path: Path
    method: str
    seed: int
    protocol: dict[str, Any]
    recipe: dict[str, Any]
    metric: str
    classes: list[str]
    planned_tasks: int
    shared_first_task: bool
    precision: frozenset[str]
    summary: dict[str, float]
    per_domain: dict[str, float]
    published: dict[str, float] | None
    curve: np.ndarray
    bwt_curve: np.ndarray
    matrix: np.ndarray
    per_class: np.ndarray
    seconds: np.ndarray
    stored_bytes: np.ndarray
    stored_images: np.ndarray

    @classmethod
    def read(cls, file: Path) -> "Run":
        advice = "Restore it, or move it away and let train --resume write it again."
        try:
            stored = json.loads(file.read_bytes())
            _refuse_other_formats(stored, file)
            return cls.from_json(stored, file.parent)
        except KeyError as error:
            raise UserError(
                f"{file} is not a valid results file: it lacks {error}. {advice}"
            ) from error
        except (OverflowError, TypeError, ValueError) as error:
            raise UserError(f"{file} is not a valid results file: {error}. {advice}") from error

    @classmethod
    def from_json(cls, stored: dict[str, Any], path: Path) -> "Run":
        done, classes = len(_names(stored, "tasks")), _names(stored, "classes")
        protocol, planned = _typed(stored, "protocol", dict), _typed(stored, "planned_tasks", int)
        if not done <= planned <= len(_names(protocol, "order")):
            raise ValueError("`tasks`, `planned_tasks` and `order` disagree")
        if not all(re.fullmatch("[0-9a-f]+", d or "0") for d in protocol.get("content", ())):
            raise ValueError("`protocol.content` does not list hexadecimal digests")
        recipe, domains = _typed(stored, "recipe", dict), _typed(stored, "per_domain", dict)
        if any(isinstance(value, dict | list) for value in recipe.values()):
            raise ValueError("`recipe` is not flat")
        keys = SUMMARY_KEYS + (CLASS_INCREMENTAL_KEYS if "old" in stored else ())
        published = stored["published_protocol"]
        square = [row + [None] * (done - len(row)) for row in _typed(stored, "matrix", list)]
        return cls(
            path=path,
            method=_typed(stored, "method", str),
            seed=_typed(stored, "seed", int),
            protocol=protocol,
            recipe=recipe,
            metric=_typed(stored, "metric", str),
            classes=classes,
            planned_tasks=planned,
            shared_first_task=_typed(stored, "shared_first_task", bool),
            precision=frozenset(_names(stored, "precision")),
            summary={key: float(_numbers(stored, key)) for key in keys},
            per_domain={name: float(_numbers(domains, name)) for name in domains},
            published=None
            if published is None
            else {k: float(_numbers(published, k)) for k in ("score", "images", "trained_on")},
            curve=_numbers(stored, "curve", done),
            bwt_curve=_numbers(stored, "bwt_curve", done),
            matrix=_numbers({"matrix": square}, "matrix", done, done),
            per_class=_numbers(stored, "per_class", done, len(classes)),
            seconds=_numbers(stored, "seconds", done),
            stored_bytes=_numbers(stored, "stored_bytes", done),
            stored_images=_numbers(stored, "stored_images", done),
        )

    @property
    def done(self) -> int:
        return len(self.curve)


def _refuse_other_formats(stored: Any, file: Path) -> None:
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        raise UserError(f"{file} was not written by vdfd-seg. Give the --work-dir of a run.")
    if stored["format"] > FORMAT:
        raise UserError(
            f"{file} has format {stored['format']}, and this release reads up to {FORMAT}. "
            "Upgrade vdfd-seg."
        )


def _typed[Value](stored: dict[str, Any], key: str, kind: type[Value]) -> Value:
    if not isinstance(value := stored[key], kind):
        raise TypeError(f"`{key}` is not of type {kind.__name__}")
    return value


def _names(stored: dict[str, Any], key: str) -> list[str]:
    if not (names := _typed(stored, key, list)):
        raise ValueError(f"`{key}` is empty")
    return list(map(str, names))


def _numbers(stored: dict[str, Any], key: str, *shape: int) -> np.ndarray:
    numbers = np.array(stored[key], dtype=float)
    if numbers.shape != shape or np.isinf(numbers).any():
        raise ValueError(f"`{key}` does not hold the numbers that it should")
    return numbers
