"""Learns one task: a Runner for each of its stages."""

from collections.abc import Sequence
from itertools import islice

from mmengine.dist import is_distributed, is_main_process
from mmengine.hooks import Hook
from mmengine.runner import set_random_seed

from ..models import ContinualModel
from ..scenarios import Task
from .experiment import Experiment
from .hooks import select_stage_hooks
from .loop import TaskLoop
from .optimization import build_optimizer, build_schedulers
from .processes import on_main
from .progress import ProgressHook
from .runner import task_runner
from .scalars import ScalarsHook
from .snapshot import SnapshotHook


def learn_task(
    experiment: Experiment,
    model: ContinualModel,
    task: Task,
    *,
    hooks: Sequence[Hook],
    progress: ProgressHook,
    snapshots: SnapshotHook,
    scalars: ScalarsHook,
    iterate: bool,
) -> None:
    """Without `iterate` the weights stay as they are, and the hooks still do their work."""
    config, own_hooks = experiment.config, [snapshots.guard, scalars, snapshots, progress]
    set_random_seed(experiment.seed(task.number))
    whole = experiment.phase(task)
    model.freeze_norm = whole.freeze_norm
    model.freeze_backbone = whole.freeze_backbone_for_classes and task.new_classes > 0
    model.iteration_count = experiment.count_iterations(task)
    model.begin_task(task)
    # A resumed task walks past its finished stages, so that each prepares the next.
    for index, stage in islice(enumerate(model.stages()), snapshots.stage, None):
        phase, loader = experiment.phase(task, stage), experiment.train_loader(task, stage)
        wrapper = build_optimizer(model, config.optim_wrapper, phase)
        progress.stage, snapshots.stage = stage.name, index
        iteration_count = len(loader) if iterate else 0
        custom_hooks = select_stage_hooks(
            hooks,
            is_last_stage=stage.is_last,
            iteration_count=iteration_count,
            epoch_count=phase.epochs,
        )
        with task_runner(
            model=model,
            work_dir=str(experiment.work_dir),
            hooks=[*own_hooks, *custom_hooks],
            visualizer=scalars.visualizer,
            seed=experiment.seed(task.number),
            env_cfg=config.env_cfg,
            train_dataloader=loader,
            train_cfg=dict(type=TaskLoop, max_iters=iteration_count, max_epochs=phase.epochs),
            optim_wrapper=wrapper,
            param_scheduler=build_schedulers(
                wrapper, config.param_scheduler, iterations=len(loader), epochs=phase.epochs
            ),
        ) as runner:
            runner.train_loop.custom_hooks = [hook for hook in runner.hooks if hook in custom_hooks]
            runner.train()
    model.end_task()
    if is_distributed():
        _take_mains_memory(model)


def _take_mains_memory(model: ContinualModel) -> None:
    """It is the one that is saved, and the others' differs by any noise or rounding."""
    for loss in model.losses.values():
        memory = on_main(loss.memory)
        if not is_main_process():
            loss.load_memory(memory)
