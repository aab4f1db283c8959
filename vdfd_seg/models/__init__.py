"""Networks that learn task after task, and the interface through which methods join in."""

from .. import compat  # noqa: F401
from .classifier import ContinualClassifier
from .continual import ContinualModel, Teacher
from .interface import ContinualLoss, ForwardRecord, MethodHook, Stage
from .preact_resnet import PreActResNet
from .segmentor import ContinualSegmentor
from .sync_norm import synchronise_norms

__all__ = [
    "ContinualClassifier",
    "ContinualLoss",
    "ContinualModel",
    "ContinualSegmentor",
    "ForwardRecord",
    "MethodHook",
    "PreActResNet",
    "Stage",
    "Teacher",
    "synchronise_norms",
]
