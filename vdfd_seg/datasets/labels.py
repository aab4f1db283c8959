"""Images with one label each: their catalog, and batches that are augmented as a whole."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dataset import Compose
from mmseg.registry import DATASETS, TRANSFORMS
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.utils.data import Dataset

from ..errors import UserError, blame_config
from .catalog import Catalog
from .index import Content
from .labelled_sets import LabelledSet
from .loading import Draw, naming_a_lost_file

LARGEST_IN_MEMORY = 64  # pixels a side


@TRANSFORMS.register_module()
class BatchView:
    """A square of `size` from each padded image: at random in training, or else the central one."""

    def __init__(self, size: int, padding: int = 0, flip: bool = False) -> None:
        self.size, self.padding, self.flip = size, padding, flip

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        images, seeds, pad = batch["images"], batch["seeds"], (self.padding, self.padding)
        padded = np.pad(images, [(0, 0), pad, pad, (0, 0)])
        windows = sliding_window_view(padded, (self.size, self.size, 3), axis=(1, 2, 3))
        places = windows.shape[1]
        if seeds is None:
            return {**batch, "images": windows[:, places // 2, places // 2, 0].copy()}
        # An image's seed is uniform, so its digits serve as its draws, whatever batch it is in.
        mirror, top, left = seeds % 2, seeds // 2 % places, seeds // (2 * places) % places
        views = windows[np.arange(len(images)), top, left, 0]
        if self.flip:
            views[mirror == 1] = views[mirror == 1, :, ::-1]
        return {**batch, "images": views}


class LabelledTask(Dataset):
    """Some images of a set, and after them any that a method replays."""

    def __init__(
        self,
        source: LabelledSet,
        images: Sequence[str],
        labels: Sequence[int],
        pipeline: Compose,
        metainfo: dict[str, Any],
    ) -> None:
        self.pipeline, self.metainfo = pipeline, metainfo
        self.labels = np.array(labels, dtype=np.int64)
        self._source = source
        self._images: list[str | np.ndarray] = list(images)
        if source.size <= LARGEST_IN_MEMORY:
            self._images = list(map(self._pixels, range(len(images))))

    def __len__(self) -> int:
        return len(self._images)

    def __getitems__(self, keys: Sequence[int] | Sequence[Draw]) -> dict[str, Tensor]:
        table = np.array(keys)
        indices, seeds = table.T if table.ndim == 2 else (table, None)
        return self.batch(*self.originals(indices.tolist()), seeds)

    def replay(self, images: Tensor, labels: Tensor) -> None:
        self._images += list(images.numpy())
        self.labels = np.concatenate([self.labels, labels.numpy()])

    def originals(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Before any view: pixels (B, H, W, 3) and labels."""
        images = np.stack(list(map(self._pixels, indices)))
        return torch.from_numpy(images), torch.from_numpy(self.labels[list(indices)])

    def batch(
        self, images: Tensor, labels: Tensor, seeds: np.ndarray | None = None
    ) -> dict[str, Tensor]:
        views = self.pipeline(dict(images=images.numpy(), seeds=seeds))["images"]
        return dict(inputs=torch.from_numpy(views).permute(0, 3, 1, 2), data_samples=labels)

    def _pixels(self, index: int) -> np.ndarray:
        if not isinstance(image := self._images[index], str):
            return image
        with naming_a_lost_file():
            return self._source.pixels(image)


class LabelCatalog(Catalog):
    """`train` and `val` give each image's class id."""

    def __init__(self, root: Path, train: Mapping[str, Any], val: Mapping[str, Any]) -> None:
        self.root = root
        with blame_config("train_dataloader.dataset"):
            self._train_set, self.train_pipeline = self._build(self.take_max_copies(train))
        with blame_config("val_dataloader.dataset"):
            self._val_set, self.val_pipeline = self._build(val)
            if self._val_set.classes != self._train_set.classes:
                raise ValueError("its classes are not those of train_dataloader.dataset")
        self.val_directory = str(root / self._val_set.part)
        if self._train_set.images and not self._val_set.images:
            raise UserError(
                f"There are no images to score in {self.val_directory}. {self._train_set.advice}"
            )
        self.classes, self.palette = self._train_set.classes, []
        ids = {name: label for label, name in enumerate(self.classes)}
        self.train, self.val = (
            {image: ids[labelled.class_name] for image, labelled in part.images.items()}
            for part in (self._train_set, self._val_set)
        )
        self.rivals = {}
        self.train_folder = str(root / self._train_set.part)
        self.metainfo = dict(classes=self.classes, source=self._train_set.advice)

    def id_of(self, image: str) -> str:
        return Path(image).stem

    def files_of(self, image: str) -> list[Path]:
        source = self._set_of(image).images[image].source
        return [source] if isinstance(source, Path) else []

    def read_content(self, image: str) -> Content:
        return Content.of([self._label_of(image)], self._set_of(image).pixels(image))

    def read_pixels(self, image: str) -> np.ndarray:
        return self._set_of(image).pixels(image)

    def reading_of(self, image: str) -> object:
        return self._label_of(image), self._set_of(image).size

    def dataset(
        self, images: Sequence[str], pipeline: Compose, outputs: Mapping[int, int]
    ) -> LabelledTask:
        labels = [outputs[self._label_of(image)] for image in images]
        return LabelledTask(self._set_of(images[0]), images, labels, pipeline, self.metainfo)

    def _label_of(self, image: str) -> int:
        return self.train[image] if image in self.train else self.val[image]

    def _set_of(self, image: str) -> LabelledSet:
        return self._train_set if image in self.train else self._val_set

    def _build(self, config: Mapping[str, Any]) -> tuple[LabelledSet, Compose]:
        settings = {**config, "data_root": self.root}
        pipeline = Compose(settings.pop("pipeline", []))
        return DATASETS.build(settings), pipeline
