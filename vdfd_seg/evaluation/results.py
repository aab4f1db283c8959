"""The scores of a run, and the results.json that holds them. A missing score is NaN, or null."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np

FORMAT = 1


def mean_of_present(scores: Iterable[float]) -> float:
    present = [score for score in scores if not math.isnan(score)]
    return fmean(present) if present else math.nan


@dataclass(frozen=True, kw_only=True)
class PublishedScore:
    """Under the literature's protocol, most of whose images were trained on."""

    score: float
    per_class: list[float]
    images: int
    trained_on: int


@dataclass(frozen=True, kw_only=True)
class Scores:
    """One set of weights, on the held-out images of all tasks up to its own."""

    overall: float
    per_task: list[float]
    per_class: list[float]
    per_domain: dict[str, float]
    # Where classes grow: the background and the first task's classes, and all the others.
    old: float | None
    new: float | None
    published: PublishedScore | None

    def to_json(self) -> dict[str, Any]:
        return _nan_to_null(asdict(self))

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Scores":
        published = stored["published"] and PublishedScore(**stored["published"])
        return cls(**{**stored, "published": published})


@dataclass(kw_only=True)
class Results:
    method: str
    seed: int
    protocol: dict[str, Any]  # what runs must share for their scores to be comparable
    recipe: dict[str, Any]  # the config's keys that decide how the network learns
    metric: str
    classes: list[str]  # in the order of the outputs, with those still to come
    planned_tasks: int
    shared_first_task: bool  # if so, its seconds leave out the training
    # Each of these gains an item with each finished task.
    tasks: list[str] = field(default_factory=list)
    scores: list[Scores] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    iterations: list[int] = field(default_factory=list)
    precision: list[str] = field(default_factory=list)
    stored_bytes: list[int] = field(default_factory=list)
    stored_images: list[int] = field(default_factory=list)

    def add(
        self,
        task: str,
        scores: Scores,
        *,
        seconds: float,
        iterations: int,
        precision: str,
        stored_bytes: int,
        stored_images: int,
    ) -> None:
        self.tasks.append(task)
        self.scores.append(scores)
        self.seconds.append(seconds)
        self.iterations.append(iterations)
        self.precision.append(precision)
        self.stored_bytes.append(stored_bytes)
        self.stored_images.append(stored_images)

    @property
    def final(self) -> float:
        return self.scores[-1].overall

    @property
    def average(self) -> float:
        return mean_of_present(scores.overall for scores in self.scores)

    @property
    def changes(self) -> list[float]:
        """For each task but the last, its final score less its score right after learning it."""
        final = self.scores[-1].per_task
        return [final[task] - then.per_task[task] for task, then in enumerate(self.scores[:-1])]

    @property
    def bwt(self) -> float:
        return mean_of_present(self.changes)

    @property
    def forgetting(self) -> float:
        """Over all tasks but the last, the mean of the best earlier score less the final one."""
        *earlier, final = (scores.per_task for scores in self.scores)
        return mean_of_present(
            np.fmax.reduce([row[task] for row in earlier[task:]]).item() - final[task]
            for task in range(len(earlier))
        )

    def to_json(self) -> dict[str, Any]:
        last = self.scores[-1].to_json()
        content = {
            "format": FORMAT,
            "method": self.method,
            "seed": self.seed,
            "metric": self.metric,
            "tasks": self.tasks,
            "planned_tasks": self.planned_tasks,
            "final": self.final,
            "average": self.average,
            **({} if self.scores[-1].old is None else {"old": last["old"], "new": last["new"]}),
            "bwt": self.bwt,
            "forgetting": self.forgetting,
            "curve": [scores.overall for scores in self.scores],
            "bwt_curve": [
                replace(self, scores=self.scores[:done]).bwt
                for done in range(1, len(self.scores) + 1)
            ],
            "matrix": [scores.per_task for scores in self.scores],
            "classes": self.classes,
            "per_class": [
                scores.per_class + [math.nan] * (len(self.classes) - len(scores.per_class))
                for scores in self.scores
            ],
            "per_domain": last["per_domain"],
            "published_protocol": last["published"],
            "seconds": self.seconds,
            "iterations": self.iterations,
            "shared_first_task": self.shared_first_task,
            "precision": self.precision,
            "stored_bytes": self.stored_bytes,
            "stored_images": self.stored_images,
            "protocol": self.protocol,
            "recipe": self.recipe,
        }
        return _nan_to_null(content)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Results":
        return cls(**{**stored, "scores": list(map(Scores.from_dict, stored["scores"]))})


def _nan_to_null(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _nan_to_null(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_nan_to_null, value))
    return None if isinstance(value, float) and math.isnan(value) else value
