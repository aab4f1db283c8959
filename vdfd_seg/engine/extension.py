"""One more task for a checkpoint, from a new folder alone."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.logging import print_log

from ..datasets import Inspection, MaskCatalog, inspect_files
from ..datasets.audit import CONFIRMATION_HINT
from ..errors import UserError
from ..scenarios import BACKGROUND, UNNAMED, VOID, Plan, Task, has_background
from .checkpoint import Checkpoint
from .config import KEYS
from .experiment import Experiment
from .extension_dataset import assign_class_ids, extend_metainfo, make_dataset_configs
from .old_data import OldData, get_old_tasks, get_sources, list_old_training_images, locate_old_data
from .options import walk
from .planning import require_separate_images
from .processes import on_main
from .start import Start, new_results, read_last_save
from .stored_config import foreign_hooks_removed, make_read_only_datasets, refuse_code
from .workdir import WorkDir

# Those that belong to the run that has ended, and not to the model.
LEFT_BEHIND = (
    "custom_imports",
    "data_root",
    "published_pipeline",
    "scenario",
    "vis_backends",
    "work_dir",
)


@dataclass(frozen=True, kw_only=True)
class Extension:
    checkpoint: Checkpoint
    new_classes: Sequence[str] = ()
    new_colours: Sequence[Sequence[int]] = ()
    unlabelled: int | None = None  # the masks' value for "none of the new classes"
    old_data: Sequence[Path] = ()

    def read_resumed_config(self, work_directory: Path) -> dict[str, Any] | None:
        """Return the config with which this extension began in `work_directory`, if it has."""
        saved = on_main(lambda: read_last_save(WorkDir(work_directory)))
        if not saved:
            return None
        if saved.results.classes != [*self.checkpoint.classes, *self.new_classes]:
            raise UserError(
                f"The run in {work_directory} has the classes {', '.join(saved.results.classes)}. "
                "Give the checkpoint and the --new-classes that it began with."
            )
        config = _copy_model_settings(saved.config)
        refuse_code(config)
        return {**config, "scenario": {}}

    def config(self, data_root: Path) -> dict[str, Any]:
        """The checkpoint's, with the new folder for its data."""
        config = _copy_model_settings(self.checkpoint.config)
        metainfo = extend_metainfo(self.checkpoint, self.new_classes, self.new_colours)
        datasets = make_dataset_configs(self.checkpoint, data_root, metainfo)
        for split, dataset in make_read_only_datasets(datasets).items():
            config[f"{split}_dataloader"]["dataset"] = copy.deepcopy(dataset)
        refuse_code(config)
        config["custom_hooks"] = foreign_hooks_removed(config["custom_hooks"] or [])
        declared_classes = self.checkpoint.get_declared("classes")
        for key, value in walk(config["model"]):
            if key.endswith("_head") and isinstance(value, dict):
                value.pop("num_classes", None)
            if isinstance(value, dict) and isinstance(value.get("class_weight"), list | tuple):
                weights = dict(zip(declared_classes, value["class_weight"], strict=False))
                value["class_weight"] = [weights.get(name, 1.0) for name in metainfo["classes"]]
        if self.new_classes and self.checkpoint.evaluation.base_classes is None:
            # A schedule for domains would let one class's images move the features of all others.
            later = config["schedule"]["later"]
            later["freeze_norm"] = True
            later.setdefault("freeze_backbone_for_classes", True)
        return {**config, "scenario": {}}

    def start(self, experiment: Experiment) -> Start:
        checkpoint, catalog = self.checkpoint, experiment.catalog
        assert isinstance(catalog, MaskCatalog)
        if catalog.names_of(checkpoint.class_ids) != checkpoint.classes:
            raise UserError(
                f"--cfg-options changes the checkpoint's classes ({', '.join(checkpoint.classes)}) "
                "or their ids. Add classes with --new-classes."
            )
        require_separate_images(catalog)
        domains = _list_training_domains(catalog)
        old_data = on_main(
            lambda: locate_old_data(checkpoint, self.old_data, catalog.root, domains)
        )
        plan = on_main(lambda: self._plan(catalog, old_data))
        fresh = new_results(experiment, plan)
        results = replace(
            checkpoint.results,
            protocol=fresh.protocol,
            recipe=fresh.recipe,
            classes=fresh.classes,
            planned_tasks=fresh.planned_tasks,
        )
        return Start(
            plan=plan,
            results=results,
            model=experiment.restore_model(checkpoint),
            hashes=checkpoint.hashes[: checkpoint.task],
            mask_colors=checkpoint.mask_colors,
            mismatch_message="These are not the checkpoint's held-out images. Correct --old-data.",
            old_training_images=list_old_training_images(old_data) if is_main_process() else (),
        )

    def _plan(self, catalog: MaskCatalog, old_data: Sequence[OldData]) -> Plan:
        domains = _list_training_domains(catalog)
        old_tasks = get_old_tasks(self.checkpoint, old_data, catalog.root)
        taken = {image for task in old_tasks for image in task.held_out}
        fresh = {
            i: _domain(e.path_in_image_folder) for i, e in catalog.val.items() if i not in taken
        }
        strays = {domain for domain in fresh.values() if domain not in domains} - {""}
        strays = strays if domains != {""} else set()
        if strays:
            names = ", ".join(sorted(strays))
            print_log(f"{names} will not be scored, having no training images here.", "current")
        name = "+".join(self.new_classes or sorted(domains - {""})) or catalog.root.resolve().name
        if excluded := taken & catalog.train.keys():
            message = (
                f"{len(excluded)} images are held out by earlier tasks, and are not trained on."
            )
            print_log(message, "current")
        new_ids = assign_class_ids(self.checkpoint, self.new_classes)
        task = Task(
            number=self.checkpoint.task + 1,
            name=name,
            train=[image for image in catalog.train if image not in taken],
            held_out=[image for image, domain in fresh.items() if domain not in strays],
            classes=[*self.checkpoint.class_ids, *new_ids],
            old_classes=len(self.checkpoint.classes),
        )
        inspection = inspect_files(catalog, task.train + task.held_out)
        _reject_unlearned_classes(catalog, task, inspection)
        _reject_palette_conflicts(catalog, self.checkpoint.mask_colors, inspection)
        if new_ids:
            task = replace(task, unlabelled=self._unlabelled(catalog, task, inspection))
        plan = Plan.of([*old_tasks, task], task.held_out, joint=False, by_class=False)
        sources = get_sources(old_data, catalog.root)
        return replace(plan, base_classes=self.checkpoint.evaluation.base_classes, sources=sources)

    def _unlabelled(self, catalog: MaskCatalog, task: Task, inspection: Inspection) -> int:
        """The label that stands for any known class. Masks that cannot be meant are refused."""
        if inspection.faults:  # The check of all files will name them.
            return BACKGROUND
        known = self.checkpoint.classes
        is_zero = has_background(known) if self.unlabelled is None else self.unlabelled == 0
        shown = {label for image in task.train for label in inspection.good[image].labels}
        ids = dict(zip(task.classes[task.old_classes :], self.new_classes, strict=True))
        if absent := [label for label in ids if label not in shown]:
            raise UserError(
                f"No training mask holds {ids[absent[0]]}, whose id is {absent[0]}. The masks hold "
                f"the ids {sorted(shown)}."
            )
        if catalog.metainfo.get("reduce_zero_label"):  # The mask value 0 is read as void.
            return BACKGROUND if is_zero and self.unlabelled is None else UNNAMED
        if not is_zero and self.unlabelled is None and shown - {*ids, VOID} == {0}:
            raise UserError(
                f"Beside the new classes the masks hold only 0, which here is {known[0]}. "
                f"If 0 marks all that is not labelled, pass --unlabelled 0; if it is {known[0]}, "
                f"pass --unlabelled {VOID}."
            )
        return BACKGROUND if is_zero else UNNAMED


def _copy_model_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    return copy.deepcopy({k: config[k] for k in KEYS if k in config and k not in LEFT_BEHIND})


def _reject_unlearned_classes(catalog: MaskCatalog, task: Task, inspection: Inspection) -> None:
    """A class that the dataset declares and the model lacks would be learned as background."""
    for sample_id, content in inspection.good.items():
        if unlearned := sorted(set(content.labels) - {*task.classes, VOID}):
            learned = ", ".join(f"{i} {catalog.classes[i]}" for i in sorted(task.classes))
            raise UserError(
                f"{catalog.files_of(sample_id)[-1]} holds the class id {unlearned[0]}, which in "
                f"the checkpoint's dataset is {catalog.classes[unlearned[0]]}. The model lacks "
                f"that class: add it with --new-classes, or use the ids {learned}."
            )


def _reject_palette_conflicts(
    catalog: MaskCatalog, mask_colors: Mapping[str, str], inspection: Inspection
) -> None:
    """An exporter may have numbered the same colors differently for the new data."""
    for sample_id, content in inspection.good.items():
        for color, label in content.palette_labels:
            is_matched_by_name = catalog.entries[sample_id].info["legend"].class_file
            name = catalog.classes[label]
            if mask_colors.get(color, name) != name and not is_matched_by_name:
                raise UserError(
                    f"The palette color {color} is {name} in {catalog.files_of(sample_id)[-1]}, "
                    f"and was {mask_colors[color]} in the checkpoint's masks. Number the masks as "
                    f"those were, or add a class file. {CONFIRMATION_HINT}"
                )


def _list_training_domains(catalog: MaskCatalog) -> set[str]:
    return {_domain(entry.path_in_image_folder) for entry in catalog.train.values()}


def _domain(path_in_image_folder: str) -> str:
    folder, is_nested, _ = path_in_image_folder.partition("/")
    return folder if is_nested else ""
