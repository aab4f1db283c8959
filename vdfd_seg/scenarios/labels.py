"""Classification scenarios: each task brings some classes, with all of their images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .plan import Plan, Task
from .split import Scenario, ScenarioError, class_ids


@dataclass(frozen=True, kw_only=True)
class LabelScenario(Scenario):
    """In the task-incremental mode each task has a head, and scoring is told an image's task."""

    items = "classes"

    def plan(self, train: Mapping[str, int], val: Mapping[str, int], names: Sequence[str]) -> Plan:
        """Each image is given with its class id, and `names` are by class id."""
        error = ScenarioError()
        error.note_shared_images(train, val)
        order = class_ids(self.entries, names, error) or list(range(len(names)))
        for kind, part in (("training", train), ("evaluation", val)):
            error.empty += [
                f"the class {names[label]} has no {kind} image. Add some, correct its folder's "
                "name, or leave it out of order."
                for label in sorted(set(order) - set(part.values()))
                if label >= 0
            ]
        groups = self._groups(order, error)
        error.raise_if_any()
        sizes = list(map(len, groups))
        tasks = []
        for number, group in enumerate(groups, start=1):
            old, members = sum(sizes[: number - 1]), set(group)
            tasks.append(
                Task(
                    number=number,
                    name="+".join(names[label] for label in group),
                    train=[image for image, label in train.items() if label in members],
                    held_out=[image for image, label in val.items() if label in members],
                    classes=order[: old + len(group)],
                    old_classes=old,
                    heads=sizes[:number] if self.mode == "task-incremental" else [],
                )
            )
        return Plan.of(tasks, examples=[], joint=self.joint, by_class=False)
