"""iCaRL (Rebuffi et al., CVPR 2017): replay, a sigmoid per class, and the nearest class mean."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import Tensor

from ..models import ContinualModel, ForwardRecord, Stage
from .coreset import ReplayLoss


@MODELS.register_module()
class ICaRLLoss(ReplayLoss):
    joins_first_task = True  # A teacher that learned by softmax has no meaningful sigmoids.

    def __init__(self) -> None:
        super().__init__()
        self.means = torch.empty(0)

    def stages(self, model: ContinualModel) -> Iterator[Stage]:
        yield Stage(replay=self.coreset)

    def forward(self, record: ForwardRecord) -> dict[str, Tensor]:
        logits, old = record.logits, record.task.old_classes
        targets = F.one_hot(record.labels, logits.shape[1]).to(logits.dtype)
        if old:
            targets[:, :old] = record.teacher.logits.sigmoid()
        total = F.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
        return {"loss_sigmoid": total / len(logits)}

    def use_coreset(self, model: ContinualModel, features: Callable[[], Tensor]) -> None:
        assert self.coreset is not None
        unit = F.normalize(features(), dim=1)
        sums = unit.new_zeros(len(model.task.classes), unit.shape[1])
        self.means = F.normalize(sums.index_add(0, self.coreset[1], unit), dim=1)

    def class_scores(self, record: ForwardRecord) -> Tensor:
        """Among unit vectors, the nearest has the largest product."""
        features = record.features["pooled"]
        return features @ self.means.to(features.device).T

    def memory(self) -> dict[str, Any]:
        return {**super().memory(), "means": self.means}

    def load_memory(self, stored: dict[str, Any]) -> None:
        super().load_memory(stored)
        self.means = stored["means"]
