"""Domain-incremental scenarios: the same classes in one place after another."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .plan import Plan, Task
from .split import Scenario, ScenarioError, composed, find_numeric_names

FIRST_FOLDER = r"^([^/]+)/"
ONLY_DOMAIN = "all"  # where there are no folders


@dataclass(frozen=True, kw_only=True)
class DomainScenario(Scenario):
    items = "domains"

    mode: str = "domains"
    held_out: Literal["val", "fifth"] = "val"
    domain_pattern: str = FIRST_FOLDER

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.held_out not in ("val", "fifth"):
            raise ScenarioError(f"held_out must be 'val' or 'fifth', not {self.held_out!r}")
        try:
            groups = re.compile(self.domain_pattern).groups
        except re.error as error:
            raise ScenarioError(f"domain_pattern is not a regular expression: {error}") from error
        if groups != 1:
            raise ScenarioError(f"domain_pattern must have one group, not {groups}")

    def domains_of(self, *parts: Mapping[str, str]) -> list[dict[str, str]]:
        """Each image is given with its path in the image folder."""
        search = re.compile(self.domain_pattern).search
        is_flat = not any("/" in path for part in parts for path in part.values())
        if is_flat and self.domain_pattern == FIRST_FOLDER:
            return [dict.fromkeys(part, ONLY_DOMAIN) for part in parts]
        ScenarioError(
            *(
                f"{image} belongs to no domain. Put each domain's images in a folder of their "
                "own, or set domain_pattern to find the domain in a file's name."
                for part in parts
                for image, path in part.items()
                if not search(path)
            )
        ).raise_if_any()
        return [
            {i: found[1] for i, path in part.items() if (found := search(path))} for part in parts
        ]

    def plan(
        self,
        train: Mapping[str, str],
        val: Mapping[str, str],
        *,
        classes: int,
        usual_order: Sequence[str] = (),
    ) -> Plan:
        """Cut the images, each given with its domain, into tasks."""
        pool = {image: part[image] for part in (train, val) for image in sorted(part)}
        error = ScenarioError()
        if self.held_out == "val":
            error.note_shared_images(train, val)
        order = self._order(set(pool.values()), usual_order, error)
        tasks: list[Task] = []
        for number, domains in enumerate(self._groups(order, error), start=1):
            images = [image for image, domain in pool.items() if domain in domains]
            if self.held_out == "fifth":
                learned, scored = hold_out_fifth(images)
            else:
                learned = [image for image in images if image in train]
                scored = [image for image in images if image in val]
            name = "+".join(domains)
            if images and not (learned and scored):  # Without any, its domains are unknown.
                error.empty.append(
                    f"task {number} ({name}) has {len(learned)} training and {len(scored)} "
                    "evaluation images, and needs both. Add images, or leave it out of order."
                )
            tasks.append(
                Task(
                    number=number,
                    name=name,
                    train=learned,
                    held_out=scored,
                    classes=list(range(classes)),
                    old_classes=classes if tasks else 0,
                )
            )
        error.raise_if_any()

        examples = [task.held_out[len(task.held_out) // 2] for task in tasks]
        plan = Plan.of(tasks, examples, joint=self.joint, by_class=False)
        plan = replace(plan, held_out_domains=[pool[i] for i in plan.scored_after(len(tasks))])
        if self.held_out == "val":
            return plan
        _, published = hold_out_fifth([image for image in pool if pool[image] in order])
        trained_on = len(set(published) & {image for task in tasks for image in task.train})
        return replace(plan, published=published, published_trained_on=trained_on)

    def _order(
        self, found: Collection[str], usual_order: Sequence[str], error: ScenarioError
    ) -> list[str]:
        if self.order is not None:
            order = [_domain_name(entry, found) for entry in self.entries]
        else:
            order = list(usual_order) or sorted(found)
            if extra := sorted(set(found) - set(order)):
                error.faults.append(
                    f"the data holds {', '.join(extra)}, which this dataset's usual order lacks. "
                    "Set order to the domains to learn."
                )
        if missing := [domain for domain in order if domain not in found]:
            error.faults.append(
                f"there are no images of {', '.join(missing)}. Add them, or set order to domains "
                f"that the data holds: {', '.join(sorted(found))}."
            )
        return order


def hold_out_fifth(images: Sequence[str]) -> tuple[list[str], list[str]]:
    """The 80/20 split of the continual Cityscapes literature, with its seed."""
    shuffled = [images[index] for index in np.random.RandomState(1).permutation(len(images))]
    cut = len(images) * 4 // 5
    return shuffled[:cut], shuffled[cut:]


def _domain_name(entry: str | float, found: Collection[str]) -> str:
    """An unquoted name such as 2024 is parsed as a number."""
    matches = find_numeric_names(entry, found)
    return matches[0] if len(matches) == 1 else composed(str(entry))
