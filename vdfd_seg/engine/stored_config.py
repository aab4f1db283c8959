"""Validates a config from a checkpoint or a work directory, which may be someone else's.

mmengine imports whatever a `type` names, and many constructors open the paths that they are given.
"""

import copy
import importlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath
from typing import Any

import mmseg.utils
from mmengine.hooks import EMAHook
from mmengine.registry import DATASETS, HOOKS, MODELS, Registry

from ..datasets.readers import DemoStreets
from ..errors import UserError, describe_error
from .allowlist import CONFIG, MODEL, TRANSFORMS, Section
from .options import walk
from .portable_config import is_absolute_path

OPENMMLAB = ("mmcv.", "mmengine.", "mmseg.")
# A class from any other package has been registered by the user's --imports.
BUILTIN_PACKAGES = (*OPENMMLAB, "torch.", "vdfd_seg.")
# A custom class may pass these on to its OpenMMLab base, which would open or download them.
INHERITED_IO_ARGUMENTS = "backend_args class_weight file_client_args metainfo"
# mmengine writes keys into a config file unescaped, and expands {{...}} before it parses the file.
UNSAFE_KEY = re.compile(r"['\\\x00-\x1f]|\{\{")
TEMPLATE_START = "{{"
DEFAULT_SCOPE = "mmseg"


def import_modules(names: Sequence[str]) -> None:
    for name in names:
        try:
            importlib.import_module(name)
        except Exception as error:  # A module is a program, so it can raise anything.
            missing_name = error.name if isinstance(error, ModuleNotFoundError) else None
            is_absent = f"{name}.".startswith(f"{missing_name}.")
            hint = " Give a module's name, and put its directory on PYTHONPATH." * is_absent
            raise UserError(f"{name} cannot be imported: {describe_error(error)}.{hint}") from error


def refuse_code(settings: Mapping[str, Any]) -> None:
    """Raise UserError unless `settings` has only what allowlist.py lists and custom classes.

    The hooks that `foreign_hooks_removed` drops are not validated.
    """
    mmseg.utils.register_all_modules()
    if isinstance(hooks := settings.get("custom_hooks"), list | tuple):
        settings = {**settings, "custom_hooks": foreign_hooks_removed(hooks)}
    _validate(settings, _Position(section=CONFIG))


def make_read_only_datasets(datasets: Mapping[str, Any]) -> dict[str, Any]:
    """Validate stored `train` and `val` dataset configs, and return ones that write no file."""
    refuse_code(datasets)
    read_only = {split: dict(dataset) for split, dataset in datasets.items()}
    for dataset in read_only.values():
        if _find_class(DATASETS, dataset.get("type"), DEFAULT_SCOPE) is DemoStreets:
            dataset["type"] = "CityscapesLabelIds"  # DemoStreets fills an absent or empty root.
    return read_only


def make_old_datasets(datasets: Mapping[str, Any], class_names: Sequence[str]) -> dict[str, Any]:
    """Return `make_read_only_datasets` without the files that lay outside the old data root.

    `class_names` replace a file of names. The plan's sample ids replace a list of images.
    """
    copies = copy.deepcopy(dict(datasets))
    for dataset in copies.values():
        if isinstance((dataset.get("metainfo") or {}).get("classes"), str):
            dataset["metainfo"]["classes"] = list(class_names)
        if is_absolute_path(str(dataset.get("ann_file"))):
            del dataset["ann_file"]
    return make_read_only_datasets(copies)


def remove_pretrained_settings(model: Any) -> None:
    """Change the config `model` so that building it reads and downloads no weights."""
    for _, section in walk(model):
        if isinstance(section, dict):
            section.pop("pretrained", None)
            if str(section.get("type")).endswith("TIMMBackbone"):
                section["pretrained"] = False  # Its default is True.
            if "Pretrained" in str(section.get("init_cfg")):
                del section["init_cfg"]


def foreign_hooks_removed(hooks: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Several of OpenMMLab's hooks read or write the files that their settings name."""

    def is_foreign(hook: Any) -> bool:
        name = hook.get("type") if isinstance(hook, Mapping) else None
        cls = _find_class(HOOKS, name, DEFAULT_SCOPE) or object
        return cls.__module__.startswith(OPENMMLAB) and cls is not EMAHook

    return [hook for hook in hooks if not is_foreign(hook)]


@dataclass(frozen=True, kw_only=True)
class _Position:
    """Where a value is in the config."""

    section: Section
    keys: tuple[str, ...] = ()  # from the top level
    argument: tuple[str, ...] = ()  # from the nearest dict that has a `type`
    owner: Any = None  # the class that this `type` names
    scope: str = DEFAULT_SCOPE

    @property
    def has_custom_owner(self) -> bool:
        return self.owner is not None and _is_custom(self.owner)

    def descend(self, key: str) -> "_Position":
        keys = (*self.keys, key or "pipeline")
        if subsection := self.section.subsections.get(key):
            return _Position(section=subsection, keys=keys, scope=self.scope)
        return replace(self, keys=keys, argument=(*self.argument, key))

    def matches(self, arguments: str) -> bool:
        patterns = (argument.split(".") for argument in arguments.split())
        return any(
            len(pattern) <= len(self.argument)
            and all(name in ("*", key) for name, key in zip(pattern, self.argument, strict=False))
            for pattern in patterns
        )

    def make_error(self, value: Any, reason: str) -> UserError:
        key = ".".join(self.keys)
        return UserError(
            f"The stored config's {key} is {value!r}, which is not taken from a checkpoint or a "
            f"work directory: {reason}."
        )


def _validate(value: Any, position: _Position) -> None:
    if isinstance(value, Mapping):
        _validate_mapping(value, position)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            _validate(item, position.descend(str(index)))
    elif isinstance(value, str):
        _validate_text(value, position)
    elif not isinstance(value, int | float | None):
        raise position.make_error(value, "a config contains only numbers, text, lists and dicts")


def _validate_mapping(mapping: Mapping[Any, Any], position: _Position) -> None:
    for key in mapping:
        if not isinstance(key, str | int) or UNSAFE_KEY.search(str(key)):
            raise position.make_error({key: ...}, "a config file cannot contain this key")
    if (scope := mapping.get("_scope_")) is not None:
        if scope not in [registry.scope for registry in _iterate_registries(MODELS)]:
            raise position.descend("_scope_").make_error(scope, "that scope is not imported")
        position = replace(position, scope=scope)
    if "type" in mapping and position.section.type_arguments:
        if position.has_custom_owner:
            position = replace(position, section=_choose_section(mapping["type"], position))
        owner = _get_allowed_class(mapping["type"], position.descend("type"))
        position = replace(position, owner=owner, argument=())
    for key, value in mapping.items():
        if key != "_scope_" and not (key == "type" and position.section.type_arguments):
            _validate(value, position.descend(str(key)))


def _validate_text(text: str, position: _Position) -> None:
    section, name = position.section, position.keys[-1]
    if TEMPLATE_START in text:
        raise position.make_error(text, f"mmengine would expand {TEMPLATE_START} in a config file")
    if name in section.type_arguments.split():
        _get_allowed_class(text, position)
    elif position.matches(section.path_arguments):
        path = PureWindowsPath(text)  # It parses both kinds of separator.
        if path.anchor or ".." in path.parts or "://" in text:
            raise position.make_error(text, "the path must be relative and inside the data root")
    elif position.has_custom_owner and not position.matches(INHERITED_IO_ARGUMENTS):
        return
    elif text and not position.matches(section.text_arguments):
        raise position.make_error(text, "text in this argument could name a file or a URL")
    elif name == "model_name" and not re.fullmatch(r"[\w.-]+", text):
        raise position.make_error(text, "timm would read this model from a hub or a directory")


def _choose_section(name: Any, position: _Position) -> Section:
    """A custom loss, hook or transform may build layers and transforms from its arguments."""
    for section in (MODEL, TRANSFORMS):
        if _find_class(section.registry, name, position.scope):
            return section
    return position.section


def _get_allowed_class(name: Any, position: _Position) -> Any:
    section = position.section
    if getattr(position.owner, "__name__", None) in ("Albu", _Albumentation.__name__):
        # Albu looks its transforms up in albumentations, whose functions have lowercase names.
        if isinstance(name, str) and re.fullmatch(r"[A-Z][A-Za-z0-9]*", name):
            return _Albumentation
    elif cls := _find_class(section.registry, name, position.scope):
        is_listed = cls.__name__ in section.classes.split()
        if _is_custom(cls) or is_listed or cls.__module__.startswith(section.modules):
            return cls
        raise position.make_error(name, "this type is not on the allowlist")
    reason = "no such type is registered. If a module of yours registers it, give it with --imports"
    raise position.make_error(name, reason)


class _Albumentation:
    """Represents any transform of albumentations."""


def _is_custom(cls: Any) -> bool:
    return not cls.__module__.startswith(BUILTIN_PACKAGES)


def _find_class(root: Registry | None, name: Any, scope: str) -> Any:
    """Return what Registry.get would, or None where that would import `name` as a module."""
    if root is None or not isinstance(name, str):
        return None
    classes = {registry.scope: registry.module_dict for registry in _iterate_registries(root)}
    prefix, is_scoped, unscoped_name = name.partition(".")
    if is_scoped:
        return classes.get(prefix, {}).get(unscoped_name)
    return classes.get(scope, {}).get(name) or root.module_dict.get(name)


def _iterate_registries(registry: Registry) -> Iterator[Registry]:
    yield registry
    for child in registry.children.values():
        yield from _iterate_registries(child)
