"""ILT (Michieli and Zanuttigh, ICCV Workshops 2019): LwF, and the backbone's output held too."""

import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import Tensor

from ..models import ForwardRecord
from .lwf import LwFLoss
from .terms import checked_weight


@MODELS.register_module()
class ILTLoss(LwFLoss):
    taps = ("stage4",)

    def __init__(self, *, weight: float = 100.0, feature_weight: float = 100.0) -> None:
        super().__init__(weight=weight)
        self.feature_weight = checked_weight("feature_weight", feature_weight)

    def forward(self, record: ForwardRecord) -> dict[str, Tensor]:
        student, teacher = (one.features["stage4"].float() for one in (record, record.teacher))
        features = self.feature_weight * F.mse_loss(student, teacher)
        return {**super().forward(record), "loss_features": features}
