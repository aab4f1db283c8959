"""The log of a command: on the terminal, and for a run also in its work directory."""

import logging
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import MemoryHandler
from pathlib import Path

from mmengine.dist import is_main_process
from mmengine.logging import MMLogger

from ..files import is_file


class _LogFile(logging.FileHandler):
    """A full disk is reported by the next save, and not by a traceback for every line."""

    def handleError(self, record: logging.LogRecord) -> None:
        pass

    def close(self) -> None:
        with suppress(OSError):
            super().close()


def _open_log_file(path: Path) -> logging.Handler:
    """Append the current logger's messages to `path`, and no longer to any other file."""
    logger = MMLogger.get_current_instance()
    for previous in [handler for handler in logger.handlers if isinstance(handler, _LogFile)]:
        logger.removeHandler(previous)
        previous.close()
    handler = _LogFile(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    handler.setLevel(logging.INFO)
    logger.addHandler(handler)
    return handler


def start_log_file(path: Path) -> None:
    """Log to the empty file `path`, beginning with the command's messages so far."""
    handler = _open_log_file(path)
    logger = MMLogger.get_current_instance()
    for buffer in [other for other in logger.handlers if isinstance(other, MemoryHandler)]:
        logger.removeHandler(buffer)
        buffer.setTarget(handler)
        buffer.flush()


@contextmanager
def command_log(file: Path | None = None) -> Iterator[MMLogger]:
    """Become mmengine's current logger, which hooks know as `runner.logger`."""
    logger = MMLogger.get_instance(uuid.uuid4().hex)
    logger.handlers[0].setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    if file and is_main_process() and is_file(file):  # A new run calls `start_log_file` later.
        _open_log_file(file)
    buffer = MemoryHandler(capacity=sys.maxsize)
    buffer.setLevel(logging.INFO)
    logger.addHandler(buffer)
    try:
        yield logger
    finally:
        for open_handler in logger.handlers:
            open_handler.close()
        MMLogger._instance_dict.pop(logger.instance_name)


@contextmanager
def without_chatter() -> Iterator[None]:
    """mmengine describes every hook and parameter group that it builds, for every task."""
    logger = MMLogger.get_current_instance()
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
