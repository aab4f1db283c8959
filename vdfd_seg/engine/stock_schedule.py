"""Converts an MMSegmentation config's learning rate, loop and schedulers to per-task settings."""

from collections.abc import Mapping
from typing import Any

from ..errors import blame_config

LATER_RATE = 0.1  # as a fraction of the config's
TRAIN_LOOPS = ("EpochBasedTrainLoop", "IterBasedTrainLoop")
# The curve of these depends on no step count but `begin`, `end` and the milestones.
SCALABLE_SCHEDULERS = ("Constant", "CosineAnnealing", "Linear", "MultiStep", "Poly")
ABSOLUTE_KEYS = ("begin", "by_epoch", "convert_to_iter_based", "end")
NEGLIGIBLE_ETA_MIN_RATIO = 0.01  # It is that of MMSegmentation's default schedules.


def convert_schedule(
    stock: Mapping[str, Any], defaults: Mapping[str, Any], learning_rate: float, repeat_count: int
) -> dict[str, Any]:
    """Return `schedule` and `param_scheduler`. `repeat_count` is RepeatDataset's `times`."""
    loop, explicit = stock.get("train_cfg") or {}, stock.get("schedule") or {}
    converted: dict[str, Any] = {}
    with blame_config("train_cfg"):
        if loop.get("type", TRAIN_LOOPS[0]) not in TRAIN_LOOPS:
            raise ValueError(f"{loop['type']} is not supported. The engine has its own loop.")
        if loop.get("max_epochs"):
            converted["epochs"] = loop["max_epochs"] * repeat_count
    if stock["optim_wrapper"].get("clip_grad"):  # The default would take precedence over it.
        converted["max_grad_norm"] = None
    with blame_config("schedule"):
        phases = {
            name: {**defaults[name], **converted, "lr": rate, **explicit.get(name, {})}
            for name, rate in (("first", learning_rate), ("later", learning_rate * LATER_RATE))
        }
    with blame_config("param_scheduler"):
        configs = stock.get("param_scheduler") or []
        configs = [configs] if isinstance(configs, Mapping) else configs
        schedulers = [
            _convert_scheduler(config, loop, learning_rate, is_only_scheduler=len(configs) == 1)
            for config in configs
        ]
    return {"schedule": {**explicit, **phases}, "param_scheduler": schedulers}


def _convert_scheduler(
    config: Mapping[str, Any],
    loop: Mapping[str, Any],
    learning_rate: float,
    *,
    is_only_scheduler: bool,
) -> dict[str, Any]:
    """Give the scheduler the same fraction of a task that it had of the training loop."""
    scheduler = {key: value for key, value in config.items() if key not in ABSOLUTE_KEYS}
    type_name, begin = config["type"], config.get("begin", 0)
    if not type_name.startswith((*SCALABLE_SCHEDULERS, "Step")):
        raise ValueError(
            f"{type_name} cannot be scaled to the length of a task. Use a linear, constant, "
            "polynomial, cosine or step schedule."
        )
    if not type_name.endswith("Momentum"):
        ratio = round((scheduler.pop("eta_min", None) or 0) / learning_rate, 6)
        if ratio > NEGLIGIBLE_ETA_MIN_RATIO:
            scheduler["eta_min_ratio"] = ratio
    period = scheduler.pop("T_max", None)
    unit = "max_epochs" if config.get("by_epoch", True) else "max_iters"
    if not (length := loop.get(unit)):
        if type_name not in ("CosineAnnealingLR", "PolyLR") or not is_only_scheduler:
            raise ValueError(f"{type_name} needs train_cfg.{unit}, to be scaled to a task")
        return scheduler
    end = min(config.get("end", length), length)
    if period not in (None, end - begin):
        raise ValueError(f"T_max={period} is not supported. It must be end - begin, {end - begin}.")
    scheduler["shares"] = [begin / length, end / length]
    if step_size := scheduler.pop("step_size", None):
        scheduler["type"] = f"Multi{type_name}"
        scheduler["milestones"] = range(step_size, end + step_size, step_size)
    if milestones := scheduler.pop("milestones", None):
        scheduler["milestone_shares"] = [step / length for step in milestones]
    return scheduler
