"""Applies --cfg-options, and refuses any key that nothing would read."""

import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.optim import OptimWrapper
from mmseg import registry

from ..datasets import MaskSettings
from ..errors import UserError, blame_config, bullet_list, suggestion
from ..models.taps import Tap
from .optimization import PARAMWISE_KEYS
from .option_values import convert_to_builtin, parse_option
from .settings import LoaderSettings, Phase, Schedule

REGISTRIES = (
    registry.MODELS,
    registry.DATASETS,
    registry.TRANSFORMS,
    registry.HOOKS,
    registry.METRICS,
    registry.OPTIMIZERS,
    registry.PARAM_SCHEDULERS,
    registry.TASK_UTILS,
    registry.VISBACKENDS,
    registry.WEIGHT_INITIALIZERS,
)
Option = str | tuple[str, Any]  # KEY=VALUE from the command line, or a key and a Python value
ANY_KEY = "**"
# The keys of these are names of the user's choosing, or are checked by every command.
OPEN_DICTS = ("model.taps", "optim_wrapper.paramwise_cfg.custom_keys", "scenario")
UNVALIDATED_DICTS = ("env_cfg", "model.*test_cfg", "*.dataset.metainfo")
# What is read of the dicts that have no `type`, or that the constructor named by it never sees.
KNOWN_KEYS: dict[str, Collection[str] | type] = {
    "randomness": ("deterministic", "diff_rank_seed", "seed"),
    "env_cfg": ("cudnn_benchmark", "deterministic", "dist_cfg", "mp_cfg", "resource_limit"),
    "env_cfg.dist_cfg": ("backend", "timeout"),
    "env_cfg.mp_cfg": ("mp_start_method", "opencv_num_threads"),
    "model.test_cfg": ("crop_size", "mode", "stride"),
    "model.data_preprocessor.test_cfg": ("size", "size_divisor"),
    "model.taps.*": Tap,
    "model.*.norm_cfg": ("requires_grad",),
    "optim_wrapper": ("constructor", "paramwise_cfg", *inspect.signature(OptimWrapper).parameters),
    "optim_wrapper.clip_grad": ("clip_value", "error_if_nonfinite", "max_norm", "norm_type"),
    "optim_wrapper.paramwise_cfg": PARAMWISE_KEYS,
    "optim_wrapper.paramwise_cfg.custom_keys.*": ("decay_mult", "lr_mult"),
    "param_scheduler*": (
        "convert_to_iter_based",
        "epoch_length",
        "eta_min_ratio",
        "milestone_shares",
        "shares",
    ),
    "schedule": Schedule,
    "schedule.*": Phase,
    "*_dataloader": LoaderSettings,
    "custom_hooks.*": ("priority",),
    "train_dataloader.dataset": ("max_copies",),
    "*_dataloader.dataset": ("masks", "pipeline"),
    "*.dataset.data_prefix": ("img_path", "seg_map_path"),
    "*.dataset.masks": MaskSettings,
    "*.dataset.metainfo": ("classes", "domains", "palette", "source", "void_colours"),
}


def apply_options(config: Config, options: Sequence[Option], top_keys: Collection[str]) -> None:
    """Merge `options` into `config`. A key with the prefix + is not validated."""
    written = {key for key, _ in walk(config.to_dict())}
    faults, trusted = [], []
    for option in options:
        prefixed_key, value = parse_option(option) if isinstance(option, str) else option
        key = prefixed_key.removeprefix("+")
        if (top := key.partition(".")[0]) not in top_keys:
            faults.append(f"a run has no key {top}. {suggestion(top, top_keys)}")
            continue
        with blame_config(key):
            config.merge_from_dict({key: convert_to_builtin(value)})
        trusted += [f"{key}."] * prefixed_key.startswith("+")

    refused: list[str] = []
    for key, settings in walk(config.to_dict()):
        # What lies below a wrong key needs no message of its own.
        if key and isinstance(settings, Mapping) and not f"{key}.".startswith(tuple(refused)):
            new = [str(name) for name in settings if f"{key}.{name}" not in written]
            new = [n for n in new if not any(_overlap(f"{key}.{n}.", one) for one in trusted)]
            for name, advice in _unknown_keys(key, settings, new).items():
                refused.append(f"{key}.{name}.")
                faults.append(f"{key}.{name} is not a key. {advice}")
    if faults:
        raise UserError(f"--cfg-options would be ignored:\n{bullet_list(faults, len(faults))}")


def reject_misspelled_keys(path: Path, config: Mapping[str, Any]) -> None:
    """Reject near misses in the dicts of the file at `path` that no constructor validates."""
    for key, settings in walk(config):
        if isinstance(settings, Mapping) and any(fnmatchcase(key, p) for p in UNVALIDATED_DICTS):
            known = _get_known_keys(key)
            for name in settings.keys() - known:
                if get_close_matches(str(name), known, cutoff=0.8):
                    hint = suggestion(name, known)
                    raise UserError(f"{path} sets `{key}.{name}`, which has no effect. {hint}")


def walk(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Every part of a config under its dotted key, and each before its own parts."""
    yield key, value
    if isinstance(value, Mapping | list | tuple):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from walk(item, f"{key}.{name}" if key else str(name))


def _unknown_keys(key: str, settings: Mapping[str, Any], new: Sequence[str]) -> dict[str, str]:
    """Those of the `new` keys of a dict that nothing reads, each with advice."""
    if not new:
        return {}
    if key == "continual_losses":
        losses = [n for n, loss in settings.items() if isinstance(loss, Mapping) and "type" in loss]
        return {n: _advice(n, losses, "A new loss needs a type.") for n in new if n not in losses}
    kind = settings.get("type")
    built = next(filter(None, (one.get(kind) for one in REGISTRIES if isinstance(kind, str))), None)
    if key in OPEN_DICTS or (kind and not built):  # Building it will name the unknown type.
        return {}
    known = _get_known_keys(key) | (_parameters(built) if built else set())
    if ANY_KEY in known:  # What it hands on cannot be known, so only a near miss is refused.
        known.remove(ANY_KEY)
        new = [name for name in new if get_close_matches(name, known, cutoff=0.8)]
    known -= {"data_root"}  # A dataset takes the run's.
    return {
        name: _advice(name, known, f"If something does read it, write +{key}.{name}.")
        for name in new
        if name not in {*known, "type", "_delete_", "_scope_"}
    }


def _get_known_keys(key: str) -> set[str]:
    known: set[str] = set()
    for pattern, names in KNOWN_KEYS.items():
        if fnmatchcase(key, pattern):
            known |= _parameters(names) if isinstance(names, type) else set(names)
    return known


def _advice(name: str, known: Collection[str], otherwise: str) -> str:
    return f"{suggestion(name, known)} {otherwise}" if known else otherwise


def _parameters(built: Any) -> set[str]:
    """Of a function or a constructor, and of each base to which that hands the rest."""
    bases = built.__mro__[:-1] if isinstance(built, type) else ()
    names: set[str] = set()
    for function in [vars(b)["__init__"] for b in bases if "__init__" in vars(b)] or [built]:
        spec = inspect.getfullargspec(inspect.unwrap(function))
        names |= {*spec.args, *spec.kwonlyargs}
        if spec.varkw is None:
            break
    else:
        names.add(ANY_KEY)
    return names - {"self"}


def _overlap(one: str, other: str) -> bool:
    return one.startswith(other) or other.startswith(one)
