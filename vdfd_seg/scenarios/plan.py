"""The tasks of a run. An image is named by its path from the data root."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

VOID = 255  # the label of pixels that are neither learned nor scored
UNNAMED = 254  # in training, the label for some old class where there is no background
BACKGROUND = 0  # where classes grow, the label and the output for all that a task does not name
PREVIEWS = 4


@dataclass(frozen=True, kw_only=True)
class Task:
    number: int  # from 1
    name: str
    train: list[str]
    held_out: list[str]  # scored from this task on
    classes: list[int]  # the dataset's id for each of the network's outputs
    old_classes: int  # how many of them the earlier tasks have learned
    # In task-incremental classification, the size of each task's head so far.
    heads: list[int] = field(default_factory=list)
    # Where masks with new classes may name old ones too, the label that stands for any of those.
    unlabelled: int | None = None

    @property
    def new_classes(self) -> int:
        return len(self.classes) - self.old_classes

    @property
    def adds_classes(self) -> bool:
        return self.number > 1 and self.new_classes > 0

    def outputs(self, *, training: bool) -> dict[int, int]:
        """The output for each class id that the task labels. Any other class is background."""
        hides_old = training and self.new_classes and self.unlabelled is None
        first = self.old_classes if hides_old else 0
        outputs = {label: output for output, label in enumerate(self.classes) if output >= first}
        return outputs | {VOID: UNNAMED} if training and self.unlabelled == UNNAMED else outputs


@dataclass(frozen=True, kw_only=True)
class Source:
    """An earlier data folder of a model that has been extended."""

    name: str
    datasets: dict[str, Any]  # the configs that read it, as `train` and `val`
    held_out: list[list[str]]  # of each of its tasks, as paths from it
    root: str | None = None  # where it has been found this time, relative to the data root


@dataclass(frozen=True, kw_only=True)
class Plan:
    tasks: list[Task]
    # These four describe the sequence, also where `joint` has merged it into one task.
    sequence: list[str]  # the tasks' names
    digest: str  # of every task's images and classes
    previews: list[str]  # the held-out images whose predictions are kept
    base_classes: int | None  # where classes grow, the first task's outputs
    held_out_domains: list[str] = field(default_factory=list)  # of each held-out image in turn
    # What the literature scores after the last task, and how many of those were trained on.
    published: list[str] = field(default_factory=list)
    published_trained_on: int = 0
    sources: list[Source] = field(default_factory=list)

    @classmethod
    def of(cls, tasks: list[Task], examples: list[str], *, joint: bool, by_class: bool) -> "Plan":
        """The previews are spread evenly over `examples`, which are held-out images."""
        spread = {step * (len(examples) - 1) // (PREVIEWS - 1) for step in range(PREVIEWS)}
        return cls(
            tasks=[_merge(tasks)] if joint else tasks,
            sequence=[task.name for task in tasks],
            digest=hashlib.sha256(json.dumps(list(map(asdict, tasks))).encode()).hexdigest()[:16],
            previews=list(dict.fromkeys(examples[index] for index in sorted(spread) if examples)),
            base_classes=len(tasks[0].classes) if by_class else None,
        )

    def scored_after(self, number: int) -> list[str]:
        return [image for task in self.tasks[:number] for image in task.held_out]

    def for_scoring(self, number: int) -> "Plan":
        """What it takes to score the weights of task `number`, without the training lists."""
        so_far = replace(self, tasks=[replace(task, train=[]) for task in self.tasks[:number]])
        return so_far if number == len(self.tasks) else so_far.without_published()

    def without_published(self) -> "Plan":
        return replace(self, published=[], published_trained_on=0)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Plan":
        tasks = [Task(**task) for task in stored["tasks"]]
        sources = [Source(**source) for source in stored.get("sources", ())]
        return cls(**{**stored, "tasks": tasks, "sources": sources})


def _merge(tasks: list[Task]) -> Task:
    """The union of the tasks, not a new split, so that both are scored on the same images."""
    return Task(
        number=1,
        name="joint",
        train=list(dict.fromkeys(image for task in tasks for image in task.train)),
        held_out=[image for task in tasks for image in task.held_out],
        classes=tasks[-1].classes,
        old_classes=0,
        heads=tasks[-1].heads,
    )


def has_background(class_names: Sequence[str]) -> bool:
    return class_names[BACKGROUND].strip("_").lower() == "background"


def short_name(task_name: str) -> str:
    """A task's name for display, without the middle of a long list of domains or classes."""
    first, *others = task_name.split("+")
    return f"{first}+{len(others)} more" if len(others) > 2 else task_name
