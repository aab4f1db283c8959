"""Cuts the images on disk into tasks, and checks their files. Every command shares this check."""

from collections.abc import Sequence
from pathlib import Path

from mmengine.logging import print_log

from ..datasets import BadData, Catalog, Fault, Inspection, Kind, audit, inspect_files
from ..datasets.duplicates import find_leaked_images
from ..datasets.listing import files_in
from ..errors import UserError
from ..scenarios import (
    VOID,
    ClassScenario,
    DomainScenario,
    LabelScenario,
    Plan,
    ScenarioError,
    Task,
)
from .experiment import Experiment


def make_plan(experiment: Experiment) -> Plan:
    """Where there can be no plan, the error also names what `check_tasks` would have found."""
    catalog, scenario = experiment.catalog, experiment.scenario
    _require_training_images(catalog)
    everything, found, faults = [*catalog.train, *catalog.val], None, []
    try:
        if isinstance(scenario, ClassScenario):  # Its tasks depend on every mask.
            found = inspect_files(catalog, everything)
            plan = _plan_classes(catalog, scenario, found)
        elif isinstance(scenario, LabelScenario):
            plan = scenario.plan(catalog.train, catalog.val, catalog.classes)
        else:
            plan = _plan_domains(catalog, scenario)
        if not (found and found.faults):
            return plan if experiment.published_pipeline else plan.without_published()
    except ScenarioError as error:
        faults += [Fault(Kind.SCENARIO, text) for text in error.faults]
        faults += [Fault(Kind.EMPTY, text) for text in error.empty]
        faults += [Fault(Kind.LEAK, text) for text in error.shared]
        if error.empty and not catalog.val:
            faults.insert(0, Fault(Kind.EMPTY, _describe_missing_validation_set(experiment)))
    found = found or inspect_files(catalog, everything)
    raise BadData(faults + _faults_of(catalog, found, list(catalog.train), list(catalog.val)))


def check_tasks(catalog: Catalog, plan: Plan, tasks: Sequence[Task]) -> int:
    """Check all that learning and scoring `tasks` will read, and count the images."""
    train = [image for task in tasks for image in task.train]
    found = inspect_files(catalog, train + plan.scored_after(tasks[-1].number))
    faults = _faults_of(catalog, found, train, plan.scored_after(len(plan.tasks)))
    faults += audit.unlabelled_tasks(found.good, tasks)
    if faults := faults or audit.find_misnumbered_masks(catalog, found.good, plan, tasks):
        raise BadData(faults)
    if message := audit.describe_absent_classes(catalog, found.good, tasks):
        print_log(message, "current")
    return len(found.good)


def require_separate_images(catalog: Catalog) -> None:
    """For a task of all of a catalog's images, which no scenario looks at."""
    _require_training_images(catalog)
    error = ScenarioError()
    error.note_shared_images(catalog.train, catalog.val)
    if error.shared:
        raise BadData(Fault(Kind.LEAK, text) for text in error.shared)


def _require_training_images(catalog: Catalog) -> None:
    if catalog.train:
        return
    hint = "Give the data's folder with --data-root."
    if other_files := files_in(Path(catalog.train_folder), [""]):
        hint = (
            f"It contains files such as {other_files[0]}, but the reader lists none of them. Check "
            "their format, their directory and the dataset's img_suffix, or correct --data-root."
        )
    raise UserError(
        f"There are no training images in {catalog.train_folder}. {hint} "
        f"{catalog.metainfo.get('source', '')}".rstrip()
    )


def _describe_missing_validation_set(experiment: Experiment) -> str:
    hint = "Add some, or set val_dataloader.dataset.data_prefix to their directories"
    if isinstance(scenario := experiment.scenario, DomainScenario) and scenario.held_out == "val":
        hint += ", or set scenario.held_out=fifth to hold out a random fifth of each task's images"
    return f"There are no validation images in {experiment.catalog.val_directory}. {hint}."


def _faults_of(
    catalog: Catalog, found: Inspection, train: Sequence[str], scored: Sequence[str]
) -> list[Fault]:
    copies = find_leaked_images(catalog, found.good, train, scored)
    conflicts = audit.find_palette_conflicts(catalog, found.good)
    return found.faults + audit.binary_masks(catalog, found.good) + conflicts + copies


def _plan_classes(catalog: Catalog, scenario: ClassScenario, found: Inspection) -> Plan:
    shown = {image: set(content.labels) - {VOID} for image, content in found.good.items()}
    train, val = ({i: shown.get(i, set()) for i in part} for part in (catalog.train, catalog.val))
    return scenario.plan(train, val, catalog.classes)


def _plan_domains(catalog: Catalog, scenario: DomainScenario) -> Plan:
    train, val = scenario.domains_of(
        *(
            {image: entry.path_in_image_folder for image, entry in part.items()}
            for part in (catalog.train, catalog.val)
        )
    )
    usual_order = catalog.metainfo.get("domains", ())
    return scenario.plan(train, val, classes=len(catalog.classes), usual_order=usual_order)
