"""The training and test views of the continual segmentation literature."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmcv.transforms import BaseTransform
from mmseg.registry import TRANSFORMS
from PIL import Image

Box = tuple[int, int, int, int]  # left, top, right, bottom


@TRANSFORMS.register_module()
class RandomView(BaseTransform):
    """A random box of `area` times the image's and aspect `ratio`, resized to a square.

    After ten boxes that do not fit, it takes the largest central one, as PLOP and RCIL do.
    """

    def __init__(
        self,
        size: int,
        area: tuple[float, float] = (0.5, 2.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
    ) -> None:
        self.size = _checked_size(size)
        self.area = area
        self.ratio = ratio

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        height, width = results["img"].shape[:2]
        _crop(results, self._draw_box(width, height))
        _resize(results, self.size, self.size)
        return results

    def _draw_box(self, width: int, height: int) -> Box:
        for _ in range(10):
            area = width * height * np.random.uniform(*self.area)
            ratio = math.exp(np.random.uniform(*np.log(self.ratio)))
            box_width, box_height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < box_width <= width and 0 < box_height <= height:
                left = np.random.randint(width - box_width + 1)
                top = np.random.randint(height - box_height + 1)
                return left, top, left + box_width, top + box_height
        box_width = min(width, round(height * self.ratio[1]))
        box_height = min(height, round(width / self.ratio[0]))
        return _central_box(width, height, box_width, box_height)


@TRANSFORMS.register_module()
class CentreView(BaseTransform):
    """Resize image and mask to a short side of `size`, and score only the central square."""

    def __init__(self, size: int) -> None:
        self.size = _checked_size(size)

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        shape = results["img"].shape[:2]
        height, width = (side * self.size // min(shape) for side in shape)
        _resize(results, width, height)
        _crop(results, _central_box(width, height, self.size, self.size))
        results["ori_shape"] = results["img_shape"]
        return results


def _checked_size(size: int) -> int:
    if not isinstance(size, int) or size < 1:
        raise ValueError(f"size is the side of a square in pixels, such as 512, not {size!r}")
    return size


def _central_box(width: int, height: int, box_width: int, box_height: int) -> Box:
    left, top = (width - box_width) // 2, (height - box_height) // 2
    return left, top, left + box_width, top + box_height


def _crop(results: dict[str, Any], box: Box) -> None:
    left, top, right, bottom = box
    for key in ("img", *results["seg_fields"]):
        results[key] = results[key][top:bottom, left:right]
    results["img_shape"] = results["img"].shape[:2]


def _resize(results: dict[str, Any], width: int, height: int) -> None:
    """As Pillow does in the published pipelines, smoothing before it shrinks, but vectorised."""
    pixels = results["img"]
    is_plain = pixels.flags.writeable and min(pixels.strides) > 0  # A flip leaves a view.
    image = torch.from_numpy(pixels if is_plain else pixels.copy()).permute(2, 0, 1)[None]
    resized = F.interpolate(image, (height, width), mode="bilinear", antialias=True)
    results["img"] = resized[0].permute(1, 2, 0).numpy()
    for key in results["seg_fields"]:
        mask = Image.fromarray(results[key])
        results[key] = np.array(mask.resize((width, height), Image.Resampling.NEAREST))
    results["img_shape"] = (height, width)
