"""Short keys for what users change most, which are written out into the datasets."""

from typing import Any

from mmengine.config import Config

from ..errors import blame_config, require_whole

SHORTHANDS = ("classes", "palette", "view_size")
MOST_CLASSES = 254  # Masks are bytes, and two values are taken.
WIDEST = 4  # A view is no wider than this many times its height.


def write_out_shorthands(config: Config) -> None:
    classes, palette, size = (config.pop(key, None) for key in SHORTHANDS)
    train, val = config.train_dataloader.dataset, config.val_dataloader.dataset
    metainfo = dict(train.get("metainfo") or {})
    if classes is not None:
        with blame_config("classes"):
            metainfo["classes"] = checked_names(classes)
    if palette is not None:
        with blame_config("palette"):
            metainfo["palette"] = list(map(checked_colour, palette))
    if metainfo:
        train.metainfo = metainfo
    if size is not None:
        with blame_config("view_size"):
            require_whole("it", size, least=1)
            steps = [*train.pipeline, *val.pipeline]
            if not any(step.type == "RandomView" for step in steps):
                raise ValueError("it is the size of RandomView, which this pipeline lacks")
        for step in steps:
            if step.type in ("CentreView", "RandomView"):
                step.size = size
            elif step.type == "Resize":
                step.scale = (WIDEST * size, size)


def checked_names(classes: Any) -> list[str]:
    if not isinstance(classes, list | tuple) or not 2 <= len(classes) <= MOST_CLASSES:
        raise ValueError(f"there must be a list of 2 to {MOST_CLASSES} names, not {classes!r}")
    names = list(map(str, classes))
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"there are two classes named {repeated[0]}. Give each its own name.")
    return names


def checked_colour(colour: Any) -> list[int]:
    is_triple = isinstance(colour, list | tuple) and len(colour) == 3
    if not is_triple or not all(isinstance(part, int) and 0 <= part <= 255 for part in colour):
        raise ValueError(f"a colour is three numbers from 0 to 255, not {colour!r}")
    return list(colour)
