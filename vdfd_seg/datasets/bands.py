"""Rejects images with data bands that a conversion to RGB would discard."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import PREFIXES, ImageFileDirectory_v2

from .faults import BadImage, Kind

# By PhotometricInterpretation: grayscale, inverted grayscale, palette and CMYK. The others have 3.
COLOR_BAND_COUNTS = {0: 1, 1: 1, 3: 1, 5: 4}
BAND_TAGS = (
    Tag.ExtraSamples,
    Tag.ImageWidth,
    Tag.NewSubfileType,
    Tag.PhotometricInterpretation,
    Tag.SamplesPerPixel,
)
UNSPECIFIED_EXTRA_SAMPLE = 0
AUXILIARY_PAGE_FLAGS = 0b101  # NewSubfileType: a reduced resolution or a transparency mask.
CONVERSION_HINT = "Export the bands to use as one RGB or grayscale image."


def validate_tiff_bands(path: Path | str) -> None:
    """Raise BadImage if `path` is a TIFF with bands other than its colors and one alpha band."""
    first_page, *other_pages = list(islice(_read_tiff_pages(path), 2)) or [{}]
    band_count = first_page.get(Tag.SamplesPerPixel, 1)
    color_band_count = COLOR_BAND_COUNTS.get(first_page.get(Tag.PhotometricInterpretation, 2), 3)
    has_alpha = UNSPECIFIED_EXTRA_SAMPLE not in first_page.get(Tag.ExtraSamples, ())
    if band_count > color_band_count + has_alpha:
        raise BadImage(
            f"{path} has {band_count} bands, of which only {color_band_count} can be read as "
            f"color. {CONVERSION_HINT}",
            Kind.BANDS,
        )
    for page in other_pages:
        has_same_width = page.get(Tag.ImageWidth) == first_page.get(Tag.ImageWidth, 0)
        if has_same_width and not page.get(Tag.NewSubfileType, 0) & AUXILIARY_PAGE_FLAGS:
            raise BadImage(
                f"{path} has several full-size pages (bands or frames), and only one page can be "
                f"read. {CONVERSION_HINT}",
                Kind.BANDS,
            )


def validate_alpha_band(image: Image.Image, path: Path | str) -> None:
    """Raise BadImage if the alpha band contains data, as near-infrared saved in RGBA does.

    Transparency is 0, 255 or one constant value, except at edges.
    """
    if image.mode not in ("LA", "RGBA"):
        return
    partial_alpha_counts = image.histogram()[-255:-1]
    if sum(partial_alpha_counts) - max(partial_alpha_counts) > image.width * image.height / 2:
        raise BadImage(
            f"{path} has {len(image.mode)} bands. The last is stored as alpha but varies across "
            f"the image like a data band, and would be discarded. {CONVERSION_HINT}",
            Kind.BANDS,
        )


def _read_tiff_pages(path: Path | str) -> Iterator[dict[int, Any]]:
    """Yield the tags of each page, also of a TIFF that Pillow cannot open, and none otherwise."""
    with Path(path).open("rb") as stream:
        header = stream.read(16)
        if not header.startswith(tuple(PREFIXES)):
            return
        header = header if b"+" in header[2:4] else header[:8]  # BigTIFF has version 43.
        offset, visited_offsets = ImageFileDirectory_v2(header).next, {0}
        while offset not in visited_offsets:
            visited_offsets.add(offset)
            page = ImageFileDirectory_v2(header)
            stream.seek(offset)
            page.load(stream)
            yield {tag: page[tag] for tag in BAND_TAGS if tag in page}
            offset = page.next
