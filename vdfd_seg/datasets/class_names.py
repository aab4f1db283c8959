"""Resolves a config's class names, and matches those of a class file to them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..files import is_file
from ..scenarios import VOID, composed, has_background
from .class_files import ClassFile
from .legend import UNDECLARED, VOID_COLOURS, Legend
from .listing import read_lines

VOID_NAMES = ("ignore", "unlabeled", "unlabelled", "void")


def resolve_class_names(classes: Any) -> list[str]:
    """Return the names of `metainfo.classes`, which is a list or the path of a file of names."""
    if isinstance(classes, str):
        if not is_file(classes):
            raise ValueError(
                f"metainfo.classes must be a list of names or the path of a file of names; got "
                f"the string {classes!r}, and there is no such file"
            )
        classes = read_lines(Path(classes))
    names = list(map(str, classes))
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"metainfo.classes has two classes named {repeated[0]}")
    if len(names) > VOID:
        raise ValueError(f"metainfo.classes has {len(names)} names, and the maximum is {VOID}")
    return names


def apply_class_file(
    legend: Legend, class_file: ClassFile, *, reduce_zero_label: bool, excluded: Collection[str]
) -> Legend:
    """Return `legend` with the values and colors of `class_file` mapped to its classes by name.

    Args:
        reduce_zero_label: Whether the masks count their classes from 1.
        excluded: Names that are void unless `legend` has them, such as the reader's classes.
    """
    names = class_file.names
    declared_names = {*names.values(), *class_file.names_by_color.values()}
    is_background_missing = has_background(legend.class_names) and not any(
        has_background([name]) for name in declared_names
    )
    if is_background_missing and class_file.is_positional:
        raise UserError(
            f"{class_file.path} does not list the class {legend.class_names[0]}, so the mask value "
            f"of {names[0]} could be 0 or 1. List every class in the order of its value, or "
            "rename the file if it does not describe these masks."
        )
    # Without a declared background, `unlabeled` may be the exporter's name for it.
    void_names = [*excluded, *(() if is_background_missing else VOID_NAMES)]
    class_ids = _match_names(declared_names, legend.class_names, void_names)
    if class_file.is_positional and reduce_zero_label:
        is_placeholder = _normalize_name(names[0]) in (*VOID_NAMES, "background")
        if not is_placeholder or class_ids.get(names[0], VOID) != VOID:
            names = {value + 1: name for value, name in names.items()}
    if max(names) > VOID:
        raise UserError(
            f"{class_file.path} declares the value {max(names)}; the maximum is {VOID}."
        )

    labels = [UNDECLARED] * VOID + [VOID]
    for value, name in names.items():
        labels[value] = class_ids.get(name, UNDECLARED)
    if reduce_zero_label and labels[0] == UNDECLARED:
        labels[0] = VOID
    if legend.settings.hold == "binary" and VOID not in names:
        labels[VOID] = labels[1]
    colors = {color: class_ids.get(name) for color, name in class_file.names_by_color.items()}
    return replace(
        legend,
        labels=labels,
        colours=dict.fromkeys(VOID_COLOURS, VOID) | colors if colors else legend.colours,
        class_file=replace(class_file, names=names),
    )


def _match_names(
    declared_names: Collection[str], class_names: Sequence[str], void_names: Collection[str]
) -> Mapping[str, int]:
    """Return the label of each declared name that has one. An exact match has priority."""
    exact_ids = {composed(name): class_id for class_id, name in enumerate(class_names)}
    keys = list(map(_normalize_name, class_names))
    approximate_ids = dict.fromkeys(map(_normalize_name, void_names), VOID)
    approximate_ids |= {key: class_id for class_id, key in enumerate(keys) if keys.count(key) == 1}
    labels = {n: exact_ids.get(n, approximate_ids.get(_normalize_name(n))) for n in declared_names}
    return {name: label for name, label in labels.items() if label is not None}


def _normalize_name(name: str) -> str:
    return composed(name).strip("_ ").casefold()
