"""One task's optimizer and schedule, over the network and the losses' own parameters."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from mmengine.optim import OptimWrapper, build_optim_wrapper
from mmseg.registry import OPTIM_WRAPPERS, PARAM_SCHEDULERS
from torch import Tensor, nn

from ..errors import blame_config
from ..models import ContinualModel
from .log import without_chatter
from .settings import Phase, refuse_unknown

PARAMWISE_KEYS = {
    "bias_decay_mult",
    "bias_lr_mult",
    "bypass_duplicate",
    "custom_keys",
    "dcn_offset_lr_mult",
    "dwconv_decay_mult",
    "flat_decay_mult",
    "norm_decay_mult",
}
# MMSegmentation's configs name these whether or not their network has them.
USUAL_NAMES = ("absolute_pos_embed", "cls_token", "pos_block", "pos_embed")


@OPTIM_WRAPPERS.register_module()
class ContinualOptimWrapper(OptimWrapper):
    """Scales the loss where the network runs in float16, and clips each part by itself.

    `clip_grad` covers the network alone, since a GCN's gradient would use up a shared clip. A
    group that a loss adds is clipped to its own `max_grad_norm`, if it has one.
    """

    loss_weight = 1.0

    def __init__(self, *, scaler: torch.amp.GradScaler, **settings: Any) -> None:
        super().__init__(**settings)
        self._scaler = scaler
        self._network_parameters: list[nn.Parameter] = [
            parameter for group in self.optimizer.param_groups for parameter in group["params"]
        ]

    def backward(self, loss: Tensor, **options: Any) -> None:
        super().backward(self._scaler.scale(self.loss_weight * loss), **options)

    def step(self, **options: Any) -> None:
        self._scaler.unscale_(self.optimizer)
        if self.clip_grad_kwargs:
            self.clip_func(self._network_parameters, **self.clip_grad_kwargs)
        for group in self.optimizer.param_groups:
            if "max_grad_norm" in group:
                nn.utils.clip_grad_norm_(group["params"], group["max_grad_norm"])
        self._scaler.step(self.optimizer, **options)
        self._scaler.update()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "scaler": self._scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if scaler := state.pop("scaler"):  # There is none if the run began on other hardware.
            self._scaler.load_state_dict(scaler)
        super().load_state_dict(state)


def build_optimizer(model: ContinualModel, config: Mapping[str, Any], phase: Phase) -> OptimWrapper:
    scaler = torch.amp.GradScaler(model.device.type, enabled=model.compute_dtype == torch.float16)
    with blame_config("optim_wrapper"):
        if "lr" in config["optimizer"]:
            raise ValueError("the rates are set by schedule.first.lr and schedule.later.lr")
        if config.get("type", "OptimWrapper") != "OptimWrapper":
            raise ValueError(
                f"type={config['type']} is not supported. Leave the type out; mixed precision is "
                "set by amp."
            )
        if "constructor" not in config:
            _check_paramwise(config.get("paramwise_cfg") or {}, model.network)
        optimizer = {**config["optimizer"], "lr": phase.lr}
        if scaler.is_enabled():
            # Fused SGD leaves its momentum uninitialised when the scaler skips the first step.
            optimizer.pop("fused", None)
        settings = {"type": ContinualOptimWrapper, "optimizer": optimizer, "scaler": scaler}
        if phase.max_grad_norm is not None:
            settings["clip_grad"] = dict(max_norm=phase.max_grad_norm)
        if phase.classifier_lr_mult != 1:
            # With any paramwise_cfg, mmengine makes the per-parameter groups that snapshots store.
            settings["paramwise_cfg"] = config.get("paramwise_cfg") or {"custom_keys": {}}
        with without_chatter():
            wrapper = build_optim_wrapper(model.network, {**config, **settings})
    if phase.classifier_lr_mult != 1:
        _scale_learning_rate(wrapper.optimizer, model.classifier, phase.classifier_lr_mult)
    for loss in model.losses.values():
        loss.join_optimizer(wrapper.optimizer)
    return wrapper


def _scale_learning_rate(optimizer: torch.optim.Optimizer, layer: nn.Module, factor: float) -> None:
    """Multiply the learning rate of `layer` by `factor`, whichever groups contain it."""
    layer_parameters = set(layer.parameters())
    for group in list(optimizer.param_groups):
        scaled = [parameter for parameter in group["params"] if parameter in layer_parameters]
        if len(scaled) == len(group["params"]):
            group["lr"] *= factor
        elif scaled:
            group["params"] = [p for p in group["params"] if p not in layer_parameters]
            optimizer.add_param_group({**group, "params": scaled, "lr": group["lr"] * factor})


def _check_paramwise(config: Mapping[str, Any], network: nn.Module) -> None:
    """mmengine passes over whatever it does not recognise here."""
    refuse_unknown(config, PARAMWISE_KEYS, "paramwise_cfg")
    names = [name for name, _ in network.named_parameters()]
    for part, settings in config.get("custom_keys", {}).items():
        if part not in USUAL_NAMES and not any(part in name for name in names):
            raise ValueError(f"paramwise_cfg names {part}, which is in no parameter's name")
        refuse_unknown(settings, ("lr_mult", "decay_mult"), f"{part} in paramwise_cfg")


def build_schedulers(
    wrapper: OptimWrapper,
    configs: Mapping[str, Any] | Iterable[Mapping[str, Any]],
    *,
    iterations: int,
    epochs: int,
) -> Sequence[Any]:
    # mmengine's decays reach zero one step before `end`; the last iteration should still learn.
    by_iteration = dict(by_epoch=False, end=iterations + 1)
    by_epoch = dict(convert_to_iter_based=True, epoch_length=iterations // epochs, end=epochs)
    schedulers = []
    with blame_config("param_scheduler"):
        for config in [configs] if isinstance(configs, Mapping) else configs or []:
            settings = {**(by_epoch if config.get("by_epoch") else by_iteration), **config}
            if getattr(PARAM_SCHEDULERS.get(settings["type"]), "need_val_args", False):
                raise ValueError(
                    f"{settings['type']} needs validation scores, and a task is evaluated only "
                    "after its training"
                )
            if settings["by_epoch"]:  # The engine steps schedulers after each iteration only.
                settings["convert_to_iter_based"] = True
            if "eta_min_ratio" in settings and settings["type"] == "PolyLR":
                settings["type"] = "PolyLRRatio"
            if shares := settings.pop("milestone_shares", None):
                settings["milestones"] = [round(share * iterations) for share in shares]
            if span := settings.pop("shares", None):
                settings["begin"], settings["end"] = (round(s * (iterations + 1)) for s in span)
                if settings["end"] - settings["begin"] < 2:  # A short task has no room for it.
                    continue
            if "end" in config or settings.get("begin", 0) < settings["end"]:
                schedulers.append(PARAM_SCHEDULERS.build({**settings, "optimizer": wrapper}))
    return schedulers
