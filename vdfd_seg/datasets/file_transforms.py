"""The head of a pipeline. These take the names of the stock loaders, and draw no random numbers."""

from typing import Any

import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmseg.datasets import LoadAnnotations
from mmseg.registry import TRANSFORMS

from .images import decode_image
from .legend import Legend
from .mask_files import read_mask


@TRANSFORMS.register_module(name="LoadImageFromFile", force=True)
class LoadImage(LoadImageFromFile):
    """Leaves other colour types, decoders and storage to mmcv."""

    @property
    def is_plain(self) -> bool:
        is_local = not (self.backend_args or self.file_client_args)
        return (
            is_local and self.color_type == "color" and self.imdecode_backend in ("cv2", "pillow")
        )

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if not self.is_plain:
            return super().transform(results)
        image, results["exif_orientation"] = decode_image(results["img_path"])
        results["img"] = image.astype(np.float32) if self.to_float32 else image
        results["img_shape"] = results["ori_shape"] = image.shape[:2]
        return results


@TRANSFORMS.register_module(name=["LoadMask", "LoadAnnotations"], force=True)
class LoadMask(LoadAnnotations):
    """Reads by the `legend` that the catalog adds to each image's info."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if self.reduce_zero_label not in (None, results["reduce_zero_label"]):
            raise ValueError("reduce_zero_label differs from the dataset's. Set it there alone")
        results["gt_seg_map"] = read_mask(
            results["seg_map_path"],
            results.get("legend") or Legend.of(results),
            results.get("ori_shape", ()),
            results.get("exif_orientation", 1),
        )
        results["seg_fields"].append("gt_seg_map")
        return results


def is_fixed_loader(transform: object) -> bool:
    """Whether it gives the same for an image every time. A subclass might not."""
    return type(transform) in (LoadImage, LoadMask)
