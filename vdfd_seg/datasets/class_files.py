"""Finds and parses the files in which a dataset declares the classes of its masks."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import UserError
from ..files import is_file
from .listing import read_lines

# Roboflow's and CVAT's files state each id or color. A list of names only implies the ids.
EXPLICIT_CLASS_FILES = ("_classes.csv", "labelmap.txt")
CLASS_FILES = (*EXPLICIT_CLASS_FILES, "classes.txt", "class_names.txt")
NUMBERED_LINE = re.compile(r"(\d+)(?:\s*[,;:=]\s*|\s+)(\S.*)")
LABELMAP_LINE = re.compile(r"(.+?)\s*:\s*(?:(\d+)\s*,\s*(\d+)\s*,\s*(\d+))?\s*:.*")


@dataclass(frozen=True, kw_only=True)
class ClassFile:
    path: Path = field(repr=False)
    names: Mapping[int, str]  # by mask value
    is_positional: bool  # whether the values are line numbers
    names_by_color: Mapping[tuple[int, ...], str] = field(default_factory=dict)


def find_class_file(
    root: Path, directories: Iterable[Path], file_names: Sequence[str]
) -> Path | None:
    """Return the first of `file_names` in `directories`, their parents below `root`, or `root`."""
    candidates = [
        ancestor
        for directory in directories
        for ancestor in (directory, *directory.parents)
        if ancestor == directory or root in ancestor.parents
    ]
    # Listing the directories would take quadratic time where each sample has its own.
    spellings = [s for name in file_names for s in (name, name.capitalize(), name.upper())]
    paths = (directory / name for directory in [*candidates, root] for name in spellings)
    return next(filter(is_file, paths), None)


def read_class_file(path: Path) -> ClassFile:
    lines = [line for line in read_lines(path) if not line.startswith("#")]
    if path.suffix.lower() == ".csv":
        class_file = _parse_csv(path, lines)
    elif any(LABELMAP_LINE.fullmatch(line) for line in lines):
        class_file = _parse_labelmap(path, lines)
    elif all(matches := list(map(NUMBERED_LINE.fullmatch, lines))):
        class_file = _make_numbered_file(path, [(m[1], m[2]) for m in matches if m])
    else:
        class_file = ClassFile(path=path, names=dict(enumerate(lines)), is_positional=True)
    if not class_file.names:
        raise UserError(
            f"{path} declares no class. Write each mask value and its class name on a line, as in "
            "`1, crop`, or rename the file."
        )
    return class_file


def _parse_csv(path: Path, lines: Sequence[str]) -> ClassFile:
    """Parse rows of a value and a name. The rows above the first of them are the header."""
    delimiter = max(",;\t", key=lambda separator: sum(separator in line for line in lines))
    pairs: list[tuple[str, str]] = []
    for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
        value, name = (cell.strip() for cell in [*row, "", ""][:2])
        if value.isdecimal() and name:
            pairs.append((value, name))
        elif value.isdecimal() or (pairs and any(row)):
            raise UserError(
                f"{path} has the row {delimiter.join(row)!r}. Each row must be a mask value and a "
                "class name, as in `1, crop`."
            )
    return _make_numbered_file(path, pairs)


def _make_numbered_file(path: Path, pairs: Iterable[tuple[str, str]]) -> ClassFile:
    names: dict[int, str] = {}
    for value, name in pairs:
        if (other := names.setdefault(int(value), name)) != name:
            raise UserError(f"{path} gives the value {value} to both {other} and {name}.")
    return ClassFile(path=path, names=names, is_positional=False)


def _parse_labelmap(path: Path, lines: Sequence[str]) -> ClassFile:
    """Parse CVAT's lines of the form `name:red,green,blue:parts:actions`."""
    if invalid_lines := [line for line in lines if not LABELMAP_LINE.fullmatch(line)]:
        raise UserError(
            f"{path} has the line {invalid_lines[0]!r}. Each line must be a class name and its "
            "color, as in `crop:250,50,83::`."
        )
    rows = [match.groups() for match in map(LABELMAP_LINE.fullmatch, lines) if match]
    names_by_color: dict[tuple[int, ...], str] = {}
    for name, *channels in rows:
        color = tuple(map(int, filter(None, channels)))
        if color and (other := names_by_color.setdefault(color, name)) != name:
            raise UserError(f"{path} gives the color {color} to both {other} and {name}.")
    names = dict(enumerate(row[0] for row in rows))
    if "background" in list(names.values())[1:]:  # Its index is 0, so the lines are not the ids.
        names = {0: "background"}
    return ClassFile(path=path, names=names, is_positional=True, names_by_color=names_by_color)
