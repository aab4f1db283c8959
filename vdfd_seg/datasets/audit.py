"""Faults that no file has by itself, and that only show across a dataset."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ..scenarios import BACKGROUND, VOID, Plan, Task, has_background, short_name
from .catalog import Catalog
from .faults import Fault, Kind
from .index import Content
from .legend import SETTINGS_KEY

Contents = Mapping[str, Content]  # of the images that could be read
CONFIRMATION_HINT = f"If the ids are correct, set {SETTINGS_KEY}.hold to ids."


def binary_masks(catalog: Catalog, good: Contents) -> list[Fault]:
    """Report masks of only 0 and 255, whose 255 is probably a class and not void.

    They are accepted as a minority of their directory, if other masks use 255 beside a class.
    """
    suspects: dict[object, list[str]] = defaultdict(list)
    normal: dict[object, int] = defaultdict(int)
    is_void_used = False
    for image, content in good.items():
        if catalog.infers_encoding(image):
            folder = image in catalog.train, image.rpartition("/")[0]
            if content.labels == [0, VOID]:
                suspects[folder].append(image)
            elif not set(content.labels) <= {0, VOID}:
                normal[folder] += 1
                is_void_used |= VOID in content.labels
    fix = f"Set {SETTINGS_KEY}.hold to binary" if len(catalog.classes) == 2 else "Save class ids"
    return [
        Fault(
            Kind.BINARY,
            f"{catalog.files_of(image)[-1]} holds only 0 and 255, which is void, and so leaves one "
            f"class. {fix} if 255 is a class, or else set {SETTINGS_KEY}.hold to ids.",
        )
        for folder, images in suspects.items()
        if not is_void_used or len(images) >= max(normal[folder], 2)
        for image in images
    ]


def find_palette_conflicts(catalog: Catalog, good: Contents) -> list[Fault]:
    """Report each color that is one class in one mask's palette and another class in another's."""
    # Masks with different class files may use one color map for different classes.
    examples_by_color: dict[tuple[object, str], dict[int, str]] = defaultdict(dict)
    for sample_id, content in good.items():
        if sample_id in catalog.train or sample_id in catalog.val:
            for color, label in content.palette_labels:
                examples_by_color[catalog.reading_of(sample_id), color].setdefault(label, sample_id)
    return [
        Fault(
            Kind.PALETTE,
            f"The palette color {color} is "
            + " and ".join(
                f"{catalog.classes[label]} in {catalog.files_of(sample_id)[-1]}"
                for label, sample_id in examples.items()
            )
            + ". If the colors identify the classes, set `palette` to the color of each class. "
            + CONFIRMATION_HINT,
        )
        for (_, color), examples in examples_by_color.items()
        if len(examples) > 1
    ]


def find_misnumbered_masks(
    catalog: Catalog, good: Contents, plan: Plan, tasks: Sequence[Task]
) -> list[Fault]:
    """Report training masks whose set of classes shows that their ids are not the config's.

    Tasks after the first may contain any subset of the classes, so `tasks` must start the run.
    """
    training_ids = [sample_id for task in tasks for sample_id in task.train]
    if tasks[0].number > 1 or not all(map(catalog.infers_encoding, training_ids)):
        return []
    training_labels = _collect_labels(good, training_ids)
    evaluation_labels = _collect_labels(good, plan.scored_after(tasks[-1].number)) - {BACKGROUND}
    # Where classes grow, the classes of later tasks are relabeled as the background.
    needs_background = has_background(catalog.classes) and plan.base_classes is None
    if training_labels == {BACKGROUND}:
        cause = "so there is no other class to learn"
    elif needs_background and BACKGROUND not in training_labels:
        cause = (
            f"and never 0 ({catalog.classes[BACKGROUND]}). If they count from 1, set "
            "reduce_zero_label=True in both datasets"
        )
    elif evaluation_labels and evaluation_labels.isdisjoint(training_labels):
        cause = f"but the evaluation masks contain {_format_classes(catalog, evaluation_labels)}"
    else:
        return []
    text = f"The training masks contain only {_format_classes(catalog, training_labels)}, {cause}."
    return [Fault(Kind.NUMBERING, f"{text} {CONFIRMATION_HINT}")]


def describe_absent_classes(catalog: Catalog, good: Contents, tasks: Sequence[Task]) -> str | None:
    """Return a sentence that names the classes that `tasks` label but no training mask contains."""
    task_labels = {label for task in tasks for label in task.outputs(training=True)} - {VOID}
    absent_labels = task_labels - _collect_labels(good, (i for task in tasks for i in task.train))
    if not absent_labels:
        return None
    return f"No training mask contains these classes: {_format_classes(catalog, absent_labels)}."


def unlabelled_tasks(good: Contents, tasks: Sequence[Task]) -> list[Fault]:
    return [
        Fault(
            Kind.EMPTY,
            f"task {task.number} ({short_name(task.name)}) has no labelled pixel in its {part} "
            f"masks, such as that of {images[0]}. Save class ids, or leave it out of order.",
        )
        for task in tasks
        for part, images in (("training", task.train), ("evaluation", task.held_out))
        if images and all(image in good and good[image].labels == [VOID] for image in images)
    ]


def _collect_labels(good: Contents, sample_ids: Iterable[str]) -> set[int]:
    """Return the class ids in the masks of `sample_ids`, without void."""
    return {label for sample_id in sample_ids for label in good[sample_id].labels} - {VOID}


def _format_classes(catalog: Catalog, labels: Iterable[int]) -> str:
    return ", ".join(f"{label} ({catalog.classes[label]})" for label in sorted(labels))
