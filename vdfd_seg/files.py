"""Path checks that report errors, and writing that leaves the old state or the whole new one."""

import errno
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from itertools import takewhile
from pathlib import Path

from filelock import FileLock

DRAFT_PREFIX = ".vdfd-seg-draft-"

type Writer = Callable[[Path], AbstractContextManager[Path]]


def path_exists(path: str | Path) -> bool:
    return _get_file_mode(path) != 0


def is_file(path: str | Path) -> bool:
    return stat.S_ISREG(_get_file_mode(path))


def is_directory(path: str | Path) -> bool:
    return stat.S_ISDIR(_get_file_mode(path))


def _get_file_mode(path: str | Path) -> int:
    """Return `st_mode`, or 0 if `path` does not exist.

    pathlib's own checks return False on any OSError, so inaccessible data would count as absent.
    """
    try:
        return Path(path).stat().st_mode
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return 0
        raise


@contextmanager
def wrap_disk_full_error(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        hint = "What was saved before is intact. Free disk space, and run the command again"
        raise OSError(f"{target} cannot be written: {error.strerror}. {hint}.") from error


@contextmanager
def create_directory(path: Path) -> Iterator[None]:
    """Create `path` with its parents, and on exit remove those of them that are still empty."""
    missing = list(takewhile(lambda parent: not path_exists(parent), [path, *path.parents]))
    try:
        path.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        for directory in missing:
            with suppress(OSError):
                directory.rmdir()


@contextmanager
def create_draft(target: Path) -> Iterator[Path]:
    """Yield an unused temporary path that has the name and the file system of `target`."""
    with (
        wrap_disk_full_error(target),
        create_directory(target.parent),
        tempfile.TemporaryDirectory(dir=target.parent, prefix=DRAFT_PREFIX) as directory,
        FileLock(Path(directory, "lock")),
    ):
        Path(directory, "content").mkdir(parents=True)  # `remove_drafts` may precede the lock.
        yield Path(directory, "content", target.name)


def remove_drafts(folder: Path) -> None:
    """Remove the drafts of killed processes. A running process holds the lock of its draft."""
    for directory in folder.glob(f"{DRAFT_PREFIX}*"):
        # OSError includes the lock's Timeout.
        with suppress(OSError), FileLock(directory / "lock", timeout=0):
            shutil.rmtree(directory)


def sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    with create_draft(target) as draft:
        yield draft
        if is_file(draft):
            sync_file(draft)
        draft.replace(target)


_writer: ContextVar[Writer] = ContextVar("writer", default=write_atomically)


def replacing(target: Path) -> AbstractContextManager[Path]:
    """Yield an unused path, and move the file or directory created there onto `target`."""
    return _writer.get()(target)


@contextmanager
def redirect_writes(writer: Writer) -> Iterator[None]:
    """Delegate this thread's `replacing` calls to `writer`, which may refuse or defer them."""
    token = _writer.set(writer)
    try:
        yield
    finally:
        _writer.reset(token)


def write_json(target: Path, content: object) -> None:
    with replacing(target) as draft:
        draft.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n")
