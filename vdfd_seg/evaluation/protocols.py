"""Refuses to compare scores that do not measure the same thing."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from ..errors import UserError, bullet_list
from .runs import Run, UnscoredRun

WORDS = {
    "classes": "the classes",
    "dataset": "the dataset",
    "images": "the images of the tasks",
    "metric": "the metric",
    "mode": "the scenario's mode",
    "order": "the order of the tasks",
    "split": "the split",
    "test_view": "the test view",
}


def refuse_mixed_protocols(runs: Sequence[Run], unscored: Sequence[UnscoredRun]) -> None:
    # The reference is the run that says most of its images, so that all others agree through it.
    first = max(runs, key=lambda run: sum(map(bool, run.protocol.get("content") or ())))
    reference = {**first.protocol, "classes": first.classes}
    others = [(run.path, {**run.protocol, "classes": run.classes}) for run in runs]
    others += [(run.path, {**reference, "content": None, **run.protocol}) for run in unscored]
    faults = [
        f"{path} differs in {WORDS.get(key, key)}: "
        f"{_contrast(key, protocol.get(key), reference.get(key))}"
        for path, protocol in others
        for key in _list_differing_keys(reference, protocol)
    ]
    if faults:
        raise UserError(
            "Scores from different protocols cannot be compared. Give compare the runs of one "
            f"protocol at a time. Against {first.path}:\n{bullet_list(faults)}"
        )


def _list_differing_keys(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    """The digests of the images' content take the place of the digest of their names."""
    keys = [key for key in _differing_keys(first, second) if key not in ("content", "images")]
    contents = [protocol.get("content") or [None] for protocol in (first, second)]
    if not all(map(all, contents)):
        is_same = first.get("images") == second.get("images") and (
            len(contents[0]) != len(contents[1])
            or all(a == b for a, b in zip(*contents, strict=True) if a and b)
        )
    elif len(contents[0]) == len(contents[1]):
        is_same = contents[0] == contents[1]
    else:  # The digests of a sequence add up to that of its joint training.
        is_same = len({sum(int(digest, 16) for digest in digests) for digests in contents}) == 1
    return keys if is_same else [*keys, "images"]


def _differing_keys(first: dict[Any, Any], second: dict[Any, Any]) -> list[Any]:
    return [key for key in {**first, **second} if first.get(key) != second.get(key)]


def _contrast(key: str, theirs: Any, ours: Any) -> str:
    """Of a list or a dict, only the first item that differs."""
    if key == "images":
        return "they are trained or scored on other images or labels"
    if isinstance(theirs, list) and isinstance(ours, list):
        pairs = enumerate(zip_longest(theirs, ours, fillvalue="absent"), start=1)
        number, (theirs, ours) = next((n, pair) for n, pair in pairs if pair[0] != pair[1])
        return f"number {number} is {_contrast(key, theirs, ours)}"
    if isinstance(theirs, dict) and isinstance(ours, dict) and _differing_keys(theirs, ours):
        item = _differing_keys(theirs, ours)[0]
        return f"{item} is {_contrast(key, theirs.get(item), ours.get(item))}"
    return " against ".join("none" if value is None else str(value) for value in (theirs, ours))
