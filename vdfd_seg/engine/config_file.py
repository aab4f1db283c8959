"""Executes a config file, imports its custom modules, and finds its unused variables."""

import ast
import warnings
from collections.abc import Collection, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.utils import import_modules_from_strings

from ..errors import UserError, describe_error
from .options import walk
from .settings import LoaderSettings, Phase

# Nested settings that a config need not contain, by their parent key.
OPTIONAL_SETTINGS: dict[str, Collection[str]] = {
    "model.decode_head": ("ignore_index",),
    "model.decode_head.loss_decode": ("class_weight",),
    "env_cfg": ("deterministic",),
    "optim_wrapper": ("accumulative_counts", "clip_grad", "paramwise_cfg"),
    "schedule.later": [field.name for field in fields(Phase)],
    "train_dataloader": [field.name for field in fields(LoaderSettings)],
    "train_dataloader.dataset": ("masks", "metainfo", "reduce_zero_label"),
}


def execute_config_file(path: Path) -> dict[str, Any]:
    """Return the variables of the file at `path`, merged into those of its bases."""
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            raw_config = Config.fromfile(path, import_custom_modules=False).to_dict()
            if custom_imports := raw_config.get("custom_imports"):
                _import_custom_modules(path, custom_imports)
    except UserError:
        raise
    except Exception as error:  # A config is a program, so it can raise anything.
        reason = f"{type(error).__name__}: {describe_error(error)}"
        raise UserError(f"{path} cannot be read: {reason}") from error
    return raw_config


def find_unused_variables(path: Path) -> set[str]:
    """Return the names that the Python config at `path` assigns and never reads.

    They include `_base_` if it is assigned, and the unused names of local bases that have one.
    """
    if path.suffix != ".py":
        return set()
    nodes = list(ast.walk(ast.parse(path.read_bytes())))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    assigned_names = {name.id for name in names}
    for base in Config._get_base_files(str(path)):
        if "::" not in base and "_base_" in (
            inherited := find_unused_variables(path.parent / base)
        ):
            assigned_names |= inherited - {"data_root"}
    loaded_names = {name.id for name in names if isinstance(name.ctx, ast.Load)} - {"_base_"}
    return assigned_names - loaded_names - {n.attr for n in nodes if isinstance(n, ast.Attribute)}


def reject_misplaced_settings(
    path: Path, config: Mapping[str, Any], variables: Mapping[str, Any], keys: Collection[str]
) -> None:
    """Reject each of the unused `variables` that has the name of a setting below one of `keys`."""
    nested = {key: value for key, value in walk({k: config.get(k) for k in keys}) if "." in key}
    for parent, names in OPTIONAL_SETTINGS.items():
        nested = {f"{parent}.{name}": None for name in names} | nested
    for name, value in variables.items():
        matches = {key: item for key, item in nested.items() if key.endswith(f".{name}")}
        if matches and value not in matches.values():
            raise UserError(
                f"{path} sets `{name}` at the top level, where it has no effect. Set "
                f"{' or '.join(sorted(matches)[:3])}, or remove it."
            )


def _import_custom_modules(path: Path, custom_imports: Mapping[str, Any]) -> None:
    try:
        import_modules_from_strings(**custom_imports)
    except ImportError as error:  # mmengine's message omits the cause.
        cause = describe_error(error.__context__ or error)
        raise UserError(
            f"{path} has custom_imports that fail. {error}: {cause}. A module must be installed, "
            "or its directory must be on PYTHONPATH."
        ) from error
