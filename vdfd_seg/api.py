"""The commands as functions. They import torch late, and raise UserError for a fault in the input.

`options` are those of --cfg-options, as {"train_dataloader.batch_size": 8} or as KEY=VALUE.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import UserError, require_whole

if TYPE_CHECKING:
    from mmengine.config import Config

    from .engine import Checkpoint, Experiment
    from .engine.options import Option
    from .evaluation import Results, Scores

AnyPath = str | os.PathLike[str]
Options = Mapping[str, Any] | Sequence[str]
DEFAULT_METHOD = "_base_/methods/vdfd_plus"


@dataclass(frozen=True)
class Learned:
    checkpoint: Path  # the last task's
    results: "Results"


def train(
    config: AnyPath,
    *,
    data_root: AnyPath | None = None,
    work_dir: AnyPath | None = None,
    resume: bool = False,
    overwrite: bool = False,
    until_task: int | None = None,
    first_task: AnyPath | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    amp: bool | None = None,
    options: Options = (),
) -> Learned:
    """Learn a config's tasks in order. `config` is a file, or a name such as "vdfd/demo"."""
    from .engine import load_config, new_run

    settings = dict(data_root=_text(data_root), work_dir=_text(work_dir), seed=seed, amp=amp)
    loaded = load_config(os.fspath(config), _list_options(options, epochs), **settings)
    shared = Path(first_task) if first_task else None
    begin = partial(new_run, first_task=shared)
    return _learn(loaded, begin, shared, resume=resume, overwrite=overwrite, until_task=until_task)


def adopt(
    config: AnyPath,
    checkpoint: AnyPath,
    *,
    data_root: AnyPath | None = None,
    work_dir: AnyPath | None = None,
    overwrite: bool = False,
    amp: bool | None = None,
    options: Options = (),
) -> Learned:
    """Make task_1.pth of an ordinary MMSegmentation model, while its training images exist."""
    from .engine import adopted_run, complete_config, read_config

    written = read_config(os.fspath(config)) | dict.fromkeys(["load_from", "resume", "scenario"])
    if not written.get("continual_losses"):  # Its hooks were those of a training that is over.
        written |= read_config(DEFAULT_METHOD)
    folder = _text(work_dir) or f"work_dirs/adopted/{Path(config).stem}"
    settings = dict(data_root=_text(data_root), work_dir=folder, amp=amp)
    loaded = complete_config(written, os.fspath(config), _list_options(options), **settings)
    path = Path(checkpoint)
    return _learn(loaded, partial(adopted_run, path=path), path, overwrite=overwrite)


def extend(
    checkpoint: AnyPath,
    data_root: AnyPath,
    *,
    new_classes: Sequence[str] = (),
    new_colours: Sequence[Sequence[int]] = (),
    unlabelled: int | None = None,
    old_data: Sequence[AnyPath] | AnyPath = (),
    work_dir: AnyPath | None = None,
    resume: bool = False,
    overwrite: bool = False,
    epochs: int | None = None,
    seed: int | None = None,
    amp: bool | None = None,
    imports: Sequence[str] = (),
    options: Options = (),
) -> Learned:
    """Learn one more task, from a checkpoint and a new folder alone."""
    from .engine import Extension, complete_config

    if unlabelled not in (None, 0, 255):
        raise UserError(f"unlabelled is 0 or 255, not {unlabelled!r}.")
    if (unlabelled is not None or new_colours) and not new_classes:
        raise UserError("--unlabelled and --new-colours are for --new-classes. Name those too.")
    extension = Extension(
        checkpoint=_segmentor(checkpoint, imports),
        new_classes=_listed(new_classes),
        new_colours=new_colours,
        unlabelled=unlabelled,
        old_data=[Path(root).expanduser() for root in _listed(old_data)],
    )
    folder = _text(work_dir) or f"work_dirs/extended/{Path(data_root).resolve().name}"
    settings = dict(data_root=_text(data_root), work_dir=folder, seed=seed, amp=amp)
    typed = _list_options(options, epochs)
    config = extension.read_resumed_config(Path(folder).expanduser()) if resume else None
    config = config or extension.config(Path(data_root).expanduser())
    loaded = complete_config(config, os.fspath(checkpoint), typed, **settings)
    flags = dict(resume=resume, overwrite=overwrite, base=extension.checkpoint)
    return _learn(loaded, extension.start, Path(checkpoint), **flags)


def score(
    config: AnyPath, checkpoint: AnyPath, *, data_root: AnyPath | None = None, options: Options = ()
) -> "tuple[Scores, Checkpoint]":
    """Score a checkpoint on the held-out images of the tasks that it has learned."""
    from .engine import Checkpoint, load_config, score_checkpoint

    stored = Checkpoint.load(Path(checkpoint))
    # The precision that the run was told to use is part of how it was scored.
    amp = [] if stored.config["amp"] is None else [f"amp={stored.config['amp']}"]
    overrides = [*amp, *_list_options(options)]
    loaded = load_config(os.fspath(config), overrides, data_root=_text(data_root))
    return score_checkpoint(experiment_of(loaded), stored), stored


def predict(
    checkpoint: AnyPath,
    images: Sequence[AnyPath] | AnyPath,
    out: AnyPath,
    *,
    scale: float | None = None,
    window: int | None = None,
    imports: Sequence[str] = (),
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> dict[Path, Path]:
    """Write masks and overlays for files or folders, and return each image's mask file."""
    from .deploy import PlainModel, write_predictions

    try:
        require_whole("window", 32 if window is None else window, least=32)
    except ValueError as error:
        raise UserError(f"The {error}.") from error
    if scale is not None and not 0 < scale <= 4:
        raise UserError(f"The scale must be above 0 and at most 4, not {scale}.")
    model, paths = PlainModel.of(_segmentor(checkpoint, imports)), list(map(Path, _listed(images)))
    return write_predictions(model, paths, Path(out), scale=scale, window=window, progress=progress)


def export(
    checkpoint: AnyPath,
    out: AnyPath,
    *,
    onnx: bool = False,
    onnx_size: tuple[int, int] | None = None,
    imports: Sequence[str] = (),
) -> list[Path]:
    """Write config.py and model.pth for plain MMSegmentation, and return the files."""
    from .deploy import PlainModel, write_export

    model, onnx = PlainModel.of(_segmentor(checkpoint, imports)), onnx or bool(onnx_size)
    return write_export(model, Path(out), imports=_listed(imports), onnx=onnx, onnx_size=onnx_size)


def _import_methods() -> None:
    """The engine finds their losses and hooks by registry."""
    from . import methods  # noqa: F401


def experiment_of(config: "Config") -> "Experiment":
    from .engine import Experiment, main_first

    _import_methods()
    return main_first(lambda: Experiment(config))


def _learn(
    config: "Config", begin: Callable[..., Any], source: Path | None, **flags: Any
) -> Learned:
    from .engine import WorkDir, learn_tasks

    experiment = experiment_of(config)
    work_dir = WorkDir(experiment.work_dir)
    if source:
        work_dir.refuse_to_hold(source)
    results = learn_tasks(experiment, begin, **flags)
    return Learned(work_dir.checkpoint(len(results.tasks)), results)


def _segmentor(path: AnyPath, imports: Sequence[str]) -> "Checkpoint":
    from .engine import Checkpoint, import_modules

    _import_methods()
    import_modules(_listed(imports))
    checkpoint = Checkpoint.load(Path(path))
    if not checkpoint.palette:
        raise UserError(f"{path} holds a classifier, and this is only for segmentation.")
    return checkpoint


def _list_options(options: Options, epochs: int | None = None) -> "list[Option]":
    listed = _listed(options.items() if isinstance(options, Mapping) else options)
    phases = () if epochs is None else ("first", "later")
    return [*listed, *((f"schedule.{phase}.epochs", epochs) for phase in phases)]


def _listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | os.PathLike) else list(values)


def _text(path: AnyPath | None) -> str | None:
    return None if path is None else os.fspath(path)
