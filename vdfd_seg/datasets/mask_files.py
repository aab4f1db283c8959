"""Reads a mask file into one label a pixel, and lays it on its upright image."""

from itertools import batched
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ..scenarios import VOID
from .faults import BadImage, Kind
from .images import (
    EXIF_TRANSPOSES,
    JPEG_FORMATS,
    apply_exif_orientation,
    decode_with_opencv,
    has_deep_channels,
    opened,
    read_exif_orientation,
)
from .legend import BLACK, SETTINGS_KEY, UNDECLARED, WHITE, Legend, agrees_with_indices

MOST_COLOURS = 1024
DEEP_VOID = 2**16 - 1


def read_mask(path: str, legend: Legend, image_shape: tuple[int, ...], turn: int) -> np.ndarray:
    """`image_shape` is that of the upright image, and `turn` the EXIF orientation that it had."""
    with opened(path) as file:
        if codec := _get_lossy_codec(path, file):
            raise BadImage(
                f"{path} is a {codec} file, whose compression changes labels. Export the mask "
                "again as a PNG."
            )
        is_deep = file.mode == "F" or has_deep_channels(file)
        own_turn = read_exif_orientation(file)
        mask = _labels(path, _in_bytes(path, file, legend) if is_deep else file, legend)
    if own_turn in EXIF_TRANSPOSES or turn not in EXIF_TRANSPOSES:
        return apply_exif_orientation(mask, own_turn)

    ways = {"upright": mask, "stored": apply_exif_orientation(mask, turn)}
    fitting = [one for one in ways.values() if one.shape == image_shape] or [mask]
    if len(fitting) == 1 or np.array_equal(fitting[0], fitting[1]):
        return fitting[0]
    if legend.settings.drawn_on is None:
        raise BadImage(
            f"{path} belongs to an image with an EXIF rotation, and fits it both ways. Set "
            f"{SETTINGS_KEY}.drawn_on to upright if it was drawn on the image as viewers show it, "
            "or else to stored.",
            Kind.AMBIGUOUS,
        )
    return ways[legend.settings.drawn_on]


def read_palette_labels(path: str, legend: Legend) -> list[tuple[str, int]]:
    """Return each color of a palette mask with its class id. Any other mask has none."""
    with opened(path) as file:
        if file.mode != "P":
            return []
        indices = np.flatnonzero(file.histogram()).tolist()
        colors = list(batched(file.getpalette() or (), 3))[: max(indices) + 1]
        if len(set(colors)) <= max(indices):  # The palette does not distinguish the indices.
            return []
        labels = _labels_by_index(path, file, legend)
    return [(str(colors[index]), labels[index]) for index in indices if labels[index] != VOID]


def _get_lossy_codec(path: str, file: Image.Image) -> str | None:
    if file.format in JPEG_FORMATS or "jpeg" in str(file.info.get("compression")):
        return "JPEG-compressed"
    if file.format == "AVIF" or (file.format == "WEBP" and b"VP8L" not in Path(path).read_bytes()):
        return f"lossy {file.format}"
    return None


def _labels(path: str, picture: Image.Image, legend: Legend) -> np.ndarray:
    if picture.mode == "L" and legend.settings.hold != "colours":
        return _map_values(path, picture, list(legend.labels), legend)
    if picture.mode == "1":
        picture = Image.fromarray(np.asarray(picture).astype(np.uint8))
        picture.putpalette([*BLACK, *WHITE])
    if picture.mode == "P":
        return _map_values(path, picture, _labels_by_index(path, picture, legend), legend)

    rgba = picture.convert("RGBA")
    if (counted := rgba.getcolors(MOST_COLOURS)) is None:
        raise BadImage(
            f"{path} holds over {MOST_COLOURS} colours. Export it with one flat colour a class, "
            "without smoothing.",
            Kind.COLOUR,
        )
    codes = np.sort(np.array([colour for _, colour in counted], np.uint8).view(np.uint32)[:, 0])
    colours = list(map(tuple, codes.view(np.uint8).reshape(-1, 4).tolist()))
    labels = np.array(legend.labels_of_colours(path, colours), np.uint8)
    return labels[np.searchsorted(codes, np.asarray(rgba).view(np.uint32)[..., 0])]


def _labels_by_index(path: str, picture: Image.Image, legend: Legend) -> list[int]:
    labels = list(legend.labels)
    is_opaque = "transparency" not in picture.info
    if is_opaque and agrees_with_indices(legend, bytes(picture.getpalette() or ())):
        return labels
    picture.apply_transparency()
    palette = list(map(tuple, np.reshape(picture.getpalette("RGBA") or [], (-1, 4)).tolist()))
    used = np.flatnonzero(picture.histogram()).tolist()
    for index, label in zip(used, legend.labels_of_indices(path, used, palette), strict=True):
        labels[index] = label
    return labels


def _map_values(path: str, image: Image.Image, labels: list[int], legend: Legend) -> np.ndarray:
    if legend.class_file:  # UNDECLARED stands for many values, so name the value before mapping.
        for value in np.flatnonzero(image.histogram()).tolist():
            if labels[value] == UNDECLARED:
                raise legend.stray_label(path, value)
    if legend.settings.hold == "binary" and labels[1] == labels[VOID]:
        counts = image.histogram()
        if counts[1] and counts[VOID]:
            raise BadImage(
                f"{path} holds both 1 and 255, which {SETTINGS_KEY}.hold=binary reads as one "
                "class. If 255 is void, set it to None.",
                Kind.AMBIGUOUS,
            )
    return np.array(image if labels == list(range(VOID + 1)) else image.point(labels))


def _in_bytes(path: str, file: Image.Image, legend: Legend) -> Image.Image:
    """Wider values are either the same numbers, or all stretched from 255 to 65535."""
    if len(file.getbands()) == 1:
        values = np.asarray(file)
    else:  # Pillow would keep only the high bytes.
        values = decode_with_opencv(path, cv2.IMREAD_UNCHANGED)
        values = values[..., [2, 1, 0, 3][: values.shape[2]]]
    fits = np.isin(values, [*range(VOID + 1), DEEP_VOID])
    if fits.all():
        return Image.fromarray(np.minimum(values, VOID).astype(np.uint8, order="C"))
    if np.isin(values, range(0, DEEP_VOID + 1, 257)).all():
        return Image.fromarray((values // 257).astype(np.uint8, order="C"))
    raise legend.stray_label(path, values[~fits].max())
