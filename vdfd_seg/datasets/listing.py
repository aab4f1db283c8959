"""Finds the images in folders and lists, and the mask of each."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from PIL import Image

from ..errors import UserError
from ..files import is_directory
from ..scenarios import composed

# Pillow registers these too, but they are documents, videos or data containers, or only written.
NON_IMAGE_FORMATS = ("BUFR", "EPS", "FLI", "GRIB", "HDF5", "IPTC", "MPEG", "PALM", "PDF", "WMF")
LOSSY_FORMATS = ("AVIF", "HEIF", "JPEG", "MPO")
IMAGE_SUFFIXES = {
    suffix: format_name
    for suffix, format_name in sorted(Image.registered_extensions().items())
    if format_name not in NON_IMAGE_FORMATS
}
# Phones write these. They are listed without a decoder too, so that they are reported, not skipped.
IMAGE_SUFFIXES |= dict.fromkeys([".heic", ".heif"], "HEIF")
MASK_SUFFIXES = [suffix for suffix, name in IMAGE_SUFFIXES.items() if name not in LOSSY_FORMATS]
STRAY_PREFIXES = (".", "__MACOSX", "@eaDir")  # The last holds a Synology's thumbnails.
# A file name, alone or before a second column.
FIRST_FILE = re.compile(rf"(.+?)(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})(?:$|[\s,;])", re.I)


def files_in(folder: Path, suffixes: Iterable[str] = IMAGE_SUFFIXES) -> list[str]:
    """Paths from `folder`, through links, in order of folder and name. Case does not matter."""
    endings = tuple(suffix.lower() for suffix in suffixes)
    found = sorted(_walk(folder, "", ())) if is_directory(folder) else []
    return [f"{sub}/{name}".lstrip("/") for sub, name in found if name.lower().endswith(endings)]


def folders_in(folder: Path) -> list[Path]:
    inside = sorted(folder.iterdir()) if is_directory(folder) else []
    return [one for one in inside if is_directory(one) and not one.name.startswith(STRAY_PREFIXES)]


def _walk(folder: Path, path: str, above: tuple[Path, ...]) -> Iterator[tuple[str, str]]:
    real = folder.resolve()
    if any(visited.is_relative_to(real) for visited in above):  # A link that leads back up.
        return
    _, folders, files = next(os.walk(folder, onerror=_raise))
    yield from ((path, name) for name in files if not name.startswith(STRAY_PREFIXES))
    for name in folders:
        if not name.startswith(STRAY_PREFIXES):
            yield from _walk(folder / name, f"{path}/{name}".lstrip("/"), (*above, real))


def _raise(error: OSError) -> None:
    raise error


def read_lines(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return [composed(line.strip()) for line in lines if line.strip()]


def marker_of(suffix: str) -> str:
    """What comes between an id and the extension, such as _leftImg8bit."""
    return suffix.rpartition(".")[0]


class NamedFiles:
    """A folder's files by their id, which is the path from the folder without `suffix`."""

    def __init__(
        self, folder: Path, suffix: str, extensions: Iterable[str], excluded: Collection[str] = ()
    ) -> None:
        self._folder, self._suffix, marker = folder, suffix, marker_of(suffix)
        self.by_id: dict[str, list[str]] = {}
        for path in files_in(folder, [marker + extension for extension in extensions]):
            if path not in excluded:
                stem = marker_of(path)
                self.by_id.setdefault(composed(stem[: len(stem) - len(marker)]), []).append(path)

    def prefer_suffix(self) -> None:
        """Where an id has files of several formats, keep only those that end in `suffix`."""
        for name, paths in self.by_id.items():
            preferred = [path for path in paths if path.lower().endswith(self._suffix.lower())]
            self.by_id[name] = preferred or paths

    def paths_of(self, name: str) -> list[str]:
        """More than one where names clash. For a missing file, where it should be."""
        return [f"{self._folder}/{path}" for path in self.by_id.get(name, [name + self._suffix])]

    def id_in(self, line: str) -> str:
        """A line of a list is an id, or in the usual train_aug.txt an image's and a mask's path."""
        line = line.replace("\\", "/")
        if line in self.by_id or not (file := FIRST_FILE.match(line)):
            return line
        path = file[1].removesuffix(marker_of(self._suffix))
        return path if path in self.by_id else path.rpartition(f"{self._folder.name}/")[2]
