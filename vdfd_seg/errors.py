"""Faults in the user's input, which commands report as one message without a traceback."""

import re
import signal
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

# What OpenMMLab's constructors raise when they are given a wrong name or value.
CONFIG_ERRORS = (AssertionError, AttributeError, LookupError, TypeError, ValueError)
# torch's allocators, C++, OpenCV, ONNX Runtime and the OS have no exception type in common. A
# DataLoader worker's exception arrives as the text of its traceback.
OUT_OF_MEMORY_PATTERN = re.compile(
    r"MemoryError|can(?:no|')t allocate memory|CPUAllocator: not enough memory|bad_alloc"
    r"|insufficient memory|out of memory|failed to allocate memory",
    re.IGNORECASE,
)


class UserError(Exception):
    """Its message names the cause and the fix."""


class DivergenceError(UserError):
    def __init__(self, symptom: str) -> None:
        advice = "Lower the rates in schedule, or set max_grad_norm there."
        super().__init__(f"{symptom}. {advice}")


class Stopped(KeyboardInterrupt):
    """By a signal."""

    def __init__(self, number: int, saved: str = "") -> None:
        cause = f"Stopped by {signal.Signals(number).name}."
        super().__init__(" ".join(filter(None, [cause, saved, "Go on with --resume."])))
        self.status = 128 + number


@contextmanager
def blame_config(key: str) -> Iterator[None]:
    """Report a failure to build a part of the config as a fault in that part."""
    try:
        yield
    except CONFIG_ERRORS as error:
        raise UserError(f"The config's `{key}` is not valid: {describe_error(error)}") from error


def describe_error(error: BaseException) -> str:
    """Return the reason for `error`, which is never empty, for use in another message."""
    text = str(error).strip()
    if isinstance(error, KeyError) and error.args:  # Its argument is a key or a sentence.
        is_sentence = isinstance(error.args[0], str) and " " in error.args[0]
        text = error.args[0].strip() if is_sentence else f"the key {text} is missing"
    if text:
        return text
    if not (frames := traceback.extract_tb(error.__traceback__)):
        return type(error).__name__
    frame = frames[-1]
    location = f"{frame.filename}, line {frame.lineno}"
    return f"{type(error).__name__} at `{frame.line or frame.name}` ({location})"


def summarize_error(error: BaseException) -> str:
    """Return the first line of `describe_error`."""
    return describe_error(error).partition("\n")[0]


def find_memory_error(error: BaseException | None) -> BaseException | None:
    """Return the allocation failure that `error` is or was caused by, if there is one."""
    if error is None:
        return None
    description = f"{type(error).__name__}: {error}"
    if not isinstance(error, UserError) and OUT_OF_MEMORY_PATTERN.search(description):
        return error
    return find_memory_error(error.__cause__ or error.__context__)


def require_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be True or False, not {value!r}")


def require_whole(name: str, value: object, *, least: int) -> None:
    if not isinstance(value, int) or value < least:
        raise ValueError(f"{name} must be a whole number from {least}, not {value!r}")


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or all of them."""
    choices = sorted(choices)
    if closest := get_close_matches(word, choices, n=1):
        return f"Did you mean {closest[0]}?"
    return f"Choose from: {', '.join(choices)}."


def bullet_list(lines: Iterable[str], limit: int = 20) -> str:
    lines = list(lines)
    rest = [f"and {len(lines) - limit} more"] if len(lines) > limit else []
    return "\n".join(f"  - {line}" for line in lines[:limit] + rest)
