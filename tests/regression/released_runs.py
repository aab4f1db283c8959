"""The runs in the regression archive, and the operations that both its writer and its tests run.

Paths are relative to the root of the extracted archive, which must be the working directory.
"""

import shutil
import signal
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

from mmengine.runner import Runner

import vdfd_seg
from vdfd_seg.errors import Stopped

ARCHIVE = Path(__file__).with_name("format_1.tar.xz")
CONFIG_DIGESTS = Path(__file__).with_name("format_1_configs.json")
OVERRIDES = Path(__file__).with_name("format_1_overrides.json")

# The runs of a scenario share their data and protocol, so `compare` accepts them together.
METHODS_BY_SCENARIO = {
    "domains": ["finetune", "joint", "vdfd", "vdfd_plus", "ewc", "lwf", "ilt"],
    "classes": ["vdfd", "vdfd_plus", "mib", "plop", "rcil"],
    "reordered_classes": ["vdfd"],
    "cityscapes": ["vdfd"],
    "mmseg_config": ["vdfd"],
    "task_incremental": ["finetune", "vdfd", "ewc", "lwf", "icarl", "gd"],
    "class_incremental": ["vdfd_plus"],
}
TRAINED_RUNS = [
    f"{scenario}/{method}"
    for scenario, methods in METHODS_BY_SCENARIO.items()
    for method in methods
]
ALL_RUNS = [*TRAINED_RUNS, "extended/vdfd_plus", "adopted/vdfd"]
SEGMENTATION_RUNS = [name for name in ALL_RUNS if "_incremental/" not in name]
# Format 1's `extend` swaps the classes of a reordered run, so it gives no expected result.
EXTENDED_RUNS = [name for name in SEGMENTATION_RUNS if not name.startswith("reordered_classes/")]
# Format 1's release started their second task's class without a margin below the background.
SHORT_CLASS_TASK_RUNS = [
    *(f"classes/{method}" for method in ("vdfd", "mib", "plop", "rcil")),
    "reordered_classes/vdfd",
]
PREDICTION_INPUTS = "data/domains/img_dir/val"
# An interrupted run is this many iterations from its end. GD is then in its second stage.
REMAINING_ITERATION_COUNT = 5


@contextmanager
def record_losses(interrupt_after=None):
    """Yield a list that receives the loss terms of each training iteration.

    After `interrupt_after` iterations, the process receives SIGTERM.
    """
    losses, call_hook = [], Runner.call_hook

    def spy_on_hook(runner, name, **arguments):
        if name == "after_train_iter":
            losses.append({term: value.item() for term, value in arguments["outputs"].items()})
            if len(losses) == interrupt_after:
                signal.raise_signal(signal.SIGTERM)
        call_hook(runner, name, **arguments)

    with mock.patch.object(Runner, "call_hook", spy_on_hook):
        yield losses


def list_checkpoints(work_directory):
    return sorted(Path(work_directory).glob("task_*.pth"))


def train_run(name, work_directory, *, interrupt_after=None, **flags):
    """Return the loss terms of each iteration."""
    with record_losses(interrupt_after) as losses, suppress(Stopped):
        vdfd_seg.train(f"configs/{name}.py", work_dir=work_directory, **flags)
    return losses


def resume_after_first_task(name, work_directory):
    """Train the second task from the stored task_1.pth, and return its loss terms."""
    second_task_files = shutil.ignore_patterns("task_2*", "results.json")
    shutil.copytree(f"finished/{name}", work_directory, ignore=second_task_files)
    return train_run(name, work_directory, resume=True)


def resume_from_snapshot(name, work_directory):
    """Finish the stored interrupted run, and return the loss terms of the remaining iterations."""
    shutil.copytree(f"interrupted/{name}", work_directory)
    return train_run(name, work_directory, resume=True)


def extend_run(name, work_directory):
    """Add a site to the run's last checkpoint, and return the loss terms of each iteration."""
    checkpoint = list_checkpoints(f"finished/{name}")[-1]
    scenario = name.partition("/")[0]
    old_data = {
        "classes": ["data/classes"],
        "cityscapes": ["data/cityscapes"],
        "extended": ["data/domains", "data/new_class"],
    }.get(scenario, ["data/domains"])
    with record_losses() as losses:
        vdfd_seg.extend(
            checkpoint, "data/new_site", old_data=old_data, work_dir=work_directory, epochs=2
        )
    return losses
