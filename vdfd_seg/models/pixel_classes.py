"""The best class of each pixel, without all logits at full size at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

MOST_LOGITS = 2**26  # at a time
LIVE_STRIP_COUNT = 4  # Resizing and averaging keep up to this many strips in memory.


@dataclass(frozen=True, kw_only=True)
class LazyLogits:
    """One image's logits, computed in strips of rows on demand."""

    size: tuple[int, int]
    compute_rows: Callable[[int, int], Tensor]  # (start, stop) -> (1, classes, rows, width)
    logits_per_row: float  # in the largest tensor that `compute_rows` allocates

    @classmethod
    def from_tensor(cls, logits: Tensor) -> "LazyLogits":
        """From (classes, height, width)."""
        class_count, height, width = logits.shape
        return cls(
            size=(height, width),
            compute_rows=lambda start, stop: logits[None, :, start:stop],
            logits_per_row=class_count * width,
        )

    def crop(self, size: Sequence[int]) -> "LazyLogits":
        """Keep the top left `size` pixels."""
        height, width = size
        return replace(
            self,
            size=(height, width),
            compute_rows=lambda start, stop: self.compute_rows(start, stop)[..., :width],
        )

    def resize(self, size: Sequence[int], align_corners: bool) -> "LazyLogits":
        """Interpolate bilinearly, as F.interpolate does."""
        (height, width), (source_height, source_width) = size, self.size
        if (height, width) == self.size:
            return self

        def compute_rows(start: int, stop: int) -> Tensor:
            if stop - start == height:
                source = self.compute_rows(0, source_height)
            else:
                source = self._interpolate_rows(torch.arange(start, stop), height, align_corners)
            source = source.contiguous(memory_format=torch.channels_last)
            strip_size = (stop - start, width)
            return F.interpolate(source, strip_size, mode="bilinear", align_corners=align_corners)

        growth = max(width / source_width, source_height / height, 1)
        return LazyLogits(
            size=(height, width),
            compute_rows=compute_rows,
            logits_per_row=self.logits_per_row * growth,
        )

    def compute_classes(self) -> Tensor:
        """Return the index of each pixel's largest logit, as (height, width) bytes."""
        height = self.size[0]
        step = max(int(MOST_LOGITS / LIVE_STRIP_COUNT / self.logits_per_row), 1)
        for start in range(0, height, step):
            strip = self.compute_rows(start, min(start + step, height))[0].max(dim=0).indices
            if start == 0:  # A list of strips would fragment the heap.
                classes = strip.new_empty(self.size, dtype=torch.uint8)
            classes[start : start + step] = strip
        return classes

    def _interpolate_rows(self, rows: Tensor, height: int, align_corners: bool) -> Tensor:
        """Return `rows` of the logits after a resize of only their height to `height`."""
        last_row = self.size[0] - 1
        if align_corners:
            positions = rows.double() * last_row / (height - 1)
        else:
            positions = ((rows.double() + 0.5) * self.size[0] / height - 0.5).clamp(min=0)
        above = positions.long()
        below = (above + 1).clamp(max=last_row)
        start = int(above[0])
        source = self.compute_rows(start, int(below[-1]) + 1)
        weights = positions.frac()[:, None].to(source)
        return source[:, :, above - start].lerp_(source[:, :, below - start], weights)


def best_classes(logits: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """From (classes, h, w), upsampled bilinearly to `size`."""
    return LazyLogits.from_tensor(logits).resize(size, align_corners).compute_classes()
