"""One task's share of a dataset of masks."""

import copy
import random
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from mmengine.dataset import Compose, pseudo_collate
from torch.utils.data import Dataset

from .cache import DecodedCache
from .file_transforms import is_fixed_loader
from .loading import Draw, naming_a_lost_file


class TaskDataset(Dataset):
    """Some of the images that MMSegmentation datasets list, behind one pipeline.

    `relabellings` has for each image a table from its labels to the task's, where they differ.
    """

    def __init__(
        self,
        infos: Sequence[dict[str, Any]],
        pipeline: Compose,
        metainfo: dict[str, Any],
        relabellings: Sequence[torch.Tensor | None],
    ) -> None:
        self.infos = infos
        self.metainfo = metainfo
        self.relabellings = relabellings
        steps = pipeline.transforms
        loading = len(list(takewhile(is_fixed_loader, steps)))
        self._load, self._view = Compose(steps[:loading]), Compose(steps[loading:])
        self.cache = DecodedCache(len(infos), capacity=0)

    def __len__(self) -> int:
        return len(self.infos)

    def __getitems__(self, keys: Sequence[int | Draw]) -> dict[str, list[Any]]:
        return pseudo_collate([self[key] for key in keys])

    def __getitem__(self, key: int | Draw) -> Any:
        if isinstance(key, Draw):
            key, seed = key
            np.random.seed(seed)
            random.seed(seed)
        with naming_a_lost_file():
            sample = self._view(self._loaded(key))
        if (table := self.relabellings[key]) is not None:
            mask = sample["data_samples"].gt_sem_seg
            mask.data = table[mask.data]
        return sample

    def _loaded(self, image: int) -> dict[str, Any]:
        legend = self.infos[image]["legend"]  # It never changes, and is slow to copy.
        if (sample := self.cache.get(image)) is None:
            sample = self._load(copy.deepcopy(self.infos[image], {id(legend): legend}))
            self.cache.put(image, {**sample, "legend": None})
        return {**sample, "legend": legend}
