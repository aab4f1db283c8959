"""PLOP (Douillard et al., CVPR 2021): Local POD, and the teacher's labels for the background."""

import math
from functools import lru_cache

import torch
from mmengine.runner import Runner
from mmseg.registry import HOOKS, MODELS
from torch import Tensor

from ..models import ContinualLoss, ContinualModel, ContinualSegmentor, ForwardRecord, MethodHook
from ..scenarios import BACKGROUND, VOID, Task
from .passes import summed, task_batches
from .terms import (
    checked_weight,
    mean_norm,
    pixel_cross_entropy,
    squared_gaps,
    start_from_background,
    weighted_mean,
)

BINS = 100
LOWEST_THRESHOLD = 1e-3


@HOOKS.register_module()
class EntropyThresholdHook(MethodHook):
    """Before a task with new classes, finds how unsure the teacher may be of each old one."""

    def before_train(self, runner: Runner) -> None:
        model = runner.model
        if not model.task.adds_classes:
            return
        classes = len(model.task.classes)
        histograms = torch.zeros(classes, BINS, dtype=torch.long, device=model.device)
        for inputs, labels in task_batches(runner, "entropy pass"):
            teacher_logits = model.teacher.model.observe(inputs, labels).full_logits
            histograms += uncertainty_histograms(teacher_logits, labels, classes)
        thresholds = entropy_thresholds(summed(histograms))
        for loss in self.losses:
            loss.thresholds = thresholds


@MODELS.register_module()
class PLOPLoss(ContinualLoss):
    taps = ("stage1_sum", "stage2_sum", "stage3_sum", "stage4_sum", "decoder")
    works_on = ContinualSegmentor
    needs_teacher = True
    needs_hook = EntropyThresholdHook
    thresholds: Tensor

    def __init__(self, *, feature_weight: float = 1e-2, logit_weight: float = 5e-4) -> None:
        super().__init__()
        self.weights = [checked_weight("feature_weight", feature_weight)] * len(self.taps)
        self.weights += [checked_weight("logit_weight", logit_weight)]

    def begin_task(self, model: ContinualModel, task: Task) -> None:
        self.replaces_task_loss = task.adds_classes
        if task.adds_classes:
            start_from_background(model.classifier, task, model.iteration_count)

    def forward(self, record: ForwardRecord) -> dict[str, Tensor]:
        terms = {}
        if record.task.adds_classes:
            terms["loss_ce"] = record.pixel_mean(
                lambda logits, labels, old: pseudo_label_loss(logits, old, labels, self.thresholds),
                record.teacher,
            )
        distances = [local_pod(gap) for gap in squared_gaps(record, self.taps)]
        return {**terms, "loss_pod": weighted_mean(distances, self.weights, record.task)}


def local_pod(gap: Tensor) -> Tensor:
    """The norm of the row and column means of 1, 4 and 16 tiles, whose sides follow the map's."""
    (across_rows, whole_rows), (across_columns, whole_columns) = (
        _tile_means(length, gap.dtype, gap.device) for length in gap.shape[2:]
    )
    # Two products, on the channels-last layout, take the place of six passes over the map.
    pixels = gap.movedim(1, -1)
    by_column = (across_rows @ pixels.flatten(2)).unflatten(2, pixels.shape[2:])
    by_row = (across_columns @ pixels).transpose(1, 2)
    is_tiled = (across_rows.any(dim=1) & across_columns.any(dim=1))[:, None]
    means = [
        by_column * (whole_columns & is_tiled)[..., None],
        by_row * (whole_rows & is_tiled)[..., None],
    ]
    return mean_norm(torch.cat(means, dim=2))


@lru_cache(maxsize=64)
def _tile_means(length: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """Along one axis, for each of 1 + 2 + 4 tiles: what averages it, and what its cut covers."""
    places = torch.arange(length, device=device)
    tiles = [(length // cuts, cuts, index) for cuts in (1, 2, 4) for index in range(cuts)]
    own = torch.stack([(places >= i * side) & (places < (i + 1) * side) for side, _, i in tiles])
    covered = torch.stack([places < cuts * side for side, cuts, _ in tiles])
    return own.to(dtype) / own.sum(dim=1, keepdim=True).clamp(min=1), covered


def uncertainty(teacher_logits: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Per pixel, the teacher's class and its entropy, scaled down as in the released code."""
    old_classes = teacher_logits.shape[1]
    chances = teacher_logits.softmax(dim=1)
    entropy = -(chances * (chances + 1e-8).log()).mean(dim=1)
    return chances.max(dim=1).indices, entropy / (math.log(old_classes) * math.log(classes))


def uncertainty_histograms(teacher_logits: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Of the background pixels, by the teacher's class: (classes, bins)."""
    predicted, unsure = uncertainty(teacher_logits, classes)
    cells = predicted * BINS + (unsure * BINS).long().clamp(max=BINS - 1)
    return cells[labels == BACKGROUND].bincount(minlength=classes * BINS).view(classes, BINS)


def entropy_thresholds(histograms: Tensor) -> Tensor:
    """The released code's median, whose running sum adds bin indices in place of bin counts."""
    bins = torch.arange(BINS, device=histograms.device)
    # How far half of a class's pixels reach past each bin's start, and past the last bin's end.
    half = histograms.sum(dim=1, keepdim=True).double() / 2
    reach, overshoot = half - bins * (bins - 1) / 2, half - bins.sum()
    holds_half = (reach >= 0) & (reach <= histograms)
    candidates = (bins + reach / histograms.clamp(min=1)) / BINS
    first = candidates.gather(1, holds_half.int().argmax(dim=1, keepdim=True))
    # Where no bin holds it, the released code gives ±∞ or NaN: all pixels pass, or nearly none.
    thresholds = first.where(holds_half.any(dim=1, keepdim=True), (overshoot >= 0).double())
    return thresholds.flatten().float().clamp(min=LOWEST_THRESHOLD)


def pseudo_label_loss(
    logits: Tensor, teacher_logits: Tensor, labels: Tensor, thresholds: Tensor
) -> Tensor:
    labels, factors = pseudo_labels(teacher_logits, labels, thresholds)
    return (factors * pixel_cross_entropy(logits, labels).mean(dim=(1, 2))).mean()


def pseudo_labels(
    teacher_logits: Tensor, labels: Tensor, thresholds: Tensor
) -> tuple[Tensor, Tensor]:
    """Background takes the teacher's class where that is sure, and is void elsewhere.

    Also returns the share of each image's background that was relabelled.
    """
    predicted, unsure = uncertainty(teacher_logits, len(thresholds))
    is_open = labels < teacher_logits.shape[1]
    is_rejected = is_open & (unsure >= thresholds[predicted])
    # An image without background has lost no pixel. The released code gives it the weight 0.
    factors = 1 - is_rejected.sum(dim=(1, 2)) / is_open.sum(dim=(1, 2)).clamp(min=1)
    return predicted.where(is_open, labels).masked_fill(is_rejected, VOID), factors
