"""The grid of predictions: for each preview, the methods down and the tasks across."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from ..scenarios import VOID
from .comparison import Comparison, Row, Standing, evenly
from .runs import Run

COLUMNS = 5


@dataclass(frozen=True, kw_only=True)
class Original:
    photograph: Image.Image
    truth: Image.Image  # like a prediction: the network's outputs, with a palette


@dataclass(frozen=True, kw_only=True)
class Pictures:
    """What a gallery can draw on. Tasks and previews count from 1."""

    previews: Sequence[str]
    prediction: Callable[[Run, int, int], Image.Image | None]  # by task and preview
    originals: Mapping[str, Original] = field(default_factory=dict)
    note: str = ""  # why originals are left out


@dataclass(frozen=True, kw_only=True)
class Strip:
    label: str
    seed: int
    masks: list[Image.Image | None]


@dataclass(frozen=True, kw_only=True)
class Panel:
    name: str
    original: Original | None
    strips: list[Strip]
    legend: dict[str, str]  # the colour of each class that the panel shows


@dataclass(frozen=True, kw_only=True)
class Gallery:
    tasks: list[int]
    panels: list[Panel]
    note: str

    @classmethod
    def of(cls, comparison: Comparison, pictures: Pictures) -> "Gallery":
        reached = comparison.reached
        most = reached if reached == COLUMNS + 1 else COLUMNS  # rather than skip a single task
        tasks = [task + 1 for task in evenly(reached, most)] if comparison.sequential else [reached]
        panels = []
        for preview, name in enumerate(pictures.previews, start=1):
            strips = [s for row in comparison.rows if (s := _strip(row, tasks, preview, pictures))]
            original = pictures.originals.get(name)
            masks = [mask for strip in strips for mask in strip.masks if mask]
            if masks:
                masks += [original.truth] if original else []
                legend = _legend(masks, comparison.common.classes)
                panels.append(Panel(name=name, original=original, strips=strips, legend=legend))
        return cls(tasks=tasks, panels=panels, note=pictures.note)


def data_url(image: Image.Image) -> str:
    kind = "png" if image.mode == "P" else "jpeg"
    encoded = io.BytesIO()
    image.save(encoded, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _strip(row: Row, tasks: Sequence[int], preview: int, pictures: Pictures) -> Strip | None:
    """From the lowest seed that has predictions, so that no lucky one is picked."""
    # Joint training's only task stands for the last one.
    own = {tasks[-1]: 1} if row.standing == Standing.UPPER_BOUND else {t: t for t in tasks}
    for run in row.runs:
        masks = [pictures.prediction(run, own[t], preview) if t in own else None for t in tasks]
        if any(masks):
            return Strip(label=row.label, seed=run.seed, masks=masks)
    return None


def _legend(masks: Sequence[Image.Image], classes: Sequence[str]) -> dict[str, str]:
    colours = {}
    for mask in masks:
        palette = bytes(mask.getpalette() or ())
        for output in np.flatnonzero(mask.histogram()).tolist():
            colours[output] = f"#{palette[3 * output : 3 * output + 3].hex()}"
    names = {**dict(enumerate(classes)), VOID: "not labelled"}
    return {name: colours[output] for output, name in names.items() if output in colours}
