"""Removes the absolute paths from a config, which would reveal its machine in a checkpoint."""

import copy
import re
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

from .options import walk

DATASET_PATH_KEYS = ("ann_file", "img_path", "seg_map_path")
PATH_KEYS = (
    *DATASET_PATH_KEYS,
    "checkpoint",
    "checkpoint_path",
    "class_weight",
    "classes",
    "data_root",
    "json_trace_path",
    "out_dir",
    "output_dir",
    "pretrained",
    "save_dir",
    "work_dir",
)


def make_portable(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy in which a dataset's paths are relative to `data_root`.

    Any other absolute path keeps its last component. A hash replaces its directory, so that
    different paths still compare as different.
    """
    portable = copy.deepcopy(dict(config))
    data_root = Path(str(portable.get("data_root"))).expanduser().absolute()
    for _, section in walk(portable):
        for key in PATH_KEYS if isinstance(section, dict) else ():
            if isinstance(section.get(key), str) and (path := Path(section[key])).is_absolute():
                if key in DATASET_PATH_KEYS and path.is_relative_to(data_root):
                    section[key] = path.relative_to(data_root).as_posix()
                else:
                    directory_hash = sha256(bytes(path.parent)).hexdigest()[:8]
                    section[key] = f"directory-{directory_hash}/{path.name}"
    return portable


def make_recipe_portable(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `make_portable` to settings that are stored flat, by their dotted keys."""
    names = {key: key.rpartition(".")[2] for key in recipe}
    return {key: make_portable({name: recipe[key]})[name] for key, name in names.items()}


def is_absolute_path(path: str) -> bool:
    """Whether `path` is absolute, or was before `make_portable`."""
    is_redacted = re.match(r"directory-[0-9a-f]{8}/", path)
    return bool(is_redacted or Path(path).is_absolute())
