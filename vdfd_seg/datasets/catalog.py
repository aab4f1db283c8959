"""What the engine knows of a dataset, be it of masks or of one label per image."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dataset import Compose
from torch.utils.data import Dataset

from ..files import is_file
from .index import Content, ContentIndex


class Catalog(ABC):
    """Lists what is on disk now. An image is named by its path from the data root."""

    root: Path
    classes: list[str]
    palette: list[list[int]]
    metainfo: dict[str, Any]
    train: Mapping[str, Any]
    val: Mapping[str, Any]
    train_folder: str
    val_directory: str
    train_pipeline: Compose
    val_pipeline: Compose
    rivals: Mapping[str, Sequence[str]]  # where several files could be an image or its mask
    max_copies: float  # the share of the scored images that may equal a training image

    @cached_property
    def index(self) -> ContentIndex:
        return ContentIndex(self.root, self.classes)

    @abstractmethod
    def id_of(self, image: str) -> str:
        """The file name without its suffix."""

    @abstractmethod
    def files_of(self, image: str) -> list[Path]:
        """The files that are the image's alone."""

    @abstractmethod
    def read_content(self, image: str) -> Content:
        """It reads the image's files, and may raise BadImage."""

    @abstractmethod
    def read_pixels(self, image: str) -> np.ndarray:
        """Return the pixels that `read_content` hashes, as (height, width, channels)."""

    @abstractmethod
    def reading_of(self, image: str) -> object:
        """All that `read_content` depends on, apart from the files."""

    @abstractmethod
    def dataset(
        self, images: Sequence[str], pipeline: Compose, outputs: Mapping[int, int]
    ) -> Dataset:
        """Labelled with the output that `outputs` gives each class id. It makes whole batches."""

    def files_to_verify(self, image: str) -> list[Path]:
        return self.files_of(image)

    def infers_encoding(self, image: str) -> bool:
        """Whether the mask's values are assumed to be ids from 0, with no setting that says so."""
        return False

    def take_max_copies(self, train: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the rest of the training set's config."""
        rest = dict(train)
        share = rest.pop("max_copies", 0)
        if not isinstance(share, int | float) or not 0 <= share <= 1:
            raise ValueError(f"max_copies is a share from 0 to 1, not {share!r}")
        self.max_copies = share
        return rest

    def describe_class_ids(self) -> dict[str, Any]:
        """Return, in built-in types, what a checkpoint stores of the meaning of the labels."""
        return dict(classes=self.classes, palette=self.palette)

    def names_of(self, labels: Sequence[int]) -> list[str | None]:
        """None for a class id that this dataset lacks."""
        return list(map(dict(enumerate(self.classes)).get, labels))

    def lists(self, image: str) -> bool:
        return image in self.train or image in self.val

    def has_files(self, image: str) -> bool:
        """Looks at the disk, since a finished task's files may be deleted while a run goes on."""
        return self.lists(image) and all(is_file(file) for file in self.files_of(image))
