"""Class-incremental scenarios: each task labels some new classes, and the rest as background."""

from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass

from .plan import BACKGROUND, Plan, Task, has_background, short_name
from .split import Scenario, ScenarioError, class_ids

ClassesOf = Mapping[str, AbstractSet[int]]  # the class ids in each image's mask


@dataclass(frozen=True, kw_only=True)
class ClassScenario(Scenario):
    items = "classes"

    def plan(self, train: ClassesOf, val: ClassesOf, names: Sequence[str]) -> Plan:
        """A task trains on the images that show its classes. `names` are by class id."""
        error = ScenarioError()
        error.note_shared_images(train, val)
        groups = self._groups(self._order(names, error), error)
        future = {label for group in groups for label in group}
        unscored = dict(sorted(val.items()))
        tasks: list[Task] = []
        for number, group in enumerate(groups, start=1):
            future -= set(group)
            if min(group) < 0:  # It holds what is no class.
                continue
            barred = future if self.mode == "disjoint" else set()
            learned = [
                image
                for image, shown in sorted(train.items())
                if not shown.isdisjoint(group) and shown.isdisjoint(barred)
            ]
            scored = [image for image, shown in unscored.items() if not shown.isdisjoint(group)]
            for image in scored:
                del unscored[image]
            name = "+".join(names[label] for label in group)
            if not learned or (number == 1 and not scored):
                lack = "evaluation" if learned else "training"
                error.empty.append(
                    f"task {number} ({short_name(name)}) has no {lack} image in the {self.mode} "
                    "mode. Add images of its classes, or leave them out of order."
                )
            known = tasks[-1].classes if tasks else []
            tasks.append(
                Task(
                    number=number,
                    name=name,
                    train=learned,
                    held_out=scored,
                    classes=[*(known or [BACKGROUND]), *group],
                    old_classes=len(known),
                )
            )
        error.raise_if_any()
        return Plan.of(tasks, _examples(groups, val), joint=self.joint, by_class=True)

    def _order(self, names: Sequence[str], error: ScenarioError) -> list[int]:
        if not has_background(names):
            error.faults.append(
                f"the {self.mode} mode labels all that a task does not learn as class 0, which "
                f"here is {names[BACKGROUND]}. Use a dataset whose class 0 is named background."
            )
        if self.order is None:
            return list(range(1, len(names)))
        order = class_ids(self.entries, names, error)
        # The literature's orders start with the background.
        if BACKGROUND in order[1:]:
            error.faults.append("the background is always learned first. Leave it out of order.")
        return [label for label in order if label != BACKGROUND]


def _examples(groups: list[list[int]], val: ClassesOf) -> list[str]:
    """For each task an image of its classes, beside as many others as can be learned or lost."""
    showing = ([i for i in sorted(val) if not val[i].isdisjoint(group)] for group in groups)
    return [max(images, key=lambda image: len(val[image])) for images in showing if images]
