"""Walks the tasks, and gives each to an mmengine Runner. It knows no method, dataset or network."""

from .. import compat  # noqa: F401
from .adoption import adopted_run
from .checkpoint import Checkpoint
from .config import complete_config, load_config, read_config
from .experiment import Experiment
from .extension import Extension
from .planning import check_tasks, make_plan
from .processes import launched, main_first
from .reports import read_pictures, read_run
from .scoring import score_checkpoint
from .sequence import learn_tasks
from .start import new_run
from .stored_config import import_modules, refuse_code
from .workdir import WorkDir

__all__ = [
    "Checkpoint",
    "Experiment",
    "Extension",
    "WorkDir",
    "adopted_run",
    "check_tasks",
    "complete_config",
    "import_modules",
    "launched",
    "learn_tasks",
    "load_config",
    "main_first",
    "make_plan",
    "new_run",
    "read_config",
    "read_pictures",
    "read_run",
    "refuse_code",
    "score_checkpoint",
]
