"""Continual semantic segmentation without the old images, on MMSegmentation."""

from .api import Learned, adopt, export, extend, predict, score, train
from .errors import UserError

__all__ = ["Learned", "UserError", "adopt", "export", "extend", "predict", "score", "train"]
