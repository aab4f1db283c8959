"""How the new data root of an extension is read: with the checkpoint's class ids and settings."""

import inspect
import math
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..files import is_directory
from .checkpoint import Checkpoint, get_reader_class
from .shorthands import checked_colour, checked_names

STANDARD_IMAGE_DIRECTORY = "img_dir/train"


def assign_class_ids(checkpoint: Checkpoint, new_classes: Sequence[str]) -> list[int]:
    """Return the id that the checkpoint's dataset gives each name, or else the next free one."""
    try:
        checked_names([*checkpoint.classes, *new_classes])
    except ValueError as error:
        raise UserError(f"The new classes are not valid: {error}") from error
    declared = checkpoint.get_declared("classes")
    ids = {name: declared.index(name) for name in new_classes if name in declared}
    free_ids = (i for i in count(max(checkpoint.class_ids) + 1) if i not in ids.values())
    return [ids[name] if name in ids else next(free_ids) for name in new_classes]


def extend_metainfo(
    checkpoint: Checkpoint, new_classes: Sequence[str], new_colors: Sequence[Sequence[int]]
) -> dict[str, Any]:
    """Return `classes` and `palette` by class id, with the new classes at their ids."""
    new_ids = assign_class_ids(checkpoint, new_classes)
    if new_colors and len(new_colors) != len(new_classes):
        raise UserError("Give --new-colours one colour for each of --new-classes.")
    names = dict(enumerate(checkpoint.get_declared("classes"))) | dict(
        enumerate(checkpoint.classes_by_id)
    )
    colors = dict(enumerate(checkpoint.get_declared("palette"))) | dict(
        enumerate(checkpoint.palette_by_id)
    )
    for index, (class_id, name) in enumerate(zip(new_ids, new_classes, strict=True)):
        if names.get(class_id) != name:
            colors.pop(class_id, None)
        names[class_id] = name
        if new_colors:
            try:
                colors[class_id] = checked_colour(new_colors[index])
            except ValueError as error:
                raise UserError(f"--new-colours is not valid: {error}") from error
    class_ids = range(len(names))
    for class_id in class_ids:
        colors[class_id] = colors.get(class_id) or _choose_distinct_color(list(colors.values()))
    metainfo: dict[str, Any] = dict(
        classes=[names[i] for i in class_ids], palette=[colors[i] for i in class_ids]
    )
    void_colors = checkpoint.get_declared("void_colours")
    return {**metainfo, "void_colours": void_colors} if void_colors else metainfo


def make_dataset_configs(
    checkpoint: Checkpoint, data_root: Path, metainfo: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Return the `train` and `val` datasets, in the standard layout or else in the checkpoint's."""
    stored = {
        split: checkpoint.config[f"{split}_dataloader"]["dataset"] for split in ("train", "val")
    }
    stored_directory = (stored["train"].get("data_prefix") or {}).get("img_path")
    keeps_layout = (
        stored_directory
        and not is_directory(data_root / STANDARD_IMAGE_DIRECTORY)
        and is_directory(data_root / stored_directory)
    )
    reader_classes = getattr(get_reader_class(stored["train"]), "METAINFO", {}).get("classes")
    if keeps_layout and reader_classes and not set(metainfo["classes"]) <= set(reader_classes):
        raise UserError(
            f"{data_root} has the layout of {stored['train']['type']}, whose classes are fixed. To "
            "add another class, save the data as {img_dir,ann_dir}/{train,val}/."
        )
    datasets = {}
    for split, dataset in stored.items():
        prefixes = dict(img_path=f"img_dir/{split}", seg_map_path=f"ann_dir/{split}")
        config = dict(dataset) if keeps_layout else dict(type="FolderDataset", data_prefix=prefixes)
        config.pop("max_copies", None)  # It was an allowance for the old images.
        config["metainfo"] = dict(metainfo)
        config["pipeline"] = [
            {key: value for key, value in step.items() if key != "reduce_zero_label"}
            for step in dataset["pipeline"]
        ]
        if _reduces_zero_label(checkpoint, dataset):
            config["reduce_zero_label"] = True
        if masks := dict(dataset.get("masks") or {}):
            # `ids` exempts masks from checks, which the user has confirmed only for the old ones.
            hold = masks.get("hold")
            if hold == "ids" or (hold == "binary" and len(metainfo["classes"]) > 2):
                del masks["hold"]
            config["masks"] = masks
        datasets[split] = config
    return datasets


def _reduces_zero_label(checkpoint: Checkpoint, dataset: Mapping[str, Any]) -> bool:
    """Whether the checkpoint's masks count classes from 1, which may be its reader's default."""
    for settings in (checkpoint.dataset_metainfo or {}, dataset):
        if settings.get("reduce_zero_label") is not None:
            return settings["reduce_zero_label"]
    parameter = inspect.signature(get_reader_class(dataset)).parameters.get("reduce_zero_label")
    return parameter is not None and parameter.default is True


def _choose_distinct_color(taken: Sequence[Sequence[int]]) -> list[int]:
    """Black and white stay free, since they mean void."""
    shades = range(15, 256, 45)
    avoided = [*taken, (0, 0, 0), (255, 255, 255)]
    candidates = ([red, green, blue] for red in shades for green in shades for blue in shades)
    return max(candidates, key=lambda color: min(math.dist(color, other) for other in avoided))
