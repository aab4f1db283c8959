"""The class of each pixel of one image, in memory that does not grow with its classes."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.device import get_device
from mmseg.structures import SegDataSample
from PIL import Image

from ..engine.allocator import release_freed_memory
from ..errors import UserError
from .logits import compute_logits
from .plain import PlainModel

LARGEST_WHOLE = 2048 * 2048  # pixels, as the network sees them
DEFAULT_WINDOW = 1024
MARGIN = 1 / 8  # of a window, on each side, is only context


class Segmenter:
    """`scale` replaces the test view's resizing. `window` forces windows of that side."""

    def __init__(self, model: PlainModel, *, scale: float | None, window: int | None) -> None:
        loading, *steps = model.config["test_pipeline"]
        if loading["type"] != "LoadImageFromFile" or loading.get("color_type", "color") != "color":
            raise UserError(f"predict reads colour images, and this model's are read by {loading}.")
        if scale:
            steps = [step for step in steps if not step["type"].startswith("Resize")]
        if scale and scale != 1:
            steps.insert(0, dict(type="Resize", scale_factor=float(scale), backend="pillow"))
        # PackSegInputs would copy the entire image.
        self._view = Compose([step for step in steps if step["type"] != "PackSegInputs"])
        self._network, self._constraint = model.network.to(get_device()), model.size_constraint
        self._window = window

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """From (height, width, 3) bytes in BGR."""
        mask = self._segment_image(image)
        if mask.size > LARGEST_WHOLE:
            release_freed_memory()
        return mask

    @torch.inference_mode()
    def _segment_image(self, image: np.ndarray) -> np.ndarray:
        height, width = size = image.shape[:2]
        pixels = np.atleast_3d(self._view(dict(img=image, img_shape=size, ori_shape=size))["img"])
        if not self._window and pixels[..., 0].size <= LARGEST_WHOLE:
            return self._predict_mask(pixels, size)
        side = self._window or DEFAULT_WINDOW
        mask = np.empty(pixels.shape[:2], np.uint8)
        for (rows, own_rows), (columns, own_columns) in product(
            *(_windows(length, side) for length in mask.shape)
        ):
            tile = pixels[rows, columns]
            classes = self._predict_mask(tile, tile.shape[:2])
            mask[rows, columns][own_rows, own_columns] = classes[own_rows, own_columns]
        if mask.shape == size:
            return mask
        return np.asarray(Image.fromarray(mask).resize((width, height), Image.Resampling.NEAREST))

    def _predict_mask(self, pixels: np.ndarray, mask_size: Sequence[int]) -> np.ndarray:
        inputs = torch.from_numpy(pixels.transpose(2, 0, 1).copy())
        batch = dict(inputs=[inputs], data_samples=[SegDataSample()])
        padded = self._network.data_preprocessor(batch)["inputs"]
        logits = compute_logits(self._network, self._constraint, padded).crop(pixels.shape[:2])
        return logits.resize(mask_size, self._network.align_corners).compute_classes().cpu().numpy()


def _windows(length: int, side: int) -> Iterator[tuple[slice, slice]]:
    """Along one axis: what a window sees, and which part of that it decides."""
    margin, done = int(side * MARGIN), 0
    while done < length:
        start = max(min(done - margin, length - side), 0)
        end = length if start + side >= length else start + side - margin
        yield slice(start, start + side), slice(done - start, end - start)
        done = end
