"""task_N.pth: tensors and plain data, enough to score the model or to go on learning."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from mmseg.registry import DATASETS
from torch import Tensor

from ..errors import UserError
from ..evaluation import Results
from ..files import replacing
from ..models import ContinualModel
from ..models.weights import load_exactly, read_tensors
from ..scenarios import Plan
from .data_hashes import TaskHashes, deserialize_hashes, serialize_hashes
from .portable_config import make_portable

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    task: int
    state_dict: dict[str, Tensor]
    memory: dict[str, Any]  # by the name of the loss
    config: dict[str, Any]
    classes: list[str]  # of the network's outputs
    palette: list[list[int]]
    evaluation: Plan  # stored, since a split drawn from fewer files would hold trained-on images
    results: Results
    # Older files lack these two.
    dataset_metainfo: dict[str, Any] | None = None  # what the dataset's class ids mean
    hashes: Sequence[TaskHashes] = ()  # of every planned task

    @property
    def class_ids(self) -> list[int]:
        """The dataset's class id for each of the network's outputs."""
        return self.evaluation.tasks[-1].classes

    @property
    def classes_by_id(self) -> list[str]:
        """The class names, indexed by class id, up to the highest id that has been learned."""
        return self._index_by_class_id("classes", self.classes, lambda index: f"class {index}")

    @property
    def palette_by_id(self) -> list[list[int]]:
        """The color of each of `classes_by_id`."""
        return self._index_by_class_id("palette", self.palette, lambda index: [1, 2, index])

    @property
    def mask_colors(self) -> dict[str, str]:
        """The class name of each color in the palette masks that have been learned."""
        return dict((self.dataset_metainfo or {}).get("mask_colors", {}))

    def get_declared(self, key: str) -> list[Any]:
        """Return the list under `key` in the dataset's metainfo, unlearned classes included."""
        dataset = self.config["train_dataloader"]["dataset"]
        reader_metainfo = getattr(get_reader_class(dataset), "METAINFO", {})
        metainfo = self.dataset_metainfo or {**reader_metainfo, **(dataset.get("metainfo") or {})}
        values = metainfo.get(key)
        values = values if isinstance(values, list | tuple) else []
        return [list(value) if isinstance(value, tuple) else value for value in values]

    def _index_by_class_id[Value](
        self, key: str, by_output: Sequence[Value], make_placeholder: Callable[[int], Value]
    ) -> list[Value]:
        values = dict(enumerate(self.get_declared(key)))
        values |= dict(zip(self.class_ids, by_output, strict=True))
        return [values.get(i, make_placeholder(i)) for i in range(max(self.class_ids) + 1)]

    def save(self, path: Path) -> None:
        write_run_state(path, {**vars(self), "evaluation": asdict(self.evaluation)})

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        with read_run_state(path, "memory", advice="Give a run's task_N.pth.") as stored:
            return cls(**{**stored, "evaluation": Plan.from_dict(stored["evaluation"])})

    def load_weights(self, model: ContinualModel, *, otherwise: str) -> None:
        model.task = self.evaluation.tasks[-1]
        model.resize_classifier(len(self.classes))
        load_exactly(model.network, self.state_dict, otherwise=otherwise)

    def load_memory(self, model: ContinualModel) -> None:
        for name, loss in model.losses.items():
            loss.load_memory(self.memory[name])


def get_reader_class(dataset: Mapping[str, Any]) -> type:
    """Return the registered class of a stored dataset config, without importing anything."""
    return DATASETS.module_dict.get(str(dataset["type"]).rpartition(".")[2], object)


def write_run_state(path: Path, state: Mapping[str, Any]) -> None:
    """Write a checkpoint or a snapshot. Both have a `config`, `results` and `hashes`."""
    serialized = dict(
        config=make_portable(state["config"]),
        results=asdict(state["results"]),
        hashes=serialize_hashes(state["hashes"]),
    )
    write_tensors(path, {"format": FORMAT, **state, **serialized})


def write_tensors(path: Path, content: Mapping[str, Any]) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # torch hides a full disk behind its failure to close.
            raise error.__context__ or error from None


@contextmanager
def read_run_state(path: Path, mark: str, *, advice: str) -> Iterator[dict[str, Any]]:
    """`mark` is a key that this kind of file has."""
    stored = read_tensors(path, advice)
    version = stored.pop("format", None) if isinstance(stored, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise UserError(
            f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade vdfd-seg."
        )
    if not isinstance(version, int) or mark not in stored:
        raise UserError(f"{path} was not written by vdfd-seg as this kind of file. {advice}")
    try:
        yield stored | dict(
            config=make_portable(stored["config"]),
            results=Results.from_dict(stored["results"]),
            hashes=deserialize_hashes(stored.get("hashes", ())),
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} does not have the fields of format {version}: {error!r}. {advice}"
        ) from error
