"""LwF (Li and Hoiem, ECCV 2016), in the arithmetic of MiB's authors."""

from functools import partial
from typing import Literal

import torch
from mmseg.registry import MODELS
from torch import Tensor

from ..models import ContinualLoss, ForwardRecord
from .terms import checked_weight, distillation, teachers_mean


@MODELS.register_module()
class LwFLoss(ContinualLoss):
    """Where each task has a head, each is distilled by itself."""

    needs_teacher = True

    def __init__(
        self,
        *,
        weight: float = 100.0,
        temperature: float = 1.0,
        over_classes: Literal["mean", "sum"] = "mean",
    ) -> None:
        super().__init__()
        self.weight = checked_weight("weight", weight)
        if not checked_weight("temperature", temperature):
            raise ValueError("temperature must be above 0")
        if over_classes not in ("mean", "sum"):
            raise ValueError(f"over_classes must be 'mean' or 'sum', not {over_classes!r}")
        self.temperature, self.over_classes = temperature, over_classes

    def forward(self, record: ForwardRecord) -> dict[str, Tensor]:
        heads = record.task.heads[:-1] or [record.teacher.logits.shape[1]]
        return {"loss_logits": self.weight * teachers_mean(record, partial(self._distil, heads))}

    def _distil(self, heads: list[int], *logits: Tensor) -> Tensor:
        student, teacher = (
            (one[:, : sum(heads)] / self.temperature).split(heads, dim=1) for one in logits
        )
        kept = list(map(distillation, student, teacher))
        if self.over_classes == "sum":
            kept = [classes * mean for classes, mean in zip(heads, kept, strict=True)]
        return torch.stack(kept).sum()
