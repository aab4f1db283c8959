"""Hashes that identify an image by its content."""

import hashlib
from typing import NamedTuple

import cv2
import numpy as np

HASH_GRID_SIZE, HASH_FREQUENCY_COUNT = 32, 8


class ImageHash(NamedTuple):
    """Three unsigned 64-bit hashes of one labeled image."""

    pixels: int
    labels: int  # of its mask as class ids, or of its one label
    perceptual: int  # 0 for a uniform image

    @classmethod
    def from_arrays(cls, pixels: np.ndarray, labels: np.ndarray) -> "ImageHash":
        perceptual = 0 if _is_uniform(pixels) else _compute_perceptual_hash(pixels)
        return cls(hash_array(pixels), hash_array(labels), perceptual)


def hash_array(array: np.ndarray) -> int:
    """Return 64 bits of the SHA-256 of the shape and the values of `array`."""
    digest = hashlib.sha256(repr(array.shape).encode())
    digest.update(np.ascontiguousarray(array).data)
    return int.from_bytes(digest.digest()[:8])


def _is_uniform(pixels: np.ndarray) -> bool:
    # The first row decides nearly every image.
    return all((region == pixels[0, 0]).all() for region in (pixels[0], pixels))


def compute_luminance(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the luminance of `pixels` (height, width[, channels]) at `size` (width, height)."""
    if pixels.dtype != np.uint8:
        pixels = pixels.astype(np.float32)
    resized = np.atleast_3d(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
    # The weights are symmetric, so RGB and BGR give the same value.
    weights = (1, 3, 1) if resized.shape[2] == 3 else None
    return np.average(resized, axis=2, weights=weights).astype(np.float32)


def _compute_perceptual_hash(pixels: np.ndarray) -> int:
    """Return the signs of the 64 lowest DCT terms, which re-encoding or resizing hardly changes."""
    spectrum = cv2.dct(compute_luminance(pixels, (HASH_GRID_SIZE, HASH_GRID_SIZE)))
    signs = spectrum[:HASH_FREQUENCY_COUNT, :HASH_FREQUENCY_COUNT] > 0
    return int.from_bytes(np.packbits(signs).tobytes())
