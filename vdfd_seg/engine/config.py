"""Finds and reads a config, applies the command line to it, and compares two."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..compat import SHIPPED_CONFIGS, locate_config
from ..errors import UserError, suggestion
from ..files import is_file
from ..scenarios import VOID
from .config_file import (
    OPTIONAL_SETTINGS,
    execute_config_file,
    find_unused_variables,
    reject_misplaced_settings,
)
from .option_values import convert_to_builtin
from .options import Option, apply_options, reject_misspelled_keys, walk
from .runner_keys import apply_randomness, apply_runner_keys
from .shorthands import SHORTHANDS, write_out_shorthands
from .stock import from_stock, is_stock

RESOLVED_CONFIG = "resolved_config.py"
STOCK_SCHEDULE = "_base_/schedules/own-data"
REQUIRED_KEYS = (
    "data_root",
    "model",
    "optim_wrapper",
    "schedule",
    "train_dataloader",
    "val_dataloader",
    "val_evaluator",
)
DEFAULTS: dict[str, Any] = {
    "amp": None,
    "compile": False,
    "continual_losses": {},
    "custom_hooks": [],
    "custom_imports": None,
    "env_cfg": {"cudnn_benchmark": True},
    "method_name": None,
    "param_scheduler": [],
    "published_pipeline": None,
    "save_minutes": 10,
    "scenario": {},
    "seed": 0,
    "vis_backends": [],
}
KEYS = (*REQUIRED_KEYS, *DEFAULTS, "work_dir")
INPUT_KEYS = (*KEYS, *SHORTHANDS, "randomness")  # The others are expanded into KEYS.
HARMLESS_KEYS = (
    "compile",
    "custom_imports",
    "vis_backends",
    "data_root",
    "save_minutes",
    "work_dir",
    "train_dataloader.dataset.max_copies",
    "train_dataloader.cache_gigabytes",
    "train_dataloader.num_workers",
    "val_dataloader.batch_size",
    "val_dataloader.num_workers",
)
# Keys of an ordinary mmengine config that would change the result there, and would not here.
REPLACED_KEYS = {
    "load_from": "Start from a trained model with adopt, or name a backbone in model.pretrained.",
    "resume": "Pass --resume.",
    "train_cfg": "Set the epochs in schedule.",
}


def load_config(name: str, options: Sequence[Option] = (), **overrides: Any) -> Config:
    return complete_config(read_config(name), name, options, **overrides)


def read_config(name: str) -> dict[str, Any]:
    """What a file or a shipped config says, with its bases."""
    path = _find(name)
    written = execute_config_file(path)
    for key in written.keys() - set(INPUT_KEYS):  # Others may be variables of the file's own.
        if intended := get_close_matches(key, INPUT_KEYS, n=1, cutoff=0.85):
            raise UserError(
                f"{path} sets `{key}`, which has no effect. Did you mean {intended[0]}?"
            )
    written, unused_names = apply_runner_keys(written), find_unused_variables(path)
    reject_misspelled_keys(path, {key: written.get(key) for key in KEYS})
    variable_names = unused_names - {*INPUT_KEYS, "test_cfg"}
    if is_stock(written):
        schedule = read_config(STOCK_SCHEDULE)["schedule"]
        overrides_root = {"_base_", "data_root"} <= unused_names
        written = from_stock(written, schedule, overrides_root=overrides_root)
        # MMSegmentation's own configs have unused variables, such as optimizer and crop_size.
        variable_names &= set().union(*OPTIONAL_SETTINGS.values())
    if "_base_" in unused_names:  # A dumped config has no base, and all its variables are unused.
        variables = {name: value for name, value in written.items() if name in variable_names}
        reject_misplaced_settings(path, written, variables, KEYS)
    if path.name == RESOLVED_CONFIG:  # Its run may have been moved or copied since.
        written["work_dir"] = str(path.parent)
    return {"work_dir": str(Path("work_dirs", path.resolve().parent.name, path.stem)), **written}


def complete_config(
    written: Mapping[str, Any], source: str, options: Sequence[Option] = (), **overrides: Any
) -> Config:
    """Apply `options` to `written`. `overrides` that are not None then replace top-level keys."""
    for key, fix in REPLACED_KEYS.items():
        if written.get(key):
            raise UserError(f"{source} sets `{key}`, which has no effect here. {fix}")
    inputs = {key: convert_to_builtin(value) for key, value in written.items() if key in INPUT_KEYS}
    config = Config(DEFAULTS | inputs)
    apply_randomness(config)
    apply_options(config, options, set(INPUT_KEYS) - {"custom_imports"})  # They are imported.
    apply_randomness(config)
    config.update({k: convert_to_builtin(v) for k, v in overrides.items() if v is not None})
    if missing := [key for key in REQUIRED_KEYS if not config.get(key)]:
        raise UserError(
            f"{source} does not set {', '.join(missing)}. Start from a config such as vdfd/demo."
        )
    for key in ("env_cfg", "continual_losses", "scenario"):
        config[key] = config[key] or {}
    write_out_shorthands(config)
    for key, value in _leaves(config.to_dict()):
        if type(value) not in (bool, int, float, str, type(None)):
            raise UserError(
                f"The config's `{key}` is a {type(value).__name__}. A checkpoint stores its "
                "config, so write it with numbers, strings, lists and dicts."
            )
        if key.endswith(".dataset.ignore_index") and value != VOID:
            raise UserError(
                f"{key}={value} is not supported: the ignored mask value is always {VOID}. Write "
                f"{VOID} into the masks. To ignore the value 0 and number the classes from 1, set "
                "reduce_zero_label=True on both datasets."
            )
    return config


def settings_of(config: Mapping[str, Any], keys: Iterable[str] = KEYS) -> dict[str, Any]:
    """The values at and below the dotted `keys`, less those that cannot change a result."""
    wanted, harmless = (tuple(f"{key}." for key in some) for some in (keys, HARMLESS_KEYS))
    return {
        key: value
        for key, value in _leaves(config)
        if f"{key}.".startswith(wanted) and not f"{key}.".startswith(harmless) and value is not None
    }


def differences(
    before: Mapping[str, Any], now: Mapping[str, Any], keys: Collection[str] = KEYS
) -> list[str]:
    old, new = settings_of(before, keys), settings_of(now, keys)
    return [
        f"{key} was {old.get(key, 'not set')}, and is now {new.get(key, 'not set')}"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    ]


def _find(name: str) -> Path:
    if is_file(path := Path(locate_config(name, "")[0])):
        return path
    files = SHIPPED_CONFIGS.rglob("*.py")
    shipped = {path.relative_to(SHIPPED_CONFIGS).with_suffix("").as_posix(): path for path in files}
    wanted = name.removeprefix("configs/").removesuffix(".py")
    if wanted not in shipped:
        raise UserError(f"{name} is not a file or a shipped config. {suggestion(wanted, shipped)}")
    return shipped[wanted]


def _leaves(config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    return ((key, one) for key, one in walk(config) if not isinstance(one, Mapping | list | tuple))
