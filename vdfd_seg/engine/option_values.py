"""Converts option values, from the command line or from Python, to built-in types."""

import ast
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

import numpy as np
from mmengine.config import DictAction
from torch import Tensor

from ..errors import UserError, blame_config

# The values of these keys are names or paths, which may look like literals: 007, 1e3, True.
NAME_KEY = re.compile(r"(classes|.*\.metainfo\.(classes|domains)|scenario\.order)(\.\d+)*")
STRING_KEY = re.compile(r"data_root|work_dir|method_name|.*\.data_prefix\.\w+")
QUOTED_NAME = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
CLASS_ID = re.compile(r"0|[1-9][0-9]*")
BRACKETS = {"[": "]", "(": ")"}


def parse_option(option: str) -> tuple[str, Any]:
    """Return the key and the value of the command-line option KEY=VALUE."""
    key, separator, text = option.partition("=")
    if not separator:
        raise UserError(f"--cfg-options takes KEY=VALUE, not {option}.")
    with blame_config(key):
        return key, _parse_value(key.removeprefix("+"), text)


def convert_to_builtin(value: Any) -> Any:
    """Return `value` with its paths, enums, ranges, NumPy values and tensors as built-in types."""
    if isinstance(value, Enum):
        return convert_to_builtin(value.value)
    if isinstance(value, np.generic | np.ndarray | Tensor):
        return convert_to_builtin(value.tolist())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {convert_to_builtin(key): convert_to_builtin(item) for key, item in value.items()}
    if isinstance(value, list | range | tuple):
        items = [convert_to_builtin(item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return value


def _parse_value(key: str, text: str) -> Any:
    if NAME_KEY.fullmatch(key) and (text != "None" or key[-1].isdecimal()):
        names = _parse_names(text, allows_ids=key.startswith("scenario."))
        return names[0] if len(names) == 1 else names
    if STRING_KEY.fullmatch(key) and text != "None":
        return _unquote(text)
    with suppress(SyntaxError, ValueError):
        return ast.literal_eval(text)
    value = DictAction._parse_iterable(text)
    return text if isinstance(value, str) else value  # mmengine would drop a path's spaces.


def _parse_names(text: str, *, allows_ids: bool) -> list[Any]:
    """Parse comma-separated names and lists of names. With `allows_ids`, 7 is an integer."""
    names: list[Any] = []
    for item in _split_items(text):
        if not item:
            raise ValueError(f"there is an empty name in {text}")
        if BRACKETS.get(item[0]) == item[-1]:
            names.append(_parse_names(item[1:-1], allows_ids=allows_ids))
        else:
            names.append(int(item) if allows_ids and CLASS_ID.fullmatch(item) else _unquote(item))
    return names


def _split_items(text: str) -> list[str]:
    """Split `text` at the commas outside brackets and quoted names. A trailing comma is valid."""
    items, depth, start, index = [], 0, 0, 0
    while index < len(text):
        starts_name = text[:index].rstrip()[-1:] in ("", ",", *BRACKETS)
        if starts_name and (quoted := QUOTED_NAME.match(text, index)):
            index = quoted.end()
            continue
        depth += (text[index] in BRACKETS) - (text[index] in BRACKETS.values())
        if text[index] == "," and not depth:
            items.append(text[start:index].strip())
            start = index + 1
        index += 1
    if depth:
        raise ValueError(f"the brackets in {text} are unbalanced. Quote a name that contains one.")
    last_item = text[start:].strip()
    return [*items, last_item] if last_item else items


def _unquote(text: str) -> str:
    with suppress(SyntaxError):
        if QUOTED_NAME.fullmatch(text):
            return ast.literal_eval(text)
    return text
