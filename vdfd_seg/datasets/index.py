"""Remembers what each good image holds, in the user's cache, since data may be read-only."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from platformdirs import user_cache_path

from ..files import replacing
from .fingerprint import ImageHash

FORMAT = 6  # Raise it when the check changes, so that files which have passed are read again.


class Content(NamedTuple):
    labels: list[int]  # those that the image shows, with void
    hashes: Sequence[int]  # the fields of an ImageHash
    palette_labels: Sequence[tuple[str, int]] = ()  # each color of a palette mask, with its label

    @classmethod
    def of(cls, labels: list[int], pixels: np.ndarray, mask: np.ndarray | None = None) -> "Content":
        label_array = np.array(labels, np.int64) if mask is None else mask
        return cls(labels, ImageHash.from_arrays(pixels, label_array))

    @property
    def hash(self) -> ImageHash:
        return ImageHash(*self.hashes)


class ContentIndex:
    """One file per dataset. An entry lasts while its image and mask are untouched."""

    def __init__(self, root: Path, classes: Sequence[str]) -> None:
        dataset = _digest((FORMAT, root.resolve(), classes))
        self._file = user_cache_path("vdfd-seg") / f"classes-{dataset}.json"
        self._entries: dict[str, tuple[str, Sequence[Any]]] = {}
        self._has_changed = False
        with suppress(OSError, ValueError):  # Without the file, the images are read again.
            self._entries = json.loads(self._file.read_bytes())

    @staticmethod
    def version_of(files: Sequence[Path], reading: object) -> str:
        # The change time also moves where a copy has kept the size and the modification time.
        stamps = [(one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in map(Path.stat, files)]
        return _digest((stamps, reading))

    def get(self, image: str, version: str) -> Content | None:
        # A file's name may be as private as the file, and outlive it here.
        entry = self._entries.get(_digest(image))
        return Content(*entry[1]) if entry and entry[0] == version else None

    def put(self, image: str, version: str, content: Content) -> None:
        self._entries[_digest(image)] = version, content
        self._has_changed = True

    def save(self) -> None:
        if self._has_changed:
            with suppress(OSError), replacing(self._file) as draft:
                draft.write_text(json.dumps(self._entries))
            self._has_changed = False


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
