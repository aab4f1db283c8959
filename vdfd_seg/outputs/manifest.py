"""The content hashes of the files that a command has written to a directory."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ..files import is_file, wrap_disk_full_error


class Manifest:
    """An append-only log with one JSON object of {relative path: hash} per transaction.

    A hash is appended before its file is renamed, and a path keeps its earlier hashes. So the
    file is recognized whether or not a killed process reached the rename.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._hashes: dict[str, set[str]] = defaultdict(set)
        for line in path.read_bytes().splitlines() if is_file(path) else ():
            with suppress(ValueError):  # A full disk truncates a line.
                self._merge(json.loads(line))

    def get_hashes(self, name: str) -> set[str]:
        return self._hashes.get(name, set())

    def append(self, hashes: Mapping[str, str]) -> None:
        entries = {name: new for name, new in hashes.items() if new not in self.get_hashes(name)}
        if not entries:
            return
        with (
            wrap_disk_full_error(self._path),
            open(self._path, "ab", opener=_open_synchronous) as file,
        ):
            file.write(f"\n{json.dumps(entries)}".encode())
        self._merge(entries)

    def _merge(self, entries: Mapping[str, str]) -> None:
        for name, content_hash in entries.items():
            self._hashes[name].add(content_hash)


def _open_synchronous(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_SYNC, 0o666)
