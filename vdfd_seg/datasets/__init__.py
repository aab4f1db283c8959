"""Readers, transforms, the task-splitting wrapper and the data check. Importing registers them."""

from .. import compat  # noqa: F401
from . import audit
from .catalog import Catalog
from .check import Inspection, check_files, inspect_files
from .faults import BadData, Fault, Kind
from .file_transforms import LoadImage, LoadMask
from .images import MAX_PIXELS, read_image
from .labelled_sets import CIFAR100, ClassFolders, LabelledSet, TinyImageNet
from .labels import BatchView, LabelCatalog, LabelledTask
from .legend import MaskSettings
from .loading import Draw, draws, make_loader
from .masks import MaskCatalog
from .readers import (
    ADE20KWithBackground,
    CamVidDrives,
    CityscapesLabelIds,
    DemoStreets,
    FolderDataset,
    PascalVOC,
)
from .task_dataset import TaskDataset
from .transforms import CentreView, RandomView

__all__ = [
    "CIFAR100",
    "MAX_PIXELS",
    "ADE20KWithBackground",
    "BadData",
    "BatchView",
    "CamVidDrives",
    "Catalog",
    "CentreView",
    "CityscapesLabelIds",
    "ClassFolders",
    "DemoStreets",
    "Draw",
    "Fault",
    "FolderDataset",
    "Inspection",
    "Kind",
    "LabelCatalog",
    "LabelledSet",
    "LabelledTask",
    "LoadImage",
    "LoadMask",
    "MaskCatalog",
    "MaskSettings",
    "PascalVOC",
    "RandomView",
    "TaskDataset",
    "TinyImageNet",
    "audit",
    "check_files",
    "draws",
    "inspect_files",
    "make_loader",
    "read_image",
]
