"""Small predicted masks of a few held-out images, for reports. No image or label is kept."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from PIL import Image

from ..datasets import Catalog, check_files
from ..errors import UserError
from ..files import replacing
from ..models import ContinualModel
from ..scenarios import Plan, Task
from .experiment import Experiment
from .workdir import WorkDir

LONGEST_SIDE = 320


@torch.no_grad()
def save_previews(
    experiment: Experiment, model: ContinualModel, plan: Plan, work_dir: WorkDir
) -> None:
    catalog, task = experiment.catalog, model.task
    model.eval()
    for number, image in enumerate(plan.previews, start=1):
        if sample := preview_sample(catalog, task, image):
            (predicted,) = model.val_step({key: [value] for key, value in sample.items()})
            palette = [catalog.palette[label] for label in task.classes]
            with replacing(work_dir.prediction(task.number, number)) as draft:
                small_mask(predicted.pred_sem_seg.data[0], palette).save(draft)


def preview_sample(catalog: Catalog, task: Task, image: str) -> dict[str, Any] | None:
    """An image as it is scored after `task`, if it is usable. It may be a later task's."""
    try:
        check_files(catalog, [image])
    except UserError:
        return None
    return catalog.dataset([image], catalog.val_pipeline, task.outputs(training=False))[0]


def small_mask(outputs: torch.Tensor, palette: Iterable[Sequence[int]]) -> Image.Image:
    mask = Image.fromarray(outputs.byte().cpu().numpy())
    mask.putpalette([value for colour in palette for value in colour])
    mask.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.NEAREST, None)
    return mask
