"""Made-up inputs that cost what real ones do."""

from pathlib import Path

import numpy as np
import torch
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from PIL import Image

CELLS = (6, 12)  # A mask is a grid of these.


def blocks(random: np.random.Generator, classes: int, size: tuple[int, int]) -> Image.Image:
    """About 11 classes an image, a few of them in nearly all and most of them rare."""
    chances = 1 / np.arange(1, classes + 1)
    shown = random.choice(classes, 11, replace=False, p=chances / chances.sum())
    cells = random.choice(shown, CELLS).astype(np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.NEAREST)


def random_batch(images: int, size: int, classes: int) -> dict[str, list]:
    random = np.random.default_rng(0)
    masks = [np.array(blocks(random, classes, (size, size)))[None] for _ in range(images)]
    return dict(
        inputs=list(
            torch.from_numpy(random.integers(256, size=(images, 3, size, size), dtype="u1"))
        ),
        data_samples=[
            SegDataSample(gt_sem_seg=PixelData(data=torch.tensor(m).long())) for m in masks
        ],
    )


def write_city(root: Path, *, images: int, height: int, classes: int, part: str = "train") -> None:
    """At a height of 1024 a file has about 2.3 MB, as Cityscapes' do."""
    random, size = np.random.default_rng(height), (2 * height, height)
    for kind in ("img_dir", "ann_dir"):
        (root / kind / part).mkdir(parents=True)
    for index in range(images):
        coarse = random.integers(256, size=(height // 32, height // 16, 3), dtype="u1")
        smooth = np.asarray(Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC))
        Image.fromarray(smooth).save(root / f"img_dir/{part}/{index}.png")
        blocks(random, classes, size).save(root / f"ann_dir/{part}/{index}.png")
