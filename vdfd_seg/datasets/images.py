"""Reads an image file, in whatever mode and orientation it was saved."""

import io
import mimetypes
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from ..files import is_file
from .bands import validate_alpha_band, validate_tiff_bands
from .faults import BadImage, Kind

MAX_PIXELS = 80_000_000
MAX_PIXELS_PER_STRIP = 2**22
# For each EXIF orientation: whether to transpose the stored pixels, and then cv2.flip's code.
EXIF_TRANSPOSES = {
    2: (False, 1),
    3: (False, -1),
    4: (False, 0),
    5: (True, None),
    6: (True, 1),
    7: (True, -1),
    8: (True, 0),
}
EXIF_INFO_KEYS = ("exif", "Raw profile type exif")
JPEG_FORMATS = ("JPEG", "MPO")  # Phones write the second.
END_OF_JPEG = b"\xff\xd9"

# Pillow warns only of images that MAX_PIXELS refuses.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Malformed metadata does not affect the pixels.
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")


def read_image(path: Path | str) -> np.ndarray:
    """Upright, as (height, width, 3) bytes in BGR. A UserError says why a file cannot be read."""
    if not is_file(path):
        raise BadImage(f"There is no file {path}. Check the path.", Kind.MISSING)
    verify_file(path)
    return decode_image(path)[0]


def decode_image(path: Path | str) -> tuple[np.ndarray, int]:
    """`read_image` for a file that has been verified, and the EXIF orientation that it had."""
    with opened(path) as file:
        if file.format in JPEG_FORMATS and file.mode != "CMYK":  # OpenCV is the faster here.
            pixels = decode_with_opencv(path, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
        else:
            pixels = _decode_with_pillow(file, path)
        orientation = read_exif_orientation(file)
        file.close()  # Frees Pillow's copy of the pixels before a rotation allocates another.
        return apply_exif_orientation(pixels, orientation), orientation


def verify_file(path: Path | str) -> None:
    """Finds the damage that a decoder would paint over, or only print a warning about."""
    with opened(path) as file:
        if file.format not in JPEG_FORMATS:
            file.verify()
        elif _is_cut_short(Path(path).read_bytes()):
            raise OSError("its data ends early")


@contextmanager
def opened(path: Path | str) -> Iterator[ImageFile.ImageFile]:
    """Only the header is read before the size is judged. A failure to decode names the file."""
    try:
        validate_tiff_bands(path)
        with Image.open(path) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield file
    except (BadImage, FileNotFoundError):
        raise
    except Image.DecompressionBombError:
        raise BadImage(
            f"{path} has more than the limit of {MAX_PIXELS:,} pixels. Shrink it, or cut it into "
            "tiles.",
            Kind.TOO_LARGE,
        ) from None
    except PermissionError:
        raise BadImage(f"{path} may not be read. Change its permissions.") from None
    except Exception as error:  # Each decoder has exception types of its own.
        raise make_read_error(path, error) from error


def make_read_error(path: Path | str, error: Exception) -> BadImage:
    """Return the error for a file whose decoder has raised `error`."""
    is_opencv_allocation = isinstance(error, cv2.error) and "Insufficient memory" in str(error)
    if isinstance(error, MemoryError) or is_opencv_allocation:
        return BadImage(
            f"There is not enough memory to decode {path}. Free some memory, or raise the "
            "process's memory limit.",
            Kind.TOO_LARGE,
        )
    media_type = mimetypes.guess_type(Path(path).name)[0] or ""
    if media_type.startswith("video/"):
        reason = "it is a video. Extract its frames as images, for example with ffmpeg"
    elif not isinstance(error, UnidentifiedImageError):
        reason = str(error).strip().rstrip(".") or type(error).__name__
    elif Path(path).stat().st_size:
        reason = "Pillow does not support its format or header. Convert it to PNG"
    else:
        reason = "the file is empty"
    return BadImage(f"{path} cannot be read as an image: {reason}.")


def decode_with_opencv(path: Path | str, flags: int) -> np.ndarray:
    # From bytes, because imread cannot open a path with accents on every system.
    if (pixels := cv2.imdecode(np.frombuffer(Path(path).read_bytes(), np.uint8), flags)) is None:
        with Image.open(path) as file:
            file.load()  # OpenCV reports no reason, so let Pillow raise one.
        raise OSError("OpenCV cannot decode it")
    return pixels


def has_deep_channels(file: ImageFile.ImageFile) -> bool:
    """Ask before loading: Pillow then forgets that it has cut 16-bit colours down to 8."""
    return file.mode.startswith("I") or (file.format != "BMP" and ";16" in str(file.tile[:1]))


def read_exif_orientation(file: ImageFile.ImageFile) -> int:
    """Return the orientation of the pixels that Pillow decodes, or 1 without valid EXIF data.

    XMP is ignored, as it is by OpenCV, with which an exported model reads its images.
    """
    if file.format == "TIFF":  # Pillow applies its orientation while decoding.
        return 1
    if file.format == "PNG":  # Its EXIF chunk may follow the pixels.
        file.load()
    metadata = Image.Image()
    metadata.info = {key: file.info[key] for key in EXIF_INFO_KEYS if key in file.info}
    try:
        return metadata.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, TypeError, ValueError, struct.error):
        return 1


def apply_exif_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return the upright pixels, with at most one copy. `pixels` is not modified."""
    is_transposed, flip_code = EXIF_TRANSPOSES.get(orientation, (False, None))
    if is_transposed:
        pixels = cv2.transpose(pixels)
    if flip_code is None:
        return pixels
    return cv2.flip(pixels, flip_code, pixels if is_transposed else None)


def _decode_with_pillow(file: ImageFile.ImageFile, path: Path | str) -> np.ndarray:
    """Convert to BGR in strips, so that no intermediate result has the size of the image."""
    is_high_bit_depth = has_deep_channels(file)
    file.load()
    validate_alpha_band(file, path)
    file.info.pop("transparency", None)  # Alpha is dropped, and Pillow would warn of it.
    pixels = np.empty((file.height, file.width, 3), np.uint8)
    row_count = max(MAX_PIXELS_PER_STRIP // file.width, 1)
    for top in range(0, file.height, row_count):
        strip = file.crop((0, top, file.width, min(top + row_count, file.height)))
        cv2.cvtColor(_convert_to_rgb(strip, path), cv2.COLOR_RGB2BGR, pixels[top : top + row_count])
    if is_high_bit_depth and pixels.max() < 16:
        raise BadImage(
            f"{path} has 16 bits a channel but uses at most 12, so it would be read as "
            "black. Save it with 8 bits, or stretch it to all 16."
        )
    return pixels


def _convert_to_rgb(image: Image.Image, path: Path | str) -> np.ndarray:
    if image.mode.startswith(("I", "F")):  # Pillow would clip every value at 255.
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() >= 2**16:
            raise BadImage(
                f"{path} has {values.dtype} pixels, and only integers from 0 to 65535 are "
                "supported. Save it with 8 or 16 bits a channel."
            )
        image = Image.fromarray((values >> 8).astype(np.uint8))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _is_cut_short(jpeg: bytes) -> bool:
    """Pillow raises on a plain cut. One that ends in the end marker is filled up with grey."""
    sketch = _sketch(jpeg.rstrip(b"\0"))  # A download that stopped may have left zeros.
    if (sketch[-1] != 128).any():
        return False
    # A whole picture that ends in grey takes no notice of further data.
    data, _, trailer = jpeg.rpartition(END_OF_JPEG)
    return not np.array_equal(sketch, _sketch(data + b"\x55" * 256 + END_OF_JPEG + trailer))


def _sketch(jpeg: bytes) -> np.ndarray:
    with Image.open(io.BytesIO(jpeg)) as file:
        file.draft("L", (1, 1))
        return np.asarray(file)
