"""Where a run starts: from nothing, from its own last save, or from another's first task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from mmseg.registry import HOOKS, MODELS

from ..datasets.duplicates import HashedImage
from ..errors import UserError, bullet_list
from ..evaluation import Results
from ..files import path_exists, write_json
from ..models import ContinualModel, MethodHook
from ..scenarios import Plan
from .checkpoint import Checkpoint
from .config import differences, settings_of
from .data_hashes import TaskHashes
from .experiment import Experiment
from .planning import make_plan
from .portable_config import make_portable
from .precision import dtype_name
from .processes import on_main
from .snapshot import Snapshot
from .workdir import WorkDir

TRAINING_KEYS = ("model", "optim_wrapper", "param_scheduler", "train_dataloader")
RECIPE_KEYS = (*TRAINING_KEYS, "schedule", "continual_losses", "custom_hooks", "amp")
FIRST_TASK_KEYS = (*TRAINING_KEYS, "schedule.first", "seed")


@dataclass(frozen=True, kw_only=True)
class Start:
    plan: Plan
    results: Results
    model: ContinualModel
    snapshot: Snapshot | None = None
    hashes: Sequence[TaskHashes] = ()  # what the tasks' images must be, as far as it is known
    mismatch_message: str = ""  # the error if they are not
    old_training_images: Sequence[HashedImage] = ()  # in other data roots
    mask_colors: dict[str, str] = field(default_factory=dict)  # Each task adds to it.


def resumed_run(experiment: Experiment, work_dir: WorkDir, base: Checkpoint | None) -> Start:
    """`base` is the checkpoint from elsewhere that the run began with."""
    plan, results, checkpoint, snapshot = on_main(lambda: _read_saved(experiment, work_dir, base))
    saved = snapshot or checkpoint
    assert saved is not None
    checkpoint = checkpoint or base
    model = experiment.restore_model(checkpoint) if checkpoint else experiment.build_model()
    return Start(
        plan=plan,
        results=results,
        model=model,
        snapshot=snapshot,
        hashes=saved.hashes,
        mask_colors=checkpoint.mask_colors if checkpoint else {},
        mismatch_message=_describe_other_data(experiment, work_dir),
    )


def _describe_other_data(experiment: Experiment, work_dir: WorkDir) -> str:
    return (
        f"The images in {experiment.catalog.root} are not those that the run in {work_dir.path} "
        "began with. Correct --data-root, or choose another --work-dir."
    )


def read_last_save(work_dir: WorkDir) -> Checkpoint | Snapshot | None:
    if task_numbers := work_dir.saved_tasks():
        return Checkpoint.load(work_dir.checkpoint(task_numbers[-1]))
    return Snapshot.load(work_dir.snapshot) if path_exists(work_dir.snapshot) else None


def _read_saved(
    experiment: Experiment, work_dir: WorkDir, base: Checkpoint | None
) -> tuple[Plan, Results, Checkpoint | None, Snapshot | None]:
    done = max(work_dir.saved_tasks(), default=0)
    checkpoint = Checkpoint.load(work_dir.checkpoint(done)) if done else None
    snapshot = Snapshot.load(work_dir.snapshot) if path_exists(work_dir.snapshot) else None
    done = done or (base.task if base else 0)
    if snapshot and snapshot.task > done + 1:
        raise UserError(
            f"{work_dir.snapshot} goes on from {work_dir.checkpoint(snapshot.task - 1).name}, "
            f"which is missing. Restore that, or move this away to go on after task {done}."
        )
    saved = checkpoint or snapshot
    assert saved is not None
    if base and saved.results.seconds[: base.task] != base.results.seconds:
        raise UserError(f"The run in {work_dir.path} extends another checkpoint. Give that one.")
    if changes := differences(saved.config, make_portable(experiment.config.to_dict())):
        raise UserError(
            f"The run in {work_dir.path} had another recipe. Resume it with the same flags, or "
            f"with its {work_dir.config.name} as the config.\n{bullet_list(changes)}"
        )
    plan = work_dir.read_plan()
    if plan.digest != saved.results.protocol["images"]:
        raise UserError(f"{work_dir.tasks} is another run's. Restore the one of these checkpoints.")
    if saved.results.classes != experiment.catalog.names_of(plan.tasks[-1].classes):
        raise UserError(
            f"The classes in {experiment.catalog.root} are not those that the run in "
            f"{work_dir.path} began with. Correct --data-root, or restore its class folders."
        )
    catalog, sample_ids = experiment.catalog, (t.train + t.held_out for t in plan.tasks)
    if catalog.train and not any(map(catalog.lists, chain.from_iterable(sample_ids))):
        raise UserError(_describe_other_data(experiment, work_dir))
    if checkpoint:  # The run may have been stopped just after it.
        write_json(work_dir.results, checkpoint.results.to_json())
    if snapshot and snapshot.task <= done:
        work_dir.snapshot.unlink()
        snapshot = None
    return plan, saved.results, checkpoint, snapshot


def new_run(experiment: Experiment, first_task: Path | None = None) -> Start:
    plan = on_main(lambda: make_plan(experiment))
    results = replace(new_results(experiment, plan), shared_first_task=first_task is not None)
    if not first_task:
        return Start(plan=plan, results=results, model=experiment.build_model())
    checkpoint = on_main(lambda: Checkpoint.load(first_task))
    return Start(
        plan=plan,
        results=results,
        model=_share(first_task, checkpoint, experiment, results),
        hashes=checkpoint.hashes[:1],
        mismatch_message=f"The first task of {first_task} had other images than "
        f"{experiment.catalog.root}. Correct --data-root, or leave --first-task out.",
    )


def new_results(experiment: Experiment, plan: Plan) -> Results:
    config, scenario = make_portable(experiment.config.to_dict()), experiment.scenario
    method = config["method_name"] or "+".join(config["continual_losses"]) or "finetune"
    return Results(
        method="joint" if scenario.joint else str(method),
        seed=config["seed"],
        protocol=dict(
            dataset=config["val_dataloader"]["dataset"]["type"],
            split=scenario.split,
            mode=scenario.mode,
            order=plan.sequence,
            images=plan.digest,
            test_view=settings_of(
                config, ["val_dataloader.dataset.pipeline", "published_pipeline"]
            ),
            metric=experiment.metric.name,
        ),
        recipe=settings_of(config, RECIPE_KEYS),
        metric=experiment.metric.name,
        classes=[experiment.catalog.classes[label] for label in plan.tasks[-1].classes],
        planned_tasks=len(plan.tasks),
        shared_first_task=False,
    )


def _share(
    path: Path, checkpoint: Checkpoint, experiment: Experiment, ours: Results
) -> ContinualModel:
    """The model with another run's first task, if this run would have trained the same."""
    if checkpoint.task != 1:
        raise UserError(f"{path} is from task {checkpoint.task}. Give --first-task a task_1.pth.")
    theirs, config = checkpoint.results, make_portable(experiment.config.to_dict())
    faults = _scenario_differences(theirs, ours)
    changes = differences(checkpoint.config, config, FIRST_TASK_KEYS)
    faults += [change for change in changes if not change.startswith("model.taps.")]
    before, now = (_first_task_losses(c) for c in (checkpoint.config, experiment.config))
    if before != now:
        faults.append(f"{min(before ^ now)} trains the first task in its own way")
    if _other_hooks(checkpoint.config) != _other_hooks(config):
        faults.append("custom_hooks differ in more than the methods' own")
    if (precision := dtype_name(experiment.compute_dtype)) != theirs.precision[0]:
        faults.append(f"the precision was {theirs.precision[0]}, and is now {precision}")
    refusal = (
        f"{path} is not this run's first task. Give one that was trained with the same settings, "
        "or leave --first-task out."
    )
    if faults:
        raise UserError(f"{refusal}\n{bullet_list(faults)}")
    reason = f"{theirs.method} and {ours.method} have different networks:"
    return experiment.build_model(partial(checkpoint.load_weights, otherwise=f"{refusal} {reason}"))


def _other_hooks(config: Mapping[str, Any]) -> list[Any]:
    """A method's own hooks leave the training alone."""
    hooks = config["custom_hooks"] or []
    known = HOOKS.module_dict
    return [hook for hook in hooks if not issubclass(known.get(hook["type"], object), MethodHook)]


def _first_task_losses(config: Mapping[str, Any]) -> set[str]:
    known = MODELS.module_dict  # The registry's own look-up would import what a file names.
    kinds = {loss["type"] for loss in config["continual_losses"].values()}
    return {kind for kind in kinds if getattr(known.get(kind), "joins_first_task", False)}


def _scenario_differences(theirs: Results, ours: Results) -> list[str]:
    """The first of them, from which the others may follow."""
    if "joint" in (theirs.method, ours.method) and theirs.method != ours.method:
        return ["joint training learns all tasks as its first"]
    before, now = theirs.protocol, ours.protocol
    for key in ("dataset", "mode", "split"):
        if before[key] != now[key]:
            return [f"the scenario's {key} was {before[key]}, and is now {now[key]}"]
    for number, (old, new) in enumerate(zip(before["order"], now["order"], strict=False), start=1):
        if old != new:
            return [f"the order differs: task {number} was {old}, and is now {new}"]
    return (
        ["the tasks hold other images, or have other file names"]
        if before["images"] != now["images"]
        else []
    )
