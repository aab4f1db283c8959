"""Applies the settings of a head's loss_decode, and rejects those that cannot take effect."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from mmseg.models import CrossEntropyLoss, DiceLoss, LovaszLoss, TverskyLoss
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.models.losses import cross_entropy
from torch import Tensor, nn

from ..scenarios import UNNAMED, VOID, Task

PER_CLASS_KEYS = ("class_weight", "alpha")  # FocalLoss takes a list as alpha.


def list_losses(head: BaseDecodeHead) -> list[Any]:
    losses = head.loss_decode
    return list(losses) if isinstance(losses, nn.ModuleList) else [losses]


def prepare_class_weights(head: BaseDecodeHead) -> None:
    """Keep each per-class setting by class id, since every task reindexes it by output."""
    for loss in list_losses(head):
        settings = {key: getattr(loss, key) for key in PER_CLASS_KEYS if hasattr(loss, key)}
        loss.settings_by_class_id = {
            key: np.asarray(values).tolist() for key, values in settings.items() if np.ndim(values)
        }
        if _is_softmax_cross_entropy(loss) and loss.class_weight is not None:
            loss.cls_criterion = _compute_weighted_cross_entropy


def select_class_weights(head: BaseDecodeHead, class_ids: Sequence[int]) -> None:
    """Index the per-class settings by output. `class_ids` has the class id of each output."""
    for loss in list_losses(head):
        for key, values in loss.settings_by_class_id.items():
            setattr(loss, key, [values[class_id] for class_id in class_ids])


def compute_label_weights(head: BaseDecodeHead, labels: Tensor, task: Task) -> Tensor | None:
    """Return each label's factor in a mean over all pixels, or None if every factor is 1."""
    loss = list_losses(head)[0]
    if loss.class_weight is None and not loss.avg_non_ignore:
        return None
    class_weights = torch.tensor(loss.class_weight or [1.0] * len(task.classes)).float()
    weights = _make_label_table(class_weights.to(labels.device))
    if task.unlabelled == UNNAMED:
        weights[UNNAMED] = weights[: task.old_classes].mean()
    denominator = _compute_denominator(labels, weights, loss.avg_non_ignore)
    return weights * labels.numel() / denominator.clamp(min=torch.finfo().eps)


def _compute_weighted_cross_entropy(
    logits: Tensor, labels: Tensor, pixel_weights: Tensor | None, **settings: Any
) -> Tensor:
    """MMSegmentation's cross_entropy alone would index class_weight with the void label."""
    if settings["reduction"] == "mean":
        weights = _make_label_table(settings["class_weight"])
        settings["avg_factor"] = _compute_denominator(labels, weights, settings["avg_non_ignore"])
    return cross_entropy(logits, labels, pixel_weights, **settings)


def _make_label_table(class_weights: Tensor) -> Tensor:
    return nn.functional.pad(class_weights, (0, VOID + 1 - len(class_weights)))


def _compute_denominator(labels: Tensor, weights: Tensor, avg_non_ignore: bool) -> Tensor:
    """Unless `avg_non_ignore` is set, a void pixel counts with the labeled pixels' mean weight."""
    total = weights[labels].sum()
    return total if avg_non_ignore else total * labels.numel() / (labels != VOID).sum().clamp(min=1)


def _is_softmax_cross_entropy(loss: nn.Module) -> bool:
    return type(loss) is CrossEntropyLoss and not (loss.use_sigmoid or loss.use_mask)


def list_custom_loss_settings(head: BaseDecodeHead, *, allow_weights: bool) -> list[str]:
    """Return the settings in which the head's loss differs from one mean cross-entropy."""
    loss, *other_losses = losses = list_losses(head)
    if other_losses or type(loss) is not CrossEntropyLoss:
        return [f"loss_decode={'+'.join(type(loss).__name__ for loss in losses)}"]
    defaults: dict[str, Any] = dict(use_sigmoid=False, use_mask=False, reduction="mean")
    if not allow_weights:
        defaults |= dict(class_weight=None, avg_non_ignore=False, loss_weight=1.0)
    values = {key: getattr(loss, key) for key in defaults} | loss.settings_by_class_id
    settings = [f"loss_decode.{k}={values[k]}" for k in defaults if values[k] != defaults[k]]
    return [*settings, f"sampler={type(head.sampler).__name__}"] if head.sampler else settings


def iterate_head_errors(head: BaseDecodeHead, class_count: int, task: Task) -> Iterator[str]:
    """Yield a message for each unsupported setting, which starts with its key in the head."""
    void_hint = f"is not supported, since void is {VOID}. Label the pixels to ignore {VOID}."
    losses = list_losses(head)
    if head.ignore_index != VOID:
        yield f"ignore_index={head.ignore_index} {void_hint}"
    if head.threshold is not None:
        yield f"threshold={head.threshold} has no effect: a pixel gets its largest logit's class."
    if head.sampler and all(isinstance(loss, LovaszLoss | TverskyLoss) for loss in losses):
        yield f"sampler has no effect on {type(losses[0]).__name__}, which takes no pixel weights."
    is_in_id_order = task.classes == list(range(len(task.classes)))
    for loss in losses:
        if "loss" not in loss.loss_name:
            yield (
                f"loss_decode.loss_name={loss.loss_name!r} would not be minimized, since the name "
                f"does not contain 'loss'. Use 'loss_{loss.loss_name}'."
            )
        for key, values in loss.settings_by_class_id.items():
            if len(values) != class_count:
                yield (
                    f"loss_decode.{key} has {len(values)} values, but the dataset has "
                    f"{class_count} classes. Pass one value for each class id."
                )
        if type(loss) is CrossEntropyLoss and loss.use_sigmoid and loss.settings_by_class_id:
            yield "loss_decode.class_weight is not supported together with use_sigmoid=True."
        ignore_index = getattr(loss, "ignore_index", VOID)
        if not isinstance(loss, DiceLoss):
            if ignore_index != VOID:
                yield f"loss_decode.ignore_index={ignore_index} {void_hint}"
        elif ignore_index not in (VOID, None) and not is_in_id_order:
            yield f"loss_decode.ignore_index={ignore_index} needs classes learned in id order."
        if isinstance(getattr(loss, "classes", None), list) and not is_in_id_order:
            yield f"loss_decode.classes={loss.classes} needs classes learned in id order."
