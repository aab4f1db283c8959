"""Classification datasets, read as they were downloaded."""

import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar

import cv2
import numpy as np
from mmseg.registry import DATASETS
from PIL import Image, ImageOps

from ..errors import UserError
from ..files import is_directory, is_file
from ..scenarios import composed
from .images import decode_image
from .listing import IMAGE_SUFFIXES, NamedFiles, files_in, folders_in, marker_of, read_lines


@dataclass(frozen=True, slots=True)
class Labelled:
    class_name: str
    source: Path | np.ndarray  # a file, or its pixels


class LabelledSet:
    """One part of a dataset. What has been deleted lists nothing."""

    advice = ""  # where to get it

    def __init__(self, data_root: Path, part: str, size: int) -> None:
        if not isinstance(size, int) or size < 1:
            raise ValueError(f"size is the side of a square in pixels, such as 32, not {size!r}")
        self.root, self.part, self.size = data_root, part, size
        self.classes: list[str] = []
        self.images: dict[str, Labelled] = {}

    def pixels(self, image: str) -> np.ndarray:
        """In RGB. A file of another size gives its central square, resized."""
        if isinstance(source := self.images[image].source, np.ndarray):
            return source
        upright = Image.fromarray(cv2.cvtColor(decode_image(source)[0], cv2.COLOR_BGR2RGB))
        return np.asarray(ImageOps.fit(upright, (self.size, self.size), Image.Resampling.BILINEAR))

    def _add_folder(self, folder: Path, class_name: str) -> None:
        for path in files_in(folder):
            self._add(folder / path, class_name)

    def _add(self, file: Path, class_name: str) -> None:
        self.images[Path(os.path.relpath(file, self.root)).as_posix()] = Labelled(class_name, file)


@DATASETS.register_module()
class ClassFolders(LabelledSet):
    """`part/CLASS/…`, or with `sets` one dataset after another: `SET/part/CLASS/…`."""

    def __init__(
        self, data_root: Path, part: str, size: int, sets: Sequence[str] = ("",), source: str = ""
    ) -> None:
        super().__init__(data_root, part, size)
        layout = Path(sets[0] and "SET", "{train,val}", "CLASS").as_posix()
        self.advice = f"Put the images in {layout}/, with a folder for each class. {source}".strip()
        for name in sets:
            if name and is_directory(data_root) and not is_directory(data_root / name):
                raise UserError(f"There is no {data_root / name}. {self.advice}")
            # A class keeps its id where its images of this part have been deleted.
            parts = {part, "train", "val"}
            folders = [one for other in parts for one in folders_in(data_root / name / other)]
            for class_name in sorted({composed(folder.name) for folder in folders}):
                self.classes.append(Path(name, class_name).as_posix())
            for folder in folders_in(data_root / name / part):
                self._add_folder(folder, Path(name, composed(folder.name)).as_posix())


@DATASETS.register_module()
class TinyImageNet(LabelledSet):
    advice = "Download http://cs231n.stanford.edu/tiny-imagenet-200.zip and unpack it."

    def __init__(self, data_root: Path, part: str) -> None:
        super().__init__(data_root, part, size=64)
        if not is_file(data_root / "wnids.txt"):
            return
        self.classes = sorted(set(read_lines(data_root / "wnids.txt")))
        if part == "train":
            for name in self.classes:
                self._add_folder(data_root / part / name, name)
            return
        annotations = data_root / part / "val_annotations.txt"
        if not is_file(annotations):
            raise UserError(f"There is no {annotations}. {self.advice}")
        files = NamedFiles(data_root / part / "images", ".JPEG", IMAGE_SUFFIXES)
        class_of: dict[str, str] = {}
        for line in read_lines(annotations):
            file, name = [*line.split("\t" if "\t" in line else None), ""][:2]
            file, name = marker_of(file.strip()) or file, name.strip()
            if name not in self.classes:
                raise UserError(
                    f"{annotations} has the line {line!r}, which is not a file, a tab and a class "
                    "of wnids.txt. Restore both lists."
                )
            if class_of.setdefault(file, name) != name:
                raise UserError(f"{annotations} gives {file} two classes. Correct its lines.")
            self._add(Path(files.paths_of(file)[0]), name)
        if unlisted := files.by_id.keys() - class_of.keys():
            raise UserError(
                f"{annotations} gives no class to {len(unlisted)} of the images, such as "
                f"{min(unlisted)}. Restore it, or add their lines."
            )


@DATASETS.register_module()
class CIFAR100(LabelledSet):
    """`per_class` is a range (start, stop) of each class's images, in the order of their names."""

    advice = "Download https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz and unpack it."

    def __init__(self, data_root: Path, part: str, per_class: Sequence[int] | None = None) -> None:
        super().__init__(data_root, part, size=32)
        if per_class is not None and np.shape(per_class) != (2,):
            raise ValueError(f"per_class is a range such as (0, 100), not {per_class!r}")
        if not is_file(data_root / "meta"):
            return
        (self.classes,) = _unpickle(data_root / "meta", "fine_label_names")
        if not is_file(data_root / part):
            return
        labels, names, rows = _unpickle(data_root / part, "fine_labels", "filenames", "data")
        pixels = rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        ordered = sorted(range(len(labels)), key=lambda row: (labels[row], names[row]))
        for label, members in groupby(ordered, key=labels.__getitem__):
            name = self.classes[label]
            for row in list(members)[slice(*(per_class or (0, len(labels))))]:
                self.images[f"{part}/{name}/{names[row]}"] = Labelled(name, pixels[row])


class _ArrayUnpickler(pickle.Unpickler):
    """Builds arrays and plain data, and so runs no code from the file."""

    allowed: ClassVar[Mapping[str, Any]] = {
        "_reconstruct": np.empty(0).__reduce__()[0],
        "dtype": np.dtype,
        "ndarray": np.ndarray,
    }

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "numpy" or name not in self.allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return self.allowed[name]


def _unpickle(path: Path, *keys: str) -> list[Any]:
    with path.open("rb") as file:
        try:
            stored = _ArrayUnpickler(file, encoding="latin1").load()  # It is from Python 2.
            return [stored[key] for key in keys]
        except Exception as error:  # A damaged pickle fails in many ways.
            raise UserError(
                f"{path} cannot be read as a CIFAR-100 file: {error!r}. {CIFAR100.advice}"
            ) from error
