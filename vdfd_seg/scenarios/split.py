"""What all scenarios share: an X-Y split of an order, and evaluation on unseen images."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, ClassVar


class ScenarioError(ValueError):
    """The scenario does not fit the data. Planning adds to one error, to name every fault."""

    def __init__(self, *faults: str) -> None:
        self.faults = list(faults)  # Each names the cause and the fix.
        self.empty: list[str] = []  # those of tasks and classes without images
        self.shared: list[str] = []  # those of images that are trained on and scored

    def __str__(self) -> str:
        return "\n".join(self.faults + self.empty + self.shared)

    def note_shared_images(self, train: Collection[str], val: Collection[str]) -> None:
        self.shared += [
            f"{image} is in both the training and the validation set. Take it out of one."
            for image in sorted(set(train) & set(val))
        ]

    def raise_if_any(self) -> None:
        if str(self):
            raise self


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """The `scenario` of a config. docs/data.md describes each field."""

    items: ClassVar[str]  # what is split, for messages

    mode: str
    split: str | None = None
    order: Sequence[Any] | None = None
    joint: bool = False

    def __post_init__(self) -> None:
        if self.split is not None and not re.fullmatch(r"[1-9]\d*-[1-9]\d*", str(self.split)):
            raise ScenarioError(f"split must be two positive numbers, as in 11-5, not {self.split}")
        if not isinstance(self.order, list | tuple | None) or self.order in ([], ()):
            raise ScenarioError(f"order must list {self.items}, as in [a,b], not {self.order!r}")
        groups = [entry for entry in self.order or () if isinstance(entry, list | tuple)]
        if groups and (self.split or not all(groups)):
            raise ScenarioError("groups in order are the tasks. Fill each, and set split to None")
        if not isinstance(self.joint, bool):
            raise ScenarioError(f"joint must be True or False, not {self.joint!r}")

    @property
    def entries(self) -> list[str | float]:
        """Those of `order`, out of their groups."""
        return [one for entry in self.order or () for one in _members(entry)]

    def _groups[Item](self, order: list[Item], error: ScenarioError) -> list[list[Item]]:
        """None at all where the split is impossible. `order` may lack a leading background."""
        if repeated := sorted({str(item) for item in order if order.count(item) > 1}):
            error.faults.append(
                f"order names {', '.join(repeated)} more than once. Name each once."
            )
        if self.split is None:
            sizes = [len(_members(entry)) for entry in self.order or [0] * len(order)]
            ends = [end - sum(sizes) + len(order) for end in accumulate(sizes)]
            return [order[start:end] for start, end in pairwise([0, *ends]) if end > start]
        first, step = map(int, self.split.split("-"))
        if first > len(order) or (len(order) - first) % step:
            error.faults.append(
                f"split {self.split} does not fit {len(order)} {self.items}: X-Y learns X "
                f"{self.items}, then Y at a time until none is left."
            )
            return []
        later = [order[start : start + step] for start in range(first, len(order), step)]
        return [order[:first], *later]


def _members(entry: Any) -> Sequence[Any]:
    return entry if isinstance(entry, list | tuple) else [entry]


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter, and other systems with it."""
    return unicodedata.normalize("NFC", name)


def find_numeric_names(entry: str | float, names: Iterable[str]) -> list[str]:
    """Return the `names`, such as 07, whose value equals `entry` if that is a number."""
    matches = []
    for name in names:
        with suppress(ValueError):
            if float(name) == entry:
                matches.append(name)
    return matches


def class_ids(
    order: Sequence[str | float], names: Sequence[str], error: ScenarioError
) -> list[int]:
    """What is no class keeps its place, as a negative id, so that the split is still judged."""
    ids = {composed(name): label for label, name in reversed(list(enumerate(names)))}
    labels = []
    for entry in order:
        numeric_names = find_numeric_names(entry, names)
        if type(entry) is int and 0 <= entry < len(names):
            labels.append(entry)
            if numeric_names and names[entry] not in numeric_names:
                error.faults.append(
                    f"order has the number {entry}, which is the id of the class {names[entry]!r} "
                    f"and also the name {numeric_names[0]!r}. Write the class's name in quotes."
                )
        elif len(numeric_names) == 1:
            labels.append(names.index(numeric_names[0]))
        elif isinstance(entry, str) and composed(entry) in ids:
            labels.append(ids[composed(entry)])
        else:
            labels.append(-1 - len(labels))
            error.faults.append(
                f"order names {entry}, which is not a class. Give ids up to {len(names) - 1}, or "
                f"names such as {names[-1]}."
            )
    return labels
