"""What the values and colours in a dataset's masks mean. docs/data.md gives the rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import Any

from cityscapesscripts.helpers.labels import labels as cityscapes_labels

from ..scenarios import VOID
from .class_files import ClassFile
from .faults import BadImage, Kind

Colour = tuple[int, ...]  # red, green and blue; in a file also alpha
BLACK: Colour = (0, 0, 0)
WHITE: Colour = (255, 255, 255)
VOID_COLOURS = (BLACK, WHITE, (224, 224, 192))  # The last is VOC's.
UNDECLARED = 254  # the label of a value that the class file does not map to a class
CITYSCAPES_CLASSES = {label.name for label in cityscapes_labels if 0 <= label.trainId < VOID}
MAX_CITYSCAPES_LABEL_ID = max(label.id for label in cityscapes_labels)
SETTINGS_KEY = "train_dataloader.dataset.masks"
CHOICES = {
    "hold": ("ids", "greys", "colours", "binary"),
    "drawn_on": ("upright", "stored"),
    "transparent": ("void", "opaque"),
}
# For each `hold`, the first of these readings that fits a file is taken.
PREFERENCES = {
    "ids": ("ids", "greys", "colours"),
    "greys": ("greys", "colours", "ids"),
    "colours": ("colours", "greys", "ids"),
    "binary": ("greys", "colours", "ids"),
}


@dataclass(frozen=True, kw_only=True)
class MaskSettings:
    """A dataset's `masks`. Each is needed only for files that can be read in two ways."""

    hold: str | None = None
    drawn_on: str | None = None
    transparent: str | None = None

    def __post_init__(self) -> None:
        for name in (one.name for one in fields(self)):
            if (value := getattr(self, name)) not in (None, *CHOICES[name]):
                raise ValueError(f"masks.{name} is one of {', '.join(CHOICES[name])}, not {value}")


@dataclass(frozen=True, eq=False, kw_only=True)
class Legend:
    labels: Sequence[int]  # for each stored value up to 255
    class_names: Sequence[str] = ()
    # The label of each colour, or None where two classes share it.
    colours: Mapping[Colour, int | None] = field(default_factory=dict)
    settings: MaskSettings = MaskSettings()
    class_file: ClassFile | None = None

    @property
    def classes(self) -> int:
        return len(self.class_names) or VOID

    @classmethod
    def of(cls, info: Mapping[str, Any], **known: Any) -> "Legend":
        """With the relabelling that an MMSegmentation dataset gives in an image's `info`."""
        is_shifted, label_map = info.get("reduce_zero_label"), info.get("label_map") or {}
        values = [VOID, *range(VOID - 1), VOID] if is_shifted else range(VOID + 1)
        labels = [label_map.get(value, value) for value in values]
        if known.get("settings", MaskSettings()).hold == "binary":
            labels[VOID] = 1
        return cls(labels=labels, **known)

    def __deepcopy__(self, _: object) -> "Legend":
        return self  # It is in every image's info, which is copied for every view.

    def labels_of_colours(self, path: str, colours: Sequence[Colour]) -> list[int]:
        """For the colours of a file without a palette."""
        readings = self._readings(colours)
        if not readings:
            raise self._stray_colour(path, colours)
        return self._uncovered(path, colours, self._choose(path, colours, readings))

    def labels_of_indices(
        self, path: str, used: Sequence[int], palette: Sequence[Colour]
    ) -> list[int]:
        """For the indices that a palette file uses. An optimiser keeps only the colours right."""
        ids = [self.labels[index] for index in used]
        reached = palette[: max(used) + 1]
        if len(set(reached)) <= max(used):  # The palette does not tell the indices apart.
            return ids
        colours = [palette[index] for index in used]
        readings = self._readings(colours)
        hold = self.settings.hold
        # Palettes are padded with black.
        entries = [*reached, *(c for c in palette[len(reached) :] if c[:3] != BLACK)]
        is_reindexed = len(entries) == len(used) and any(map(self._is_misplaced, colours, ids))
        if not readings:
            if hold in ("greys", "colours") or (is_reindexed and not hold):
                otherwise = f"If its indices are right, set {SETTINGS_KEY}.hold to ids."
                stray = self._stray_colour(path, colours).fault
                raise BadImage(f"{stray.text} {otherwise}", stray.kind)
            return ids
        if not hold and ids in readings.values():
            return ids
        if self._are_labels(ids):
            if not hold and self._has_foreign(entries, list(readings)):
                return ids
            # Nobody chooses greys such as (1, 1, 1) to look at.
            has_id_greys = "greys" in readings and any(0 < c[0] < VOID for c in colours)
            if hold or not (is_reindexed or (has_id_greys and len(entries) == len(used))):
                readings = {"ids": ids, **readings}
        chosen = self._choose(path, colours, readings)
        return ids if chosen is ids else self._uncovered(path, colours, chosen)

    def _readings(self, colours: Sequence[Colour]) -> dict[str, list[int]]:
        """The ways of reading that give every visible colour a label."""
        readings = {}
        for way in ("greys", "colours"):
            labels = [self.label_of(colour, way) for colour in colours]
            if all(one is not None or c[3] == 0 for one, c in zip(labels, colours, strict=True)):
                readings[way] = [VOID if label is None else label for label in labels]
        return readings

    def label_of(self, colour: Colour, way: str) -> int | None:
        if way == "colours":
            return self.colours.get(colour[:3])
        label = self.labels[colour[0]]
        return label if _is_grey(colour) and self._are_labels([label]) else None

    def _are_labels(self, labels: Sequence[int]) -> bool:
        return all(label < self.classes or label == VOID for label in labels)

    def _is_misplaced(self, colour: Colour, own: int) -> bool:
        """Black and white never are, since anyone might choose them to show a class."""
        labels = {self.label_of(colour, way) for way in ("greys", "colours")} - {None}
        return colour[:3] not in (BLACK, WHITE) and bool(labels) and own not in labels

    def _has_foreign(self, palette: Sequence[Colour], ways: Sequence[str]) -> bool:
        """Such a palette is there only for viewing."""
        return all(any(self.label_of(c, way) is None and c[3] for c in palette) for way in ways)

    def _choose(
        self, path: str, colours: Sequence[Colour], readings: Mapping[str, list[int]]
    ) -> list[int]:
        if hold := self.settings.hold:
            return next(readings[way] for way in PREFERENCES[hold] if way in readings)
        first, *others = readings.values()
        if all(other == first for other in others):
            return first
        binary_labels = {BLACK: 0, WHITE: 1}
        if self.class_file:
            binary_labels = {BLACK: self.labels[0], WHITE: self.labels[1]}
        white_is_one = [binary_labels.get(colour[:3]) for colour in colours]
        for labels in readings.values():
            if self.classes == 2 and labels == white_is_one:
                return labels
        ways = " or ".join(f"{labels[:6]} by its {way}" for way, labels in readings.items())
        raise BadImage(
            f"{path} holds the labels {ways}. Set {SETTINGS_KEY}.hold to {' or '.join(readings)}.",
            Kind.AMBIGUOUS,
        )

    def _uncovered(self, path: str, colours: Sequence[Colour], labels: list[int]) -> list[int]:
        """Transparent may mean unlabelled, or a background that lets the image show through."""
        seen = [VOID if c[3] == 0 else label for c, label in zip(colours, labels, strict=True)]
        if seen != labels and self.settings.transparent is None:
            raise BadImage(
                f"{path} has transparent pixels in the colour of a class. Set "
                f"{SETTINGS_KEY}.transparent to void, or to opaque if they belong to that class.",
                Kind.AMBIGUOUS,
            )
        return labels if self.settings.transparent == "opaque" else seen

    def stray_label(self, path: object, value: int) -> BadImage:
        if self.class_file:
            name = self.class_file.names.get(value)
            return self._make_class_file_error(path, f"label {value}", name)
        hint = f"Mark pixels without a class {VOID}."
        if set(self.class_names) >= CITYSCAPES_CLASSES and value <= MAX_CITYSCAPES_LABEL_ID:
            hint = (
                "The values look like Cityscapes' labelIds, and this dataset is read as trainIds. "
                "Convert the masks to trainIds, or use Cityscapes' layout (leftImg8bit and gtFine) "
                "and the reader CityscapesLabelIds."
            )
        elif value == self.classes:
            hint += " If 0 is void and the classes count from 1, set reduce_zero_label=True."
        return BadImage(
            f"{path} holds the label {value}, but there are {self.classes} classes, counted from "
            f"0. {hint}",
            Kind.LABEL,
        )

    def _make_class_file_error(self, path: object, value: str, name: str | None) -> BadImage:
        assert self.class_file
        if name is None:
            cause = "does not declare. Add it to that file"
        else:
            cause = (
                f"declares as {name}. The run has no class of that name, only "
                f"{', '.join(self.class_names)}. Add it to `classes` (in extend, --new-classes), "
                "or rename it in that file to one of them or to void"
            )
        return BadImage(
            f"{path} holds the {value}, which {self.class_file.path} {cause}.", Kind.LABEL
        )

    def _stray_colour(self, path: str, colours: Sequence[Colour]) -> BadImage:
        visible = [colour for colour in colours if colour[3]]
        if all(map(_is_grey, visible)):
            value = next(c[0] for c in visible if self.label_of(c, "greys") is None)
            return self.stray_label(path, value)
        strays = [c[:3] for c in visible if self.label_of(c, "colours") is None]
        if self.class_file and self.class_file.names_by_color:
            name = self.class_file.names_by_color.get(strays[0])
            return self._make_class_file_error(path, f"colour {strays[0]}", name)
        if not self.colours:
            cause = "holds colours, but the dataset has no palette. Set metainfo.palette"
        elif strays[0] in self.colours:
            cause = f"holds the colour {strays[0]}, which two classes share. Tell them apart"
        else:
            cause = f"holds the colour {strays[0]}, which no class has. Use the dataset's palette"
        return BadImage(f"{path} {cause}, or save it as class ids.", Kind.COLOUR)


def colour_labels(
    palette: Sequence[Sequence[int]], unlabelled: Sequence[Sequence[int]]
) -> dict[Colour, int | None]:
    """A class's colour is never void. Without a palette no colour means anything."""
    labels: dict[Colour, int | None] = {}
    for label, colour in enumerate(map(tuple, palette)):
        labels[colour] = None if colour in labels else label
    return labels and {**dict.fromkeys(map(tuple, [*VOID_COLOURS, *unlabelled]), VOID), **labels}


@lru_cache(maxsize=64)
def agrees_with_indices(legend: Legend, palette: bytes) -> bool:
    """Whether no colour of an RGB palette could mean another label than its index does."""
    return legend.settings.hold in (None, "ids") and all(
        legend.label_of(tuple(palette[3 * index : 3 * index + 3]), way) in (None, label)
        for index, label in enumerate(legend.labels[: len(palette) // 3])
        for way in ("greys", "colours")
    )


def _is_grey(colour: Colour) -> bool:
    return colour[0] == colour[1] == colour[2]
