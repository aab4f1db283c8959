"""Writes a mask and an overlay for each image."""

import json
import traceback
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ..datasets import read_image
from ..datasets.listing import files_in
from ..errors import UserError, bullet_list
from ..files import is_directory, is_file, path_exists, replacing, write_json
from ..outputs import OutputDirectory
from ..outputs.legacy import PREDICTION_COMMENT, is_prediction_output
from .inference import Segmenter
from .plain import PlainModel

WRITERS = 2
MAX_QUEUED_PIXELS = 10_000_000  # A larger image is written before the next one is read.
STRIP_HEIGHT = 256
JPEG_QUALITY = 90
MAX_JPEG_SIDE = 65_500


def write_predictions(
    model: PlainModel,
    paths: Sequence[Path],
    out: Path,
    *,
    scale: float | None,
    window: int | None,
    progress: Callable[[int, int], None],
) -> dict[Path, Path]:
    """Return each image's mask. Images that fail are reported after all the others are done."""
    outputs = OutputDirectory(out, "predict", is_legacy_output=partial(is_prediction_output, out))
    targets = {
        image: (out / "masks" / f"{name}.png", out / "overlays" / f"{name}.jpg")
        for image, name in _name_images(paths, out).items()
    }
    masks = {image: mask for image, (mask, _) in targets.items()}
    legend_file = out / "masks/legend.json"
    outputs.validate([*(file for pair in targets.values() for file in pair), legend_file])
    _validate_legend(legend_file, model.classes, set(masks.values()))
    segment = Segmenter(model, scale=scale, window=window)
    errors: dict[Path, Exception] = {}
    queue: deque[tuple[Path, Future[None]]] = deque()

    def submit_image(path: Path) -> int:
        """Return how many writes may stay pending."""
        image = read_image(path)
        arguments = (outputs, image, segment(image), model.palette, *targets[path])
        queue.append((path, writers.submit(_write, *arguments)))
        return WRITERS if image.shape[0] * image.shape[1] <= MAX_QUEUED_PIXELS else 0

    def wait_for_writes(max_pending_count: int) -> None:
        while len(queue) > max_pending_count:
            path, future = queue.popleft()
            try:
                future.result()
            except OSError:  # A full or read-only disk would fail every other image too.
                raise
            except Exception as error:
                errors[path] = _release_frames(error)

    with ThreadPoolExecutor(WRITERS) as writers:
        for processed_count, path in enumerate(targets, start=1):
            try:
                max_pending_count = submit_image(path)
            except Exception as error:
                errors[path] = _release_frames(error)
                max_pending_count = WRITERS
            wait_for_writes(max_pending_count if processed_count < len(targets) else 0)
            progress(processed_count, len(targets))
    if len(errors) < len(targets):
        with outputs.write_together():
            legend = dict(comment=PREDICTION_COMMENT, classes=model.classes, palette=model.palette)
            write_json(legend_file, legend)
    if errors:
        count = f"{len(targets) - len(errors)} of {len(targets)}"
        causes = bullet_list(map(_describe_error, errors, errors.values()), limit=len(errors))
        message = f"{count} images are done, in {out}. These are not:\n{causes}"
        raise UserError(message) from next(iter(errors.values()))
    return masks


def _release_frames(error: Exception) -> Exception:
    """Drop the local variables in the tracebacks of `error`, which include the image's pixels."""
    link: BaseException | None = error
    while link:
        traceback.clear_frames(link.__traceback__)
        link = link.__context__
    return error


def _describe_error(path: Path, error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error) if str(path) in str(error) else f"{path}: {error}"
    cause = "out of memory" if isinstance(error, MemoryError) else type(error).__name__
    return ": ".join(filter(None, [str(path), cause, " ".join(str(error).split())]))


def _validate_legend(legend_file: Path, classes: list[str], masks: Collection[Path]) -> None:
    """Masks that are not replaced must keep the meaning of their class ids."""
    previous = json.loads(legend_file.read_bytes())["classes"] if is_file(legend_file) else []
    if previous == classes[: len(previous)]:
        return
    if remaining := [path for path in legend_file.parent.rglob("*.png") if path not in masks]:
        raise UserError(
            f"{legend_file} names the classes {', '.join(previous)} for masks that would remain, "
            f"such as {min(remaining)}, but this model's classes are {', '.join(classes)}. "
            "Choose another --out."
        )


def _name_images(paths: Sequence[Path], out: Path) -> Mapping[Path, str]:
    """By their paths in their folder, which also gives its name where there are several."""
    named: dict[str, Path] = {}
    own = [out.resolve() / folder for folder in ("masks", "overlays")]
    for path in dict.fromkeys(paths):
        if not path_exists(path):
            raise UserError(f"There is no file or folder {path}. Check the path.")
        prefix = Path(path.resolve().name if len(paths) > 1 else "")
        found = {prefix / name: path / name for name in files_in(path)}
        found = {n: i for n, i in found.items() if not any(map(i.resolve().is_relative_to, own))}
        if is_directory(path) and not found:
            raise UserError(f"There are no images in {path}. Give a folder of them, or files.")
        for name, image in (found or {Path(path.name): path}).items():
            if (other := named.setdefault(name.with_suffix("").as_posix(), image)) != image:
                raise UserError(
                    f"{other} and {image} would get the same mask. Rename one, or give them apart."
                )
    return {image: name for name, image in named.items()}


def _write(
    outputs: OutputDirectory,
    image: np.ndarray,
    classes: np.ndarray,
    palette: Sequence[Sequence[int]],
    mask_file: Path,
    overlay_file: Path,
) -> None:
    mask = Image.fromarray(classes)
    mask.putpalette(np.ravel(palette).tolist())
    text = PngInfo()
    text.add_text("comment", PREDICTION_COMMENT)
    overlay = _encode_overlay(image, classes, palette)
    with outputs.write_together():
        with replacing(mask_file) as draft:
            mask.save(draft, pnginfo=text, bits=8)
        with replacing(overlay_file) as draft:
            draft.write_bytes(overlay)


def _encode_overlay(
    image: np.ndarray, classes: np.ndarray, palette: Sequence[Sequence[int]]
) -> bytes:
    """Blend the classes' colors into the BGR `image` in place, and return it as a JPEG.

    OpenCV encodes the array itself, whereas Pillow would first copy it at 4 bytes a pixel.
    """
    color_map = np.zeros((256, 1, 3), np.uint8)
    color_map[: len(palette), 0] = np.flip(palette, axis=1)
    for top in range(0, len(image), STRIP_HEIGHT):
        rows = slice(top, top + STRIP_HEIGHT)
        colors = cv2.applyColorMap(classes[rows], color_map)
        image[rows] = cv2.addWeighted(image[rows], 0.5, colors, 0.5, 0)
    height, width = image.shape[:2]
    if (factor := MAX_JPEG_SIDE / max(height, width)) < 1:
        image = cv2.resize(image, [max(int(side * factor), 1) for side in (width, height)])
    is_encoded, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    if not is_encoded:
        raise RuntimeError(f"OpenCV cannot encode the {width}x{height} overlay as a JPEG.")
    return jpeg.tobytes()
