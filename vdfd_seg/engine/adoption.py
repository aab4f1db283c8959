"""Takes an ordinary MMSegmentation model as a first task, without training it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from ..errors import UserError
from ..models.weights import get_weights, load_exactly, read_foreign_tensors
from ..scenarios import Plan, Task
from .experiment import Experiment
from .planning import require_separate_images
from .processes import on_main
from .start import Start, new_results

NAME = "adopted"


def adopted_run(experiment: Experiment, path: Path) -> Start:
    weights, classes = on_main(lambda: _read(path))
    catalog = experiment.catalog
    if classes and classes != catalog.classes:
        raise UserError(
            f"{path} has the classes {', '.join(classes)}, and the config's dataset has "
            f"{', '.join(catalog.classes)}. Give the config that it was trained with."
        )
    require_separate_images(catalog)
    task = Task(
        number=1,
        name=NAME,
        train=list(catalog.train),
        held_out=list(catalog.val),
        classes=list(range(len(catalog.classes))),
        old_classes=0,
    )
    plan = Plan.of([task], task.held_out, joint=False, by_class=False)
    unfit = f"{path} does not fit the config's network. Give the config that it was trained with."
    model = experiment.build_model(
        initialise=lambda model: load_exactly(model.network, weights, otherwise=unfit)
    )
    results = replace(new_results(experiment, plan), shared_first_task=True)
    return Start(plan=plan, results=results, model=model)


def _read(path: Path) -> tuple[dict[str, Tensor], list[str]]:
    stored = read_foreign_tensors(path)
    if _get_entry(stored, "memory") is not None:
        raise UserError(f"{path} is a checkpoint of vdfd-seg already. Give it to extend.")
    weights = {
        name.removeprefix("module."): value for name, value in get_weights(stored, path).items()
    }
    meta = _get_entry(stored, "meta")
    classes = _get_entry(_get_entry(meta, "dataset_meta"), "classes") or _get_entry(meta, "CLASSES")
    return weights, list(map(str, classes)) if isinstance(classes, list | tuple) else []


def _get_entry(container: Any, key: str) -> Any:
    return container.get(key) if isinstance(container, dict) else None
