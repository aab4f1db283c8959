"""VDFD's mathematics in plain torch. docs/method.md has the formulas."""

from .distillation import Distillation
from .drift import Drift
from .gradients import GradientPass, sample_outputs
from .graph import PrecisionGCN
from .memory import TaskMemory, compress
from .moments import ClassMoments, paired_products, with_one
from .noise import GradientVariance, Pair, draw_pairs
from .parameters import LinearForm, SharedParameter, shared_parameters
from .pixels import PixelSums, upsampling
from .refit import discriminant, refitted

__all__ = [
    "ClassMoments",
    "Distillation",
    "Drift",
    "GradientPass",
    "GradientVariance",
    "LinearForm",
    "Pair",
    "PixelSums",
    "PrecisionGCN",
    "SharedParameter",
    "TaskMemory",
    "compress",
    "discriminant",
    "draw_pairs",
    "paired_products",
    "refitted",
    "sample_outputs",
    "shared_parameters",
    "upsampling",
    "with_one",
]
