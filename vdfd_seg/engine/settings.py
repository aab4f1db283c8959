"""The parts of a config that the engine reads itself, checked before anything is trained."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any

from ..errors import blame_config, require_flag, require_whole, suggestion


@dataclass(frozen=True, kw_only=True)
class LoaderSettings:
    dataset: Mapping[str, Any]
    batch_size: int = 1
    num_workers: int = 0
    cache_gigabytes: float = 2

    def __post_init__(self) -> None:
        require_whole("batch_size", self.batch_size, least=1)
        require_whole("num_workers", self.num_workers, least=0)
        if self.cache_gigabytes != 0:
            _require_positive("cache_gigabytes", self.cache_gigabytes)


@dataclass(frozen=True, kw_only=True)
class Phase:
    """How the first task is trained, or each later one."""

    epochs: int
    lr: float
    freeze_norm: bool = False
    max_grad_norm: float | None = None
    classifier_lr_mult: float = 1
    freeze_backbone_for_classes: bool = False

    def __post_init__(self) -> None:
        require_whole("epochs", self.epochs, least=1)
        _require_positive("lr", self.lr)
        _require_positive("classifier_lr_mult", self.classifier_lr_mult)
        if self.max_grad_norm is not None:
            _require_positive("max_grad_norm", self.max_grad_norm)
        require_flag("freeze_norm", self.freeze_norm)
        require_flag("freeze_backbone_for_classes", self.freeze_backbone_for_classes)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    first: Mapping[str, Any]
    later: Mapping[str, Any]


def read_settings[Settings](kind: type[Settings], values: Mapping[str, Any], key: str) -> Settings:
    """Fill the dataclass `kind` from the config's `key`."""
    known = {field.name: field for field in fields(kind)}  # type: ignore[arg-type]
    with blame_config(key):
        refuse_unknown(values, known, "it")
        for name in known.keys() - values.keys():
            if known[name].default is MISSING:
                raise ValueError(f"it needs {name}")
        return kind(**values)


def refuse_unknown(names: Iterable[str], known: Collection[str], owner: str) -> None:
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"{owner} has no setting {unknown[0]}. {suggestion(unknown[0], known)}")


def _require_positive(name: str, value: object) -> None:
    if not isinstance(value, int | float) or not value > 0:
        raise ValueError(f"{name} must be a positive number, not {value!r}")
