"""Finds evaluation images that copy, re-encode or resize a training image."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from mmengine.logging import print_log

from .catalog import Catalog
from .faults import Fault, Kind
from .fingerprint import ImageHash, compute_luminance
from .index import Content

MAX_HASH_DISTANCE = 10  # bits of the perceptual hash
CANDIDATE_COUNT = 3  # the nearest training images, whose pixels are compared
MAX_COMPARED_SIDE = 512
CELL_SIZE = 8  # Re-encoding keeps the mean of a JPEG block, and motion does not.
MAX_CELL_DIFFERENCE = 5  # of 255
MIN_DETAIL_CORRELATION = 0.7
# The difference of two exposures has √2 times the noise of each; of a copy, at most as much.
MAX_NOISE_RATIO, ROUNDING_NOISE = 1.15, 0.4
REENCODED, SAME_MASK = "a re-encoded copy of", "equal in mask and similar in appearance to"


@dataclass(frozen=True, kw_only=True)
class HashedImage:
    name: str  # for messages
    hash: ImageHash
    read_pixels: Callable[[], np.ndarray] | None = None  # None where the file is not available
    has_regions: bool = False  # whether its mask contains more than one label


def list_hashed_images(
    catalog: Catalog, contents: Mapping[str, Content], sample_ids: Iterable[str]
) -> list[HashedImage]:
    """Return those of `sample_ids` that are in `contents`, each once."""
    return [
        HashedImage(
            name=str(catalog.root / sample_id),
            hash=contents[sample_id].hash,
            read_pixels=partial(catalog.read_pixels, sample_id),
            has_regions=len(contents[sample_id].labels) > 1,
        )
        for sample_id in dict.fromkeys(sample_ids)
        if sample_id in contents
    ]


def find_leaked_images(
    catalog: Catalog, good: Mapping[str, Content], train: Iterable[str], scored: Sequence[str]
) -> list[Fault]:
    training, evaluation = (list_hashed_images(catalog, good, ids) for ids in (train, scored))
    return report_duplicates(training, evaluation, max_count=catalog.max_copies * len(scored))


def report_duplicates(
    training: Sequence[HashedImage], evaluation: Sequence[HashedImage], *, max_count: float
) -> list[Fault]:
    """Return a fault for each duplicate in `evaluation`, if there are more than `max_count`."""
    descriptions = [
        f"{image.name} is scored, and is {relation} {original.name}, which is trained on"
        for image, relation, original in _find_duplicates(training, evaluation)
    ]
    if len(descriptions) > max_count:
        hint = "Move one of them out of the dataset, or raise train_dataloader.dataset.max_copies."
        return [Fault(Kind.LEAK, f"{description}. {hint}") for description in descriptions]
    if descriptions:
        message = f"max_copies lets {len(descriptions)} copies pass. For one, {descriptions[0]}."
        print_log(message, "current")
    return []


def _find_duplicates(
    training: Sequence[HashedImage], evaluation: Sequence[HashedImage]
) -> Iterator[tuple[HashedImage, str, HashedImage]]:
    # A uniform image has no perceptual hash, and its copies reveal nothing.
    training = [image for image in training if image.hash.perceptual]
    by_pixels = {image.hash.pixels: image for image in training}
    hashes = np.array([image.hash.perceptual for image in training], np.uint64)
    label_hashes = np.array([image.hash.labels for image in training], np.uint64)
    is_deleted = np.array([not image.read_pixels for image in training], bool)
    for image in evaluation:
        if original := by_pixels.get(image.hash.pixels):
            if original.name != image.name:  # The plan reports a file that is listed twice.
                yield image, "the same image as", original
        elif image.hash.perceptual:
            distances = np.bitwise_count(hashes ^ np.uint64(image.hash.perceptual))
            nearby = np.flatnonzero(distances <= MAX_HASH_DISTANCE)
            nearby = nearby[np.argsort(distances[nearby], kind="stable")]
            same_mask = nearby[(label_hashes[nearby] == image.hash.labels) & image.has_regions]
            indices = [*same_mask[:1], *nearby[~is_deleted[nearby]][:CANDIDATE_COUNT]]
            if original := _find_original(image, [training[index] for index in indices]):
                is_verified = original.read_pixels is not None
                yield image, REENCODED if is_verified else SAME_MASK, original


def _find_original(image: HashedImage, candidates: Sequence[HashedImage]) -> HashedImage | None:
    """Return the first candidate that `image` re-encodes.

    A candidate without pixels must have the mask of `image`, which a video's next frame does not.
    """
    pixels = image.read_pixels() if candidates and image.read_pixels else None
    for candidate in candidates:
        if pixels is None or not candidate.read_pixels:
            return candidate
        if _is_reencoding(pixels, candidate.read_pixels()):
            return candidate
    return None


def _is_reencoding(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two images share their local means, their detail and their noise.

    Motion between video frames changes the local means, and a new exposure changes the noise.
    """
    shape = np.minimum(first.shape[:2], second.shape[:2])
    height, width = np.ceil(shape * min(MAX_COMPARED_SIDE / shape.max(), 1)).astype(int).tolist()
    luminances = [compute_luminance(pixels, (width, height)) for pixels in (first, second)]
    gray_level = 1 if first.dtype == np.uint8 else np.ptp(luminances[0]) / 255
    grid_size = (max(width // CELL_SIZE, 1), max(height // CELL_SIZE, 1))
    difference = cv2.resize(np.subtract(*luminances), grid_size, interpolation=cv2.INTER_AREA)
    if np.abs(difference).max() > MAX_CELL_DIFFERENCE * gray_level:
        return False
    details = [(luminance - cv2.blur(luminance, (5, 5))).ravel() for luminance in luminances]
    if np.dot(*details) <= MIN_DETAIL_CORRELATION * np.linalg.norm(details, axis=1).prod():
        return False
    if first.shape != second.shape:  # Frames of one video have one size.
        return True
    crops = [pixels[:height, :width] for pixels in (first, second)]
    luminances = [compute_luminance(crop, (width, height)) for crop in crops]
    max_noise = MAX_NOISE_RATIO * max(map(_estimate_noise, luminances))
    return _estimate_noise(np.subtract(*luminances)) <= max(max_noise, ROUNDING_NOISE * gray_level)


def _estimate_noise(luminance: np.ndarray) -> float:
    """Return the median absolute diagonal Haar coefficient, which edges hardly affect."""
    return float(np.median(np.abs(np.diff(np.diff(luminance, axis=0), axis=1)))) / 2
