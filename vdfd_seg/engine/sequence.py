"""The task sequence: learn, score and save, one task after another."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from mmengine.dist import get_world_size, master_only
from mmengine.hooks import Hook
from mmengine.logging import MMLogger

from ..errors import UserError
from ..evaluation import Results, format_progress
from ..files import write_json
from ..scenarios import Plan, Task, short_name
from .checkpoint import Checkpoint
from .config import settings_of
from .data_hashes import (
    TaskHashes,
    collect_mask_colors,
    compute_task_digests,
    reject_leaks_across_tasks,
    verify_images,
)
from .experiment import Experiment
from .interruption import Interruption, catching_signals
from .learning import learn_task
from .log import command_log
from .precision import dtype_name
from .preflight import preflight
from .previews import save_previews
from .processes import on_main, require_agreement
from .progress import ProgressHook
from .reports import write_own_report
from .scalars import ScalarsHook, open_backends
from .scoring import score
from .snapshot import Snapshot, SnapshotHook
from .start import Start, new_run, resumed_run
from .workdir import WorkDir


def learn_tasks(
    experiment: Experiment,
    begin: Callable[[Experiment], Start] = new_run,
    *,
    base: Checkpoint | None = None,
    resume: bool = False,
    overwrite: bool = False,
    until_task: int | None = None,
) -> Results:
    """`begin` starts a run that is not resumed, and `base` is the checkpoint that it extends."""
    work_dir = WorkDir(experiment.work_dir)
    flags = {"--resume": resume, "--overwrite": overwrite, "--until-task": until_task}
    precision = {"the precision": dtype_name(experiment.compute_dtype)}
    require_agreement(settings_of(experiment.config.to_dict()) | flags | precision)
    with (
        catching_signals() as interruption,
        work_dir.claim(),
        command_log(work_dir.log) as logger,
        _naming_a_full_memory(),
    ):
        is_resuming = resume and on_main(work_dir.can_resume)
        if not is_resuming and not overwrite:
            on_main(work_dir.refuse_if_used)
        if resume and not is_resuming:
            logger.info(f"Nothing is saved in {work_dir.path}, so the run starts anew.")
        start = resumed_run(experiment, work_dir, base) if is_resuming else begin(experiment)
        plan, results = start.plan, start.results
        if until_task is not None and not 1 <= until_task <= len(plan.tasks):
            raise UserError(f"--until-task is {until_task}, but there are {len(plan.tasks)} tasks.")
        tasks = plan.tasks[len(results.tasks) : until_task]
        if tasks:
            experiment.open_old_data(plan)
        logger.info("Checking the images and their labels")
        start = replace(start, hashes=on_main(lambda: _verify_images(experiment, start)))
        if not tasks:
            logger.info(f"Task {len(results.tasks)} is done already.")
            write_own_report(results, plan, work_dir)
            return results

        hooks = experiment.build_hooks(start.model)
        preflight(experiment, start.model, plan, tasks)
        # Preflight compares only the images of `tasks`. A resumed run has compared all before.
        if len(tasks) < len(plan.tasks) and not is_resuming:
            on_main(lambda: _reject_leaks(experiment, start))
        digests = compute_task_digests(plan, start.hashes)
        results.protocol = {**results.protocol, "content": digests}
        if not is_resuming:
            work_dir.start(experiment.config, plan)
        with open_backends(experiment.config) as visualizer:
            scalars = ScalarsHook(visualizer, step=sum(results.iterations))
            _walk(experiment, start, tasks, hooks, scalars, interruption)
    return results


def _verify_images(experiment: Experiment, start: Start) -> list[TaskHashes]:
    completed_count = len(start.results.tasks)
    has_weights = start.snapshot or (start.results.shared_first_task and not completed_count)
    return verify_images(
        experiment.catalog,
        start.plan,
        start.hashes,
        completed_count=completed_count,
        started_count=completed_count + bool(has_weights),
        error_message=start.mismatch_message,
    )


def _reject_leaks(experiment: Experiment, start: Start) -> None:
    arguments = (experiment.catalog, start.plan, start.hashes, start.old_training_images)
    reject_leaks_across_tasks(*arguments, completed_count=len(start.results.tasks))


def _walk(
    experiment: Experiment,
    start: Start,
    tasks: list[Task],
    hooks: Sequence[Hook],
    scalars: ScalarsHook,
    interruption: Interruption,
) -> None:
    plan, results, model = start.plan, start.results, start.model
    work_dir, logger = WorkDir(experiment.work_dir), MMLogger.get_current_instance()
    precision = dtype_name(model.compute_dtype)
    processes = f" ({get_world_size()} processes)" if get_world_size() > 1 else ""
    logger.info(
        f"Learning task {tasks[0].number} to {tasks[-1].number} of {len(plan.tasks)} on "
        f"{model.device.type}{processes} in {precision}, with torch {torch.__version__}, "
        f"into {work_dir.path}"
    )
    trained = [task for task in tasks if task.number > 1 or not results.shared_first_task]
    if trained != tasks:
        logger.info("The weights of task 1 are taken as they are.")
    progress = _plan_progress(experiment, plan, tasks, trained)
    for task in tasks:
        snapshot = Snapshot(
            config=experiment.config.to_dict(), results=results, hashes=start.hashes
        )
        if start.snapshot and task is tasks[0]:
            snapshot = replace(start.snapshot, config=snapshot.config, hashes=start.hashes)
            logger.info(f"Task {task.number} goes on after iteration {snapshot.iteration}.")
        snapshots = SnapshotHook(snapshot, work_dir.snapshot, interruption)
        label = f"[{task.number}/{len(plan.tasks)} {short_name(task.name)}]"
        later_images = sum(len(one.train) for one in tasks if one.number > task.number)
        progress.begin_task(label, task.number, later_images)
        learn_task(
            experiment,
            model,
            task,
            hooks=hooks,
            progress=progress,
            snapshots=snapshots,
            scalars=scalars,
            iterate=task in trained,
        )
        scores = score(experiment, model, plan.for_scoring(task.number), progress)
        results.add(
            task.name,
            scores,
            seconds=snapshots.seconds,
            iterations=scalars.step - sum(results.iterations),
            precision=precision,
            stored_bytes=model.stored_bytes(),
            stored_images=sum(loss.stored_images() for loss in model.losses.values()),
        )
        _save(experiment, start, work_dir)
        scalars.add_scores(results)
        logger.info(f"{label}  {format_progress(results)}")


@contextmanager
def _naming_a_full_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UserError(
            "The GPU ran out of memory. Go on with --resume on more GPUs, or with a lower "
            "val_dataloader.batch_size. Or start anew with a lower train_dataloader.batch_size, or "
            "with model.backbone.with_cp=True."
        ) from error
    except RuntimeError as error:
        if not str(error).startswith("DataLoader worker"):
            raise
        raise UserError(
            "A process that loads images has been killed, most likely for lack of memory or of "
            "/dev/shm. Go on with --resume and a lower train_dataloader.num_workers."
        ) from error


def _plan_progress(
    experiment: Experiment, plan: Plan, tasks: list[Task], trained: list[Task]
) -> ProgressHook:
    return ProgressHook(
        training={task.number: experiment.count_training_images(task) for task in trained},
        scoring=sum(len(plan.scored_after(task.number)) for task in tasks)
        + len(plan.for_scoring(tasks[-1].number).published),
    )


@master_only
def _save(experiment: Experiment, start: Start, work_dir: WorkDir) -> None:
    plan, results, model = start.plan, start.results, start.model
    task, catalog = model.task, experiment.catalog
    save_previews(experiment, model, plan, work_dir)
    weights = model.network.state_dict()
    start.mask_colors.update(collect_mask_colors(catalog, task.train))
    Checkpoint(
        task=task.number,
        state_dict={name: tensor.cpu().contiguous() for name, tensor in weights.items()},
        memory={name: loss.memory() for name, loss in model.losses.items()},
        config=experiment.config.to_dict(),
        classes=[catalog.classes[label] for label in task.classes],
        palette=[catalog.palette[label] for label in task.classes if catalog.palette],
        dataset_metainfo={**catalog.describe_class_ids(), "mask_colors": start.mask_colors},
        hashes=start.hashes,
        evaluation=plan.for_scoring(task.number),
        results=results,
    ).save(work_dir.checkpoint(task.number))
    work_dir.snapshot.unlink(missing_ok=True)
    write_json(work_dir.results, results.to_json())
    write_own_report(results, plan, work_dir)
