"""Tries the files and the config, before they have cost any training or an earlier run's files."""

import copy
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from ..errors import CONFIG_ERRORS, UserError, describe_error, find_memory_error
from ..models import ContinualModel, ContinualSegmentor
from ..scenarios import Plan, Task
from .experiment import Experiment
from .optimization import build_optimizer, build_schedulers
from .planning import check_tasks
from .processes import has_lost_a_process, is_first_on_its_node, main_first
from .scoring import tally


def preflight(
    experiment: Experiment, model: ContinualModel, plan: Plan, tasks: Sequence[Task]
) -> None:
    held_out = plan.scored_after(tasks[-1].number)
    main_first(lambda: is_first_on_its_node() and check_tasks(experiment.catalog, plan, tasks))

    if tasks[0].unlabelled is not None:  # A method may not learn from such masks.
        copy.deepcopy(model).begin_task(tasks[0])
    if isinstance(model, ContinualSegmentor):
        _validate_model_settings(model, tasks)
    trial = model.plain_copy()
    for task in tasks[:2]:  # The first task and the later ones have settings of their own.
        _try_training(experiment, trial, task)
    for key, pipeline in (
        ("val_dataloader", experiment.catalog.val_pipeline),
        ("published_pipeline", experiment.published_pipeline),
    ):
        if pipeline is not None:
            with _wrap_trial_errors("Evaluating a trial image", f"`model` and `{key}`"):
                tally(experiment, trial, trial.task, held_out[:1], pipeline)


def _validate_model_settings(model: ContinualSegmentor, tasks: Sequence[Task]) -> None:
    """Reject now a head loss that a method would replace in a later task."""
    if model.has_default_head_losses:
        return
    trial = copy.deepcopy(model)
    for task in tasks:
        with suppress(*CONFIG_ERRORS):  # A method may need the memory of the untrained tasks.
            trial.begin_task(task)
        trial.validate_training_settings()


def _try_training(experiment: Experiment, trial: ContinualModel, task: Task) -> None:
    """One step of plain training, on two images."""
    config = experiment.config
    trial.train().begin_task(task)
    wrapper = build_optimizer(trial, config.optim_wrapper, experiment.phase(task))
    schedulers = build_schedulers(wrapper, config.param_scheduler, iterations=2, epochs=1)
    with _wrap_trial_errors("Loading a trial batch", "`train_dataloader` and its pipeline"):
        loader = experiment.train_loader(task)
        first_batch = next(iter(loader.batch_sampler or ()))
        batch = loader.dataset.__getitems__(first_batch[:2])  # type: ignore[attr-defined]
    keys = "`model.data_preprocessor`, and the pipeline of `train_dataloader`"
    with _wrap_trial_errors("Preprocessing a trial batch", keys):
        data = trial.data_preprocessor(batch, training=True)
    shape = tuple(data["inputs"].shape)
    keys = "`model`, and the batch_size and pipeline of `train_dataloader`"
    with _wrap_trial_errors(f"The forward pass of a trial batch of shape {shape}", keys):
        loss = trial.parse_losses(trial(**data, mode="loss"))[0]
    with _wrap_trial_errors("A trial backward pass and update", "`model` and `optim_wrapper`"):
        wrapper.update_params(loss)
    with _wrap_trial_errors("A trial scheduler step", "`param_scheduler`"):
        for scheduler in schedulers:
            scheduler.step()


@contextmanager
def _wrap_trial_errors(step: str, keys: str) -> Iterator[None]:
    try:
        yield
    except (*CONFIG_ERRORS, ArithmeticError, RuntimeError) as error:
        # The caller reports these causes, none of which is an invalid config.
        is_worker_killed = str(error).startswith("DataLoader worker")
        if has_lost_a_process(error) or is_worker_killed or find_memory_error(error):
            raise
        function = traceback.extract_tb(error.__traceback__)[-1].name
        raise UserError(
            f"{step} failed with {type(error).__name__} in {function}: {describe_error(error)}\n"
            f"Check the config's {keys}."
        ) from error
