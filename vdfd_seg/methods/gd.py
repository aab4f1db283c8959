"""Global distillation (Lee et al., ICCV 2019), without external data."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import Tensor

from ..models import ContinualModel, ForwardRecord, Stage, Teacher
from .coreset import ReplayLoss
from .passes import summed
from .terms import checked_weight, distillation

TEMPERATURE = 2
BALANCING = 0.1  # the last stage's share of the epochs, and of the rate


@MODELS.register_module()
class GDLoss(ReplayLoss):
    """Trains an expert on the new task, distils it and the teacher, then balances the head."""

    _labels_shown: Tensor

    def __init__(self, *, weight: float = 1.0) -> None:
        super().__init__()
        self.weight = checked_weight("weight", weight)
        self._expert: Teacher | None = None
        self._class_weights: Tensor | None = None

    def stages(self, model: ContinualModel) -> Iterator[Stage]:
        if self.coreset is None:
            yield Stage()
            return
        start = copy.deepcopy(model.network.state_dict())
        self.replaces_task_loss = False
        yield Stage(name="expert", is_last=False)

        self._expert, self.replaces_task_loss = Teacher(model), True
        self._labels_shown = torch.zeros(len(model.task.classes), device=model.device).long()
        model.network.load_state_dict(start)
        yield Stage(name="distillation", replay=self.coreset, epochs=1 - BALANCING, is_last=False)

        counts = self._labels_shown.float()
        self._class_weights = counts.mean() / counts.clamp(min=1)
        trained = [value for value in model.backbone.parameters() if value.requires_grad]
        for value in trained:
            value.requires_grad_(False)
        yield Stage(name="balancing", replay=self.coreset, epochs=BALANCING, lr=BALANCING)
        for value in trained:
            value.requires_grad_(True)

    def forward(self, record: ForwardRecord) -> dict[str, Tensor]:
        if self._expert is None:
            return {}
        logits, old = record.logits, record.task.old_classes
        self._labels_shown += summed(F.one_hot(record.labels, logits.shape[1]).sum(dim=0))
        each = F.cross_entropy(logits, record.labels, self._class_weights, reduction="none")
        expert_logits = self._expert(record).logits
        return {
            "loss_ce": each.mean(),
            "loss_teacher": self._distil(logits[:, :old], record.teacher.logits, logits.shape[1]),
            "loss_expert": self._distil(logits[:, old:], expert_logits[:, old:], logits.shape[1]),
        }

    def get_extra_state(self) -> dict[str, Any] | None:
        """What the earlier stages have left, for a save within the task."""
        if self._expert is None:
            return None
        expert = self._expert.model.state_dict()
        return dict(expert=expert, shown=self._labels_shown, class_weights=self._class_weights)

    def set_extra_state(self, state: dict[str, Any] | None) -> None:
        if state and self._expert:
            self._expert.model.load_state_dict(state["expert"])
            self._labels_shown.copy_(state["shown"])
            if self._class_weights is not None:
                self._class_weights.copy_(state["class_weights"])

    def end_task(self) -> None:
        self._expert = self._class_weights = None

    def _distil(self, logits: Tensor, targets: Tensor, all_classes: int) -> Tensor:
        """Summed over its classes, and weighted by their share of all."""
        classes = logits.shape[1]
        summed = classes * distillation(logits / TEMPERATURE, targets / TEMPERATURE)
        return self.weight * TEMPERATURE**2 * classes / all_classes * summed
