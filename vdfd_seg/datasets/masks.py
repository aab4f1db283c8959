"""The images and masks of a pair of MMSegmentation datasets."""

import copy
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dataset import BaseDataset, Compose
from mmseg.registry import DATASETS
from PIL import Image

from ..errors import UserError, blame_config
from ..scenarios import BACKGROUND, VOID, Source, composed
from .catalog import Catalog
from .class_files import CLASS_FILES, EXPLICIT_CLASS_FILES, find_class_file, read_class_file
from .class_names import apply_class_file, resolve_class_names
from .faults import BadImage, Kind
from .file_transforms import LoadImage, LoadMask
from .images import make_read_error
from .index import Content
from .legend import Colour, Legend, MaskSettings, colour_labels
from .listing import marker_of
from .mask_files import read_palette_labels
from .task_dataset import TaskDataset


@dataclass(frozen=True, kw_only=True)
class Entry:
    id: str  # the file name without its suffix
    path_in_image_folder: str
    info: dict[str, Any]  # what the dataset hands to its pipeline
    reading: str  # all that decides its labels, apart from the files
    relabelling: torch.Tensor | None = None  # to the class ids, if its own are another dataset's


class MaskCatalog(Catalog):
    """A folder that has been deleted lists nothing."""

    train: dict[str, Entry]
    val: dict[str, Entry]

    def __init__(self, root: Path, train: Mapping[str, Any], val: Mapping[str, Any]) -> None:
        self.root = root
        self.rivals: dict[str, list[str]] = {}
        with blame_config("train_dataloader.dataset"):
            train_set, self.train = self._open(self.take_max_copies(train))
        with blame_config("val_dataloader.dataset"):
            shared = {
                key: {**(train.get(key) or {}), **(val.get(key) or {})}
                for key in ("metainfo", "masks")
            }
            val_set, self.val = self._open({**val, **shared})
            _validate_class_ids(train_set.metainfo["classes"], val_set.metainfo["classes"])
        self._validate_class_files()
        self.entries = {**self.train, **self.val}
        self.train_pipeline = train_set.pipeline
        self.val_pipeline = val_set.pipeline
        self._loaders = [
            t for t in self.train_pipeline.transforms if type(t).__name__.startswith("Load")
        ]
        if len(self._loaders) < 2:
            raise UserError(
                "train_dataloader.dataset.pipeline must load an image and a mask. Begin it with "
                "LoadImageFromFile and LoadMask."
            )
        self._loading = repr([(type(one).__name__, vars(one)) for one in self._loaders])
        self.train_folder = train_set.data_prefix["img_path"]
        self.val_directory = val_set.data_prefix["img_path"]
        self.metainfo = train_set.metainfo
        self.classes = list(self.metainfo["classes"])
        self.palette = [list(map(int, colour)) for colour in self.metainfo["palette"]]

    def include(self, source: Source) -> None:
        """The held-out images of an earlier folder. Its classes are known here by their names."""
        root = os.path.normpath(self.root.resolve() / str(source.root))
        other = MaskCatalog(Path(root), **source.datasets)
        outputs = {
            i: self.classes.index(n) for i, n in enumerate(other.classes) if n in self.classes
        }
        table = _relabelling(outputs, len(other.classes))
        way = os.path.relpath(other.root, self.root.resolve())
        for image in filter(other.lists, chain(*source.held_out)):
            self.entries[Path(way, image).as_posix()] = replace(
                other.entries[image], relabelling=table
            )

    def describe_class_ids(self) -> dict[str, Any]:
        return super().describe_class_ids() | dict(
            void_colours=[list(map(int, c)) for c in self.metainfo.get("void_colours", ())],
            reduce_zero_label=bool(self.metainfo.get("reduce_zero_label")),
        )

    def lists(self, image: str) -> bool:
        return image in self.entries

    def id_of(self, image: str) -> str:
        return self.entries[image].id

    def files_of(self, image: str) -> list[Path]:
        return [Path(self.entries[image].info[key]) for key in ("img_path", "seg_map_path")]

    def files_to_verify(self, image: str) -> list[Path]:
        """Another loader may read formats that Pillow does not know."""
        is_ours = all(
            isinstance(one, LoadMask) or (isinstance(one, LoadImage) and one.is_plain)
            for one in self._loaders
        )
        return self.files_of(image) if is_ours else []

    def read_content(self, image: str) -> Content:
        sample = copy.deepcopy(self.entries[image].info)
        (image_path, mask_path), legend = self.files_of(image), sample["legend"]
        for transform in self._loaders:
            path = mask_path if "img" in sample else image_path
            try:
                sample = transform(sample)
            except BadImage:
                raise
            except ValueError as error:
                raise BadImage(f"{path} cannot be used: {error}.") from error
            except Exception as error:  # A user's loader may fail in any way.
                raise make_read_error(path, error) from error

        (height, width), mask = sample["img"].shape[:2], sample["gt_seg_map"]
        if mask.shape != (height, width):
            raise BadImage(
                f"{image_path} is {width}x{height}, but its mask is "
                f"{'x'.join(map(str, mask.shape[1::-1] + mask.shape[2:]))}. Save them at one size.",
                Kind.SIZE,
            )
        shown = [label for label, pixels in enumerate(Image.fromarray(mask).histogram()) if pixels]
        if strays := [label for label in shown if legend.classes <= label < VOID]:
            stored = dict(zip(legend.labels, range(VOID + 1), strict=True))
            raise legend.stray_label(mask_path, stored.get(strays[-1], strays[-1]))
        content = Content.of(shown, sample["img"], mask)
        if legend.settings.hold or not self.files_to_verify(image):
            return content
        return content._replace(palette_labels=read_palette_labels(str(mask_path), legend))

    def read_pixels(self, image: str) -> np.ndarray:
        return self._loaders[0](copy.deepcopy(self.entries[image].info))["img"]

    def reading_of(self, image: str) -> object:
        return self._loading, self.entries[image].reading

    def infers_encoding(self, image: str) -> bool:
        legend = self.entries[image].info["legend"]
        return legend.labels[0] == 0 and legend.classes > 1 and legend.settings.hold is None

    def dataset(
        self, images: Sequence[str], pipeline: Compose, outputs: Mapping[int, int]
    ) -> TaskDataset:
        """Each class id in `outputs` is relabelled as that says, and any other as background."""
        entries = [self.entries[image] for image in images]
        table = _relabelling(outputs, len(self.classes))
        relabellings = [_compose(entry.relabelling, table) for entry in entries]
        return TaskDataset([entry.info for entry in entries], pipeline, self.metainfo, relabellings)

    def _validate_class_files(self) -> None:
        """Reject class files that renumber all training masks but no validation mask."""
        train_legends = {entry.info["legend"] for entry in self.train.values()}
        if not train_legends or not all(legend.class_file for legend in train_legends):
            return
        for entry in self.val.values():
            val_legend = entry.info["legend"]
            for legend in () if val_legend.class_file else train_legends:
                if any(legend.labels[v] != val_legend.labels[v] for v in legend.class_file.names):
                    raise UserError(
                        f"{legend.class_file.path} numbers the classes unlike the config, "
                        f"but does not apply to {entry.info['seg_map_path']}. Give the validation "
                        f"masks a class file too, or put one for both in {self.root}."
                    )

    def _open(self, config: Mapping[str, Any]) -> tuple[BaseDataset, dict[str, Entry]]:
        given = {**config, "data_root": str(self.root), "lazy_init": True, "serialize_data": False}
        settings = MaskSettings(**given.pop("masks", None) or {})
        if (metainfo := given.get("metainfo") or {}).get("classes") is not None:
            given["metainfo"] = {**metainfo, "classes": resolve_class_names(metainfo["classes"])}
        dataset = DATASETS.build(given)
        if not (classes := len(dataset.metainfo.get("classes") or ())):
            raise ValueError("it names no classes. Set classes=[...], with their names by id.")
        if settings.hold == "binary" and classes != 2:
            raise ValueError(f"masks.hold=binary needs 2 classes, and there are {classes}")
        colours = _colours(dataset, config.get("metainfo") or {})
        base_legend = partial(
            Legend.of,
            class_names=tuple(dataset.metainfo["classes"]),
            colours=colours,
            settings=settings,
        )
        # A reader with classes of its own defines their values, which a list of names may not have.
        reader_classes = dataset.METAINFO.get("classes", ())
        file_names = EXPLICIT_CLASS_FILES if reader_classes else CLASS_FILES
        find_file = cache(partial(find_class_file, self.root, file_names=file_names))
        legends: dict[object, tuple[Legend, str]] = {}
        entries = {}
        for info in _infos(dataset):
            path, reduce_zero_label = Path(info["img_path"]), bool(info.get("reduce_zero_label"))
            class_path = find_file((Path(info["seg_map_path"]).parent, path.parent))
            key = repr(info.get("label_map")), reduce_zero_label, class_path
            if key not in legends:
                legend = base_legend(info)
                if class_path:
                    legend = apply_class_file(
                        legend,
                        read_class_file(class_path),
                        reduce_zero_label=reduce_zero_label,
                        excluded=reader_classes,
                    )
                legends[key] = legend, sha256(repr(legend).encode()).hexdigest()
            info["legend"], reading = legends[key]
            image = _relative(path, self.root)
            if rivals := info.pop("rivals", None):
                self.rivals[image] = rivals
            entries[image] = Entry(
                id=path.stem.removesuffix(marker_of(dataset.img_suffix)),
                path_in_image_folder=composed(_relative(path, dataset.data_prefix["img_path"])),
                info=info,
                reading=reading,
            )
        return dataset, entries


def _relabelling(outputs: Mapping[int, int], classes: int) -> torch.Tensor | None:
    table = [outputs.get(i, BACKGROUND if i < classes else i) for i in range(VOID + 1)]
    return None if table == list(range(VOID + 1)) else torch.tensor(table)


def _compose(first: torch.Tensor | None, second: torch.Tensor | None) -> torch.Tensor | None:
    """Return the relabelling that applies `first` and then `second`. None is the identity."""
    if first is None or second is None:
        return second if first is None else first
    return second[first]


def _validate_class_ids(train_names: Sequence[str], val_names: Sequence[str]) -> None:
    for class_id, name in enumerate(val_names):
        if name in train_names and name not in train_names[class_id : class_id + 1]:
            raise ValueError(
                f"its metainfo.classes gives {name} the id {class_id}, but that of "
                f"train_dataloader.dataset gives it {train_names.index(name)}"
            )


def _infos(dataset: BaseDataset) -> list[dict[str, Any]]:
    with suppress(FileNotFoundError):
        dataset.full_init()
        return [dataset.get_data_info(index) for index in range(len(dataset))]
    return []


def _colours(dataset: BaseDataset, given: Mapping[str, Any]) -> dict[Colour, int | None]:
    """None at all where mmseg has made the palette up. Classes that are left out are void."""
    usual = dataset.METAINFO.get("palette", [])
    palette = dataset.metainfo["palette"] if usual or given.get("palette") else []
    left_out = [] if given.get("palette") else usual
    return colour_labels(palette, [*left_out, *dataset.metainfo.get("void_colours", ())])


def _relative(path: Path, folder: Path | str) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()
