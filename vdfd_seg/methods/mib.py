"""MiB (Cermelli et al., CVPR 2020): losses that allow for the changing meaning of background."""

from mmseg.registry import MODELS
from torch import Tensor

from ..models import ContinualLoss, ContinualModel, ContinualSegmentor, ForwardRecord
from ..scenarios import Task
from .terms import (
    checked_weight,
    start_from_background,
    teachers_mean,
    unbiased_distillation,
)


@MODELS.register_module()
class MiBLoss(ContinualLoss):
    """Without new classes, this is LwF."""

    works_on = ContinualSegmentor
    applies_head_weights = True
    needs_teacher = True

    def __init__(self, *, weight: float = 10.0) -> None:
        super().__init__()
        self.weight = checked_weight("weight", weight)

    def begin_task(self, model: ContinualModel, task: Task) -> None:
        self.replaces_task_loss = task.adds_classes
        if task.adds_classes:
            start_from_background(model.classifier, task, model.iteration_count)

    def forward(self, record: ForwardRecord) -> dict[str, Tensor]:
        terms = {}
        if record.task.adds_classes:
            terms["loss_ce"] = record.unbiased_cross_entropy()
        kept = teachers_mean(record, unbiased_distillation)
        return {**terms, "loss_logits": self.weight * kept}
