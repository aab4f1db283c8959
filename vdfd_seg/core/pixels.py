"""The outputs and graph nodes of a segmentation task: logits and features averaged over pixels."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


class PixelSums:
    """Sums over a label map's pixels, taken on the cells that are upsampled bilinearly to it."""

    def __init__(self, logits: Tensor, labels: Tensor, *, align_corners: bool = False) -> None:
        self._logits, self._labels = logits, labels
        self._down, self._across = upsampling(logits, labels.shape[1:], align_corners)

    def class_total(self, index: int) -> Tensor:
        """For each image, logit `index` summed over the pixels of that class."""
        return (self._logits[:, index] * self._shares(self._labels == index)).sum(dim=(1, 2))

    def mean(self, index: int) -> Tensor:
        """For each image, logit `index` averaged over all pixels."""
        return self._down.mean(dim=1) @ self._logits[:, index] @ self._across.mean(dim=1)

    def survey(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's pixels in each image (B, C), and the sum of the features on them (C, F)."""
        classes, labels = self._logits.shape[1], self._labels.flatten(1)
        counts = torch.stack([one.bincount(minlength=classes)[:classes] for one in labels])
        features = features.to(self._logits.dtype)
        sums = features.new_zeros(classes, features.shape[1])
        for index, is_shown in enumerate(counts.T.cpu() > 0):
            if is_shown.any():
                shares = self._shares(self._labels[is_shown] == index)
                sums[index] = torch.einsum("bfhw,bhw->f", features[is_shown], shares)
        return counts, sums

    def class_shares(self, classes: int) -> Iterator[tuple[int, Tensor]]:
        """Each class that is shown, with how much every cell gives to its pixels: (B, cells)."""
        for index in self._labels.unique().tolist():
            if index < classes:
                yield index, self._shares(self._labels == index).flatten(1)

    def _shares(self, mask: Tensor) -> Tensor:
        """How much each cell gives to the pixels of a mask."""
        return self._down @ mask.to(self._down.dtype) @ self._across.T


def upsampling(maps: Tensor, size: Sequence[int], align_corners: bool) -> list[Tensor]:
    """Bilinear upsampling as a matrix for each axis: how much each cell gives to each pixel."""
    identities = (
        torch.eye(cells, dtype=maps.dtype, device=maps.device)[None] for cells in maps.shape[2:]
    )
    return [
        F.interpolate(identity, pixels, mode="linear", align_corners=align_corners)[0]
        for identity, pixels in zip(identities, size, strict=True)
    ]
