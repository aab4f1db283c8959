"""Finds the images of a checkpoint's tasks, wherever they are now, if they still exist."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from pathlib import Path

from ..datasets import MaskCatalog
from ..datasets.duplicates import HashedImage, list_hashed_images
from ..errors import UserError, bullet_list
from ..files import is_directory, is_file
from ..scenarios import Source, Task
from .checkpoint import Checkpoint
from .data_hashes import TaskHashes, describe_changes, get_task_hashes, read_contents
from .stored_config import make_old_datasets

DOMAIN_DEPTH = 2  # img_dir/val/DOMAIN/NAME


@dataclass(frozen=True, kw_only=True)
class OldData:
    """A data root that a checkpoint has learned from."""

    source: Source
    hashes: list[TaskHashes]  # of each of its tasks
    class_names: list[str]  # the checkpoint's, by class id
    root: Path | None = None  # where it has been found
    # For each task, the current sample ids of its held-out images, or none if any is absent.
    held_out: Sequence[list[str]] = ()

    @property
    def has_hashes(self) -> bool:
        return any(task.held_out is not None for task in self.hashes)

    def find_in(self, root: Path, *, allows_renaming: bool) -> "OldData | None":
        """Return this data as located in `root`, if that has all held-out images of any task."""
        held_out = [
            self._find_task(root, sample_ids, hashes, allows_renaming)
            for sample_ids, hashes in zip(self.source.held_out, self.hashes, strict=True)
        ]
        return replace(self, root=root.resolve(), held_out=held_out) if any(held_out) else None

    def open_catalog(self, root: Path) -> MaskCatalog:
        return MaskCatalog(root, **make_old_datasets(self.source.datasets, self.class_names))

    def _find_task(
        self, root: Path, sample_ids: list[str], hashes: TaskHashes, allows_renaming: bool
    ) -> list[str]:
        has_names = all(is_file(root / sample_id) for sample_id in sample_ids)
        if hashes.held_out is None or not (has_names or allows_renaming):
            return sample_ids if has_names else []
        catalog = self.open_catalog(root)
        contents = read_contents(catalog, sample_ids)
        if has_names and not describe_changes(catalog, contents, sample_ids, hashes.held_out):
            return sample_ids  # The data check reports any that is unreadable.
        contents = read_contents(catalog, list(catalog.val) if allows_renaming else [])
        by_hash = {content.hash[:2]: i for i, content in contents.items()}
        matches = [by_hash.get(image_hash[:2], "") for image_hash in hashes.held_out]
        return matches if all(matches) else []


def locate_old_data(
    checkpoint: Checkpoint, given: Sequence[Path], new_root: Path, new_domains: Collection[str]
) -> list[OldData]:
    """Return each of the checkpoint's data roots, located in `given` or in `new_root`, or not."""
    old_data = list(_iterate_old_data(checkpoint))
    for index, data in enumerate(old_data):
        # In a flat directory, or in a domain that is learned now, the images are the new task's.
        paths = [Path(image).parent.parts[DOMAIN_DEPTH:] for image in chain(*data.source.held_out)]
        if all(path and path[0] not in new_domains for path in paths):
            old_data[index] = data.find_in(new_root, allows_renaming=False) or data
    for root in given:
        for index, located in _identify_root(root, old_data).items():
            old_data[index] = located
    return old_data


def get_sources(old_data: Sequence[OldData], new_root: Path) -> list[Source]:
    """Return what the new plan stores of `old_data`. Roots are relative to `new_root`."""
    return [
        replace(
            data.source,
            root=Path(os.path.relpath(data.root, new_root.resolve())).as_posix(),
            held_out=[
                now or then for now, then in zip(data.held_out, data.source.held_out, strict=True)
            ],
        )
        if data.root
        else replace(data.source, root=None)
        for data in old_data
    ]


def get_old_tasks(
    checkpoint: Checkpoint, old_data: Sequence[OldData], new_root: Path
) -> list[Task]:
    """A task is scored on all of its images or not at all, so that its scores stay comparable."""
    held_out: list[list[str]] = []
    for data, source in zip(old_data, get_sources(old_data, new_root), strict=True):
        located = data.held_out or [[] for _ in source.held_out]
        shares_images = checkpoint.evaluation.base_classes and not held_out
        if shares_images and list(located) != source.held_out:  # Some of them are absent.
            located = [[] for _ in located]
        held_out += [[Path(str(source.root), i).as_posix() for i in ids] for ids in located]
    return [
        replace(task, held_out=sample_ids)
        for task, sample_ids in zip(checkpoint.evaluation.tasks, held_out, strict=True)
    ]


def list_old_training_images(old_data: Sequence[OldData]) -> list[HashedImage]:
    """Return the images in the located roots that the checkpoint has been trained on.

    Without hashes, these are taken to be all of the training split that is not held out.
    """
    images = []
    for data in old_data:
        if data.root:
            catalog = data.open_catalog(data.root)
            held_out = {*chain(*data.source.held_out, *data.held_out)}
            sample_ids = [sample_id for sample_id in catalog.train if sample_id not in held_out]
            trained = {image.pixels for task in data.hashes for image in task.train or ()}
            existing = list_hashed_images(catalog, read_contents(catalog, sample_ids), sample_ids)
            images += [image for image in existing if not trained or image.hash.pixels in trained]
    return images


def _iterate_old_data(checkpoint: Checkpoint) -> Iterator[OldData]:
    plan, config = checkpoint.evaluation, checkpoint.config
    first_indices = [0, *accumulate(len(source.held_out) for source in plan.sources)]
    latest = Source(
        name=Path(config["data_root"]).name,
        datasets={split: config[f"{split}_dataloader"]["dataset"] for split in ("train", "val")},
        held_out=[task.held_out for task in plan.tasks[first_indices[-1] :]],
    )
    class_names = checkpoint.get_declared("classes") or checkpoint.classes_by_id
    for source, first_index in zip([*plan.sources, latest], first_indices, strict=True):
        tasks = plan.tasks[first_index : first_index + len(source.held_out)]
        hashes = [get_task_hashes(checkpoint.hashes, task.number) for task in tasks]
        yield OldData(source=source, hashes=hashes, class_names=class_names)


def _identify_root(root: Path, old_data: Sequence[OldData]) -> dict[int, OldData]:
    """Return the data that `root` contains, by its index in `old_data`."""
    if not is_directory(root):
        raise UserError(f"{root} is not a directory. Correct --old-data.")
    candidates = (data.find_in(root, allows_renaming=True) for data in old_data)
    matches = {index: data for index, data in enumerate(candidates) if data}
    if verified := {index: data for index, data in matches.items() if data.has_hashes}:
        return verified
    same_name = {i: data for i, data in matches.items() if data.source.name == root.resolve().name}
    if len(same_name or matches) == 1:
        return same_name or matches
    if matches:
        names = " and of ".join(data.source.name for data in matches.values())
        raise UserError(
            f"The checkpoint has no content hashes, and by their names the images in {root} could "
            f"be those of {names}. Give that directory the name that it had, by a link if need be."
        )
    raise UserError(
        f"{root} does not hold all held-out images of any earlier task, with their labels. "
        f"Correct --old-data, or leave it out.\n{bullet_list(_describe_mismatches(root, old_data))}"
    )


def _describe_mismatches(root: Path, old_data: Sequence[OldData]) -> Iterator[str]:
    for data in old_data:
        sample_ids, hashes = next(
            (pair for pair in zip(data.source.held_out, data.hashes, strict=True) if pair[0]),
            ([], TaskHashes()),
        )
        reasons = [f"{root / i} is missing" for i in sample_ids if not is_file(root / i)]
        if sample_ids and not reasons:
            catalog = data.open_catalog(root)
            contents = read_contents(catalog, sample_ids)
            reasons = describe_changes(catalog, contents, sample_ids, hashes.held_out)
        yield f"it is not {data.source.name}: {reasons[0] if reasons else 'that had none'}"
