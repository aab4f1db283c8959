"""Scores a model on the held-out images of its tasks, and under the published protocol."""

from collections import ChainMap
from collections.abc import Sequence
from itertools import accumulate, islice
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.dist import all_gather_object
from mmengine.evaluator import Evaluator
from mmengine.hooks import Hook
from mmengine.logging import MMLogger

from ..datasets import Catalog, check_files
from ..errors import UserError, bullet_list
from ..evaluation import PublishedScore, Scores, mean_of_present
from ..models import ContinualModel
from ..scenarios import UNNAMED, Plan, Task
from .checkpoint import Checkpoint
from .config import differences
from .data_hashes import verify_images
from .experiment import Experiment
from .log import command_log
from .portable_config import make_portable
from .processes import highest, main_first, on_main
from .progress import ProgressHook
from .runner import task_runner

SCORING_KEYS = ("amp", "model", "published_pipeline", "val_dataloader", "val_evaluator")


def score_checkpoint(experiment: Experiment, checkpoint: Checkpoint) -> Scores:
    plan = checkpoint.evaluation
    if checkpoint.classes != experiment.catalog.names_of(plan.tasks[-1].classes):
        raise UserError(
            f"The checkpoint's classes ({', '.join(checkpoint.classes)}) are not the config's. "
            "Give the config that it was trained with: resolved_config.py, in its work directory."
        )
    held_out = plan.scored_after(checkpoint.task)
    with command_log() as logger:
        model = experiment.restore_model(checkpoint)
        experiment.open_old_data(plan)
        on_main(lambda: _verify_held_out_images(experiment.catalog, checkpoint))
        present = [image for image in plan.published if experiment.catalog.has_files(image)]
        main_first(lambda: check_files(experiment.catalog, held_out + present))
        changes = differences(
            checkpoint.config, make_portable(experiment.config.to_dict()), SCORING_KEYS
        )
        # The classes and the labels, which the metainfo decides, have been compared above.
        if changes := [change for change in changes if ".dataset.metainfo." not in change]:
            logger.info(f"The score may differ from training's:\n{bullet_list(changes)}")
        progress = ProgressHook(training={}, scoring=len(held_out + plan.published))
        return score(experiment, model, plan, progress)


def _verify_held_out_images(catalog: Catalog, checkpoint: Checkpoint) -> None:
    plan, name = checkpoint.evaluation, Path(checkpoint.config["data_root"]).name
    message = (
        f"The images in {catalog.root} are not the held-out images of the checkpoint, which last "
        f"learned from {name}. Correct --data-root, or give the run's resolved_config.py."
    )
    verify_images(
        catalog,
        plan,
        checkpoint.hashes,
        completed_count=checkpoint.task,
        started_count=checkpoint.task,
        error_message=message,
    )
    tasks = iter(plan.tasks)
    for source in plan.sources:
        sample_ids = [i for task in islice(tasks, len(source.held_out)) for i in task.held_out]
        if not all(map(catalog.lists, sample_ids)):
            raise UserError(
                f"The checkpoint is also scored on {source.name}, whose held-out images were in "
                f"{source.root} beside its data root {name}. Correct --data-root, or restore them."
            )


def score(
    experiment: Experiment, model: ContinualModel, plan: Plan, progress: ProgressHook
) -> Scores:
    """One pass over the held-out images of all of `plan`'s tasks gives every score."""
    metric, last = experiment.metric, plan.tasks[-1]
    images = plan.scored_after(last.number)
    tallies = tally(experiment, model, last, images, experiment.catalog.val_pipeline, progress)
    parts = np.split(tallies, list(accumulate(len(task.held_out) for task in plan.tasks))[:-1])
    for task, part in zip(plan.tasks, parts, strict=True):
        if task.unlabelled == UNNAMED:  # Its void is some older class, so a new one there is wrong.
            own = slice(task.old_classes, len(task.classes))
            part[:, 1, own] += part[:, 3, own]
    per_class = metric.per_class(tallies)
    domains = np.array(plan.held_out_domains[: len(images)])
    per_domain = {n: metric.score(tallies[domains == n]) for n in dict.fromkeys(domains.tolist())}
    old = new = None
    has_grown = plan.sources and len(last.classes) > len(plan.tasks[0].classes)
    if base := plan.base_classes or (has_grown and len(plan.tasks[0].classes)):
        old, new = mean_of_present(per_class[:base]), mean_of_present(per_class[base:])
    head_ends = list(accumulate(last.heads))  # Where there are heads, each counts alike.
    return Scores(
        overall=fmean(metric.score(head) for head in np.split(tallies, head_ends[:-1], axis=2)),
        per_task=_per_task(metric, plan, parts),
        per_class=per_class,
        per_domain=per_domain,
        old=old,
        new=new,
        published=_score_published(experiment, model, plan, progress),
    )


def _per_task(metric: Any, plan: Plan, parts: list[np.ndarray]) -> list[float]:
    """A task of classes is scored on those, in all images of the data that it came with."""
    first_run = len(plan.sources[0].held_out if plan.sources else plan.tasks)
    pooled = metric.per_class(np.concatenate(parts[:first_run]))
    scores = []
    for task, part in zip(plan.tasks, parts, strict=True):
        own_classes = slice(task.old_classes, len(task.classes))
        if task.number <= first_run and plan.base_classes:
            scores.append(mean_of_present(pooled[own_classes]))
        elif task.number > first_run and task.new_classes:
            scores.append(mean_of_present(metric.per_class(part)[own_classes]))
        else:
            scores.append(metric.score(part))
    return scores


def _score_published(
    experiment: Experiment, model: ContinualModel, plan: Plan, progress: ProgressHook
) -> PublishedScore | None:
    if not plan.published or experiment.published_pipeline is None:
        return None
    (gone,) = highest(sum(not experiment.catalog.has_files(image) for image in plan.published))
    if gone:
        MMLogger.get_current_instance().info(
            f"The published protocol is skipped: {gone} of its {len(plan.published)} images are "
            "not under the data root."
        )
        return None
    pipeline = experiment.published_pipeline
    tallies = tally(experiment, model, plan.tasks[-1], plan.published, pipeline, progress)
    return PublishedScore(
        score=experiment.metric.score(tallies),
        per_class=experiment.metric.per_class(tallies),
        images=len(plan.published),
        trained_on=plan.published_trained_on,
    )


def tally(
    experiment: Experiment,
    model: ContinualModel,
    task: Task,
    images: Sequence[str],
    pipeline: Compose,
    *hooks: Hook,
) -> np.ndarray:
    """The metric's counts for each image, over the classes known after `task`."""
    if not images:
        return np.zeros((0, 4, len(task.classes)))
    with (
        # Within an outer autocast, the weights are cast once and not for every batch.
        torch.autocast(model.device.type, enabled=False),
        TemporaryDirectory() as scratch,
        task_runner(
            work_dir=scratch,
            model=model,
            hooks=hooks,
            seed=experiment.seed(0),
            env_cfg=experiment.config.env_cfg,
            val_dataloader=experiment.val_loader(task, images, pipeline),
            val_evaluator=Evaluator(experiment.metric),
            val_cfg={},
        ) as runner,
    ):
        own = dict(zip(runner.val_dataloader.sampler, runner.val()["tallies"], strict=True))
    found = ChainMap(*all_gather_object(own))
    return np.stack([found[index] for index in range(len(images))])[..., : len(task.classes)]
