"""Decides which files a command may replace, and replaces them as a set."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path

from ..errors import UserError, bullet_list
from ..files import (
    create_draft,
    is_directory,
    is_file,
    path_exists,
    redirect_writes,
    remove_drafts,
    sync_file,
)
from .manifest import Manifest

ANY_CONTENT = "*"


class OutputDirectory:
    """The files of `command` in `path`, which the user chose with the flag `option`.

    `is_legacy_output` recognizes files that have no manifest entry, until `main_file` has one.
    Files for which `is_mutable` is true, such as logs, are recorded by name only.
    """

    def __init__(
        self,
        path: Path,
        command: str,
        *,
        is_legacy_output: Callable[[Path], bool],
        main_file: Path | None = None,
        is_mutable: Callable[[Path], bool] = lambda path: False,
        option: str = "--out",
    ) -> None:
        if path_exists(path) and not is_directory(path):
            raise UserError(f"{path} is a file. Pass a directory to {option}.")
        self.path, self._command, self._option = path, command, option
        self._is_legacy_output, self._is_mutable = is_legacy_output, is_mutable
        self._main_file = main_file
        self._manifest = Manifest(path / f".vdfd-seg-{command}.manifest")
        self._cleaned_directories: set[Path] = set()

    def is_recorded(self, path: Path) -> bool:
        return bool(self._manifest.get_hashes(self._get_name(path)))

    def owns(self, path: Path) -> bool:
        """Return whether `path` is a file that the command wrote, and is unmodified."""
        if not is_file(path):
            return False
        if hashes := self._manifest.get_hashes(self._get_name(path)):
            return ANY_CONTENT in hashes or _hash_file(path) in hashes
        is_legacy_directory = not (self._main_file and self.is_recorded(self._main_file))
        return is_legacy_directory and self._is_legacy_output(path)

    def validate(self, paths: Iterable[Path]) -> None:
        """Raise UserError if any of `paths` exists and is not owned."""
        conflicts = [
            f"{path} was modified after it was written"
            if self.is_recorded(path)
            else f"{path} is not a recorded output of {self._command}"
            for path in dict.fromkeys(paths)
            if os.path.lexists(path) and not self.owns(path)
        ]
        if conflicts:
            raise UserError(
                f"{self._command} replaces only its own unmodified output. Move or rename these "
                f"files, or choose another {self._option}:\n{bullet_list(conflicts)}"
            )

    def record(self, sources: Mapping[Path, Path]) -> None:
        """Add each key of `sources` to the manifest, with the hash of the file that it maps to."""
        hashes = {
            self._get_name(target): ANY_CONTENT if self._is_mutable(target) else _hash_file(source)
            for target, source in sources.items()
        }
        self._manifest.append(hashes)

    def remove_drafts(self, directory: Path) -> None:
        """List each `directory` once, since it may contain a file for each of many images."""
        if directory not in self._cleaned_directories:
            self._cleaned_directories.add(directory)
            remove_drafts(directory)

    @contextmanager
    def write_together(self, *, obsolete: Collection[Path] = ()) -> Iterator[None]:
        """Make one transaction of this thread's `files.replacing` calls within the block."""
        with Transaction(self) as transaction, redirect_writes(transaction.stage):
            transaction.obsolete += obsolete
            yield
            transaction.commit()

    def _get_name(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()


class Transaction(ExitStack):
    """Drafts that replace their targets on `commit`. Closing it discards uncommitted drafts."""

    def __init__(self, outputs: OutputDirectory) -> None:
        super().__init__()
        self._outputs = outputs
        self._drafts: dict[Path, Path] = {}
        self.obsolete: list[Path] = []  # `commit` removes them, in this order.

    @contextmanager
    def stage(self, target: Path) -> Iterator[Path]:
        """Yield the path at which to write the replacement of `target`."""
        self._outputs.remove_drafts(target.parent)
        with ExitStack() as cleanup:
            draft = cleanup.enter_context(create_draft(target))
            yield draft
            sync_file(draft)
            self.callback(cleanup.pop_all().close)
        self._drafts[target] = draft

    def validate(self) -> None:
        changed = [path for path, draft in self._drafts.items() if not _is_identical(path, draft)]
        self._outputs.validate([*changed, *self._list_removals()])

    def commit(self) -> None:
        """Everything that needs disk space precedes the first change to an existing file."""
        self.validate()
        self._outputs.record(self._drafts)
        for path in self._list_removals():
            path.unlink(missing_ok=True)
        for target, draft in self._drafts.items():
            draft.replace(target)
        self._drafts, self.obsolete = {}, []
        self.close()

    def _list_removals(self) -> list[Path]:
        return [path for path in self.obsolete if path not in self._drafts]


def _is_identical(target: Path, draft: Path) -> bool:
    is_same_size = is_file(target) and target.stat().st_size == draft.stat().st_size
    return is_same_size and _hash_file(target) == _hash_file(draft)


def _hash_file(path: Path) -> str:
    status = path.stat()
    return _hash_version(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=1024)
def _hash_version(path: Path, version: tuple[int, ...]) -> str:
    """Cached, so a commit after SIGTERM does not read a whole run's checkpoints again."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
