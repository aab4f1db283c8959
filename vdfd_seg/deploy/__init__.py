"""A checkpoint as a plain MMSegmentation model: to predict with, and to export."""

from .export import write_export
from .plain import PlainModel
from .predict import write_predictions

__all__ = ["PlainModel", "write_export", "write_predictions"]
