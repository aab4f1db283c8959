"""Records the content of each task's images, and refuses other images under the same names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..datasets import BadData, Catalog, inspect_files
from ..datasets.duplicates import HashedImage, list_hashed_images, report_duplicates
from ..datasets.fingerprint import ImageHash, hash_array
from ..datasets.index import Content
from ..errors import UserError, bullet_list
from ..scenarios import Plan

SPLITS = ("train", "held_out")
Hashes = list[ImageHash] | None  # None where a file was unreadable, or the run stored no hashes


@dataclass(frozen=True, kw_only=True)
class TaskHashes:
    """The hash of each image of a task, in the order of its sample ids."""

    train: Hashes = None
    held_out: Hashes = None


def serialize_hashes(tasks: Sequence[TaskHashes]) -> list[dict[str, torch.Tensor]]:
    """Return for each task and each known split a uint64 tensor of shape (image_count, 3)."""
    return [
        {
            split: torch.from_numpy(np.array(hashes, np.uint64).reshape(-1, 3))
            for split in SPLITS
            if (hashes := getattr(task, split)) is not None
        }
        for task in tasks
    ]


def deserialize_hashes(state: Sequence[Mapping[str, Any]]) -> list[TaskHashes]:
    return [
        TaskHashes(**{split: list(map(ImageHash._make, task[split].tolist())) for split in task})
        for task in state
    ]


def get_task_hashes(recorded: Sequence[TaskHashes], task_number: int) -> TaskHashes:
    return recorded[task_number - 1] if task_number <= len(recorded) else TaskHashes()


def read_contents(catalog: Catalog, sample_ids: Sequence[str]) -> dict[str, Content]:
    """Return the content of the readable images. The data check reports the others."""
    return inspect_files(catalog, filter(catalog.lists, sample_ids)).good


def describe_changes(
    catalog: Catalog,
    contents: Mapping[str, Content],
    sample_ids: Sequence[str],
    expected: Hashes,
    *,
    compares_labels: bool = True,
) -> list[str]:
    """Return a line for each image in `contents` whose pixels or labels are not as `expected`."""
    changes = []
    for sample_id, recorded in zip(sample_ids, expected or (), strict=False):
        if sample_id in contents:
            current = contents[sample_id].hash
            if current.pixels != recorded.pixels:
                changes.append(f"{catalog.root / sample_id} is a different image")
            elif compares_labels and current.labels != recorded.labels:
                changes.append(f"{catalog.root / sample_id} has different labels")
    return changes


def verify_images(
    catalog: Catalog,
    plan: Plan,
    recorded: Sequence[TaskHashes],
    *,
    completed_count: int,
    started_count: int,
    error_message: str,
) -> list[TaskHashes]:
    """Return the hashes of `plan`'s tasks, or raise if the files contradict `recorded`.

    The training images of the first `completed_count` tasks are no longer used, so they may change
    or be deleted. They are compared only for a last task that has nothing else to identify it.
    The labels of tasks after the first `started_count` may still be corrected.
    """
    required = {
        (task.number, split): getattr(task, split)
        for task in plan.tasks
        for split in SPLITS
        if split == "held_out"
        or task.number > completed_count
        or (task is plan.tasks[-1] and not any(map(catalog.lists, task.held_out)))
    }
    contents = read_contents(catalog, [i for sample_ids in required.values() for i in sample_ids])
    hashes = [dict(vars(get_task_hashes(recorded, task.number))) for task in plan.tasks]
    changes = []
    for (number, split), sample_ids in required.items():
        known = hashes[number - 1]
        has_started = number <= started_count
        changes += describe_changes(
            catalog, contents, sample_ids, known[split], compares_labels=has_started
        )
        is_final = has_started and known[split] is not None
        if not is_final and sample_ids and contents.keys() >= set(sample_ids):
            known[split] = [contents[i].hash for i in sample_ids]
    if changes:
        raise UserError(f"{error_message}\n{bullet_list(dict.fromkeys(changes), limit=5)}")
    return [TaskHashes(**known) for known in hashes]


def reject_leaks_across_tasks(
    catalog: Catalog,
    plan: Plan,
    hashes: Sequence[TaskHashes],
    previous_images: Sequence[HashedImage],
    *,
    completed_count: int,
) -> None:
    """Compare the remaining tasks' held-out images with all training images, deleted ones too.

    `previous_images` are earlier tasks' training images that still exist outside `catalog`.
    """
    train_ids = [sample_id for task in plan.tasks for sample_id in task.train]
    held_out_ids = [i for task in plan.tasks[completed_count:] for i in task.held_out]
    contents = read_contents(catalog, train_ids + held_out_ids)
    training = [*list_hashed_images(catalog, contents, train_ids), *previous_images]
    available = {image.hash.pixels for image in training}
    training += [
        HashedImage(name=f"an image of task {number}", hash=image_hash)
        for number, task in enumerate(hashes, start=1)
        for image_hash in task.train or ()
        if image_hash.pixels not in available
    ]
    evaluation = list_hashed_images(catalog, contents, held_out_ids)
    max_count = catalog.max_copies * len(plan.scored_after(len(plan.tasks)))
    if faults := report_duplicates(training, evaluation, max_count=max_count):
        raise BadData(faults)


def collect_mask_colors(catalog: Catalog, sample_ids: Sequence[str]) -> dict[str, str]:
    """Return the class name of each color in the palette masks of `sample_ids`."""
    contents = read_contents(catalog, sample_ids) if catalog.palette else {}
    pairs = (pair for content in contents.values() for pair in content.palette_labels)
    return {color: catalog.classes[label] for color, label in pairs}


def compute_task_digests(plan: Plan, hashes: Sequence[TaskHashes]) -> list[str | None]:
    """Return a digest of each task's images and labels, whatever their names, or None if unknown.

    A digest is a sum over the images that are new in the task, so the digests of a sequence add up
    to that of its joint training.
    """
    digests: list[str | None] = []
    seen: set[tuple[int, int, int]] = set()
    for task, known in zip(plan.tasks, hashes, strict=True):
        splits = [known.train, known.held_out if task.held_out else []]
        rows = {(i, h.pixels, h.labels) for i, split in enumerate(splits) for h in split or ()}
        total = sum(hash_array(np.array(row, np.uint64)) for row in rows - seen)
        digests.append(None if None in splits else f"{total:x}")
        seen |= rows
    return digests
