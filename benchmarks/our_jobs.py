"""What is timed of this package, through the parts that its commands use."""

import copy
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import cv2
import torch
from inputs import random_batch
from mmengine.device import get_device
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from vdfd_seg.api import experiment_of
from vdfd_seg.core import ClassMoments, compress, refitted
from vdfd_seg.engine import Experiment, WorkDir, learn_tasks, load_config
from vdfd_seg.engine.optimization import build_optimizer
from vdfd_seg.engine.scoring import tally
from vdfd_seg.engine.start import Start, new_results
from vdfd_seg.evaluation import Scores
from vdfd_seg.models import ContinualModel
from vdfd_seg.scenarios import Plan, Task

Job = Callable[[], object]
RANDOM_START = ["model.pretrained=None", "model.backbone.zero_init_residual=False"]
OLD_TASKS = 20
DECODER_WIDTH = 256


def plain_model(classes: int) -> tuple[dict[str, Any], torch.dtype]:
    """The Cityscapes network as MMSegmentation would take it, and our precision."""
    experiment = _experiment("finetune", "nowhere", classes)
    model = {k: v for k, v in experiment.config.model.to_dict().items() if k != "taps"}
    model["decode_head"]["num_classes"] = classes
    return model | {"type": "EncoderDecoder"}, experiment.compute_dtype


def iteration(*, method: str, batch_size: int, size: int, options: Sequence[str]) -> Job:
    experiment = _experiment(method, "nowhere", 19, options=options)
    model = _later_model(experiment, outputs=19)
    return _step(experiment, model, _task(experiment, 2), random_batch(batch_size, size, 19))


def classification(*, method: str) -> Job:
    warnings.filterwarnings("ignore", "Initializing zero-element")  # Without data, no classes.
    experiment = experiment_of(load_config(f"{method}/cifar100_10-split", data_root="nowhere"))
    heads, batch_size = [10] * (OLD_TASKS + 1), experiment.config.train_dataloader.batch_size
    classes = list(range(sum(heads)))
    task = replace(
        _task(experiment, 2), classes=classes, old_classes=len(classes) - 10, heads=heads
    )
    batch = dict(
        inputs=torch.randint(256, (batch_size, 3, 32, 32), dtype=torch.uint8),
        data_samples=task.old_classes + torch.randint(10, (batch_size,)),
    )
    return _step(experiment, _later_model(experiment, outputs=10), task, batch)


def refit(*, classes: int) -> Job:
    moments = _moments(classes)
    rows = torch.zeros(classes, DECODER_WIDTH + 1, device=moments.sums.device)
    return lambda: refitted(rows, moments, balance=0.5, hold=0.02).sum().item() and None


def memory_after_21_cities() -> tuple[int, int]:
    """The bytes of VDFD+'s memory, and of the network."""
    model = _later_model(_experiment("vdfd_plus", "nowhere", 19), outputs=19, old_tasks=21)
    model.losses["gaussians"].load_memory(_moments(19).packed())
    return model.stored_bytes(), sum(value.nbytes for value in model.network.parameters())


def _moments(classes: int) -> ClassMoments:
    centres = 0.2 * torch.rand(classes, DECODER_WIDTH, device=get_device())
    moments = ClassMoments.zeros(classes, centres, pooled=False)
    for label, centre in enumerate(centres):
        features = centre + torch.rand(1000, DECODER_WIDTH, device=centre.device)
        moments.count_in(label, features, features[:, 0])
    return moments


def loading(*, root: str, size: int) -> Job:
    cv2.setNumThreads(0)
    experiment = _experiment("finetune", root, 19, size)
    dataset: Any = experiment.train_loader(_task(experiment, 1)).dataset
    return lambda: [dataset[index] and None for index in range(len(dataset))]


def evaluation(*, root: str, size: int, workers: int) -> Job:
    experiment = _experiment("finetune", root, 19, size, [f"val_dataloader.num_workers={workers}"])
    model, catalog = experiment.build_model(), experiment.catalog
    model.task = _task(experiment, 1)
    return lambda: tally(experiment, model, model.task, list(catalog.val), catalog.val_pipeline)


def task(
    *,
    root: str,
    classes: int,
    size: int,
    workers: int,
    batch_size: int,
    epochs: int,
    options: Sequence[str],
) -> Job:
    """From one task's first iteration to the next one's, with nothing to score."""
    options = [
        *options,
        f"schedule.later.epochs={epochs}",
        f"work_dir={tempfile.mkdtemp(dir=root)}",
    ]
    options += [f"train_dataloader.{k}" for k in (f"{batch_size=}", f"num_workers={workers}")]
    experiment = _experiment("vdfd", root, classes, size, options)
    experiment.config.custom_hooks.append(dict(type="ClockHook"))

    def begin(experiment: Experiment) -> Start:
        tasks = [_task(experiment, number) for number in (1, 2, 3)]
        plan = Plan.of(tasks, [], joint=False, by_class=False)
        results = new_results(experiment, plan)
        none = dict(per_class=[], per_domain={}, old=None, new=None, published=None)
        costs = dict.fromkeys(["seconds", "iterations", "stored_bytes", "stored_images"], 0)
        results.add("", Scores(overall=0, per_task=[0], **none), precision="", **costs)
        old_tasks = OLD_TASKS if classes < 100 else 10
        return Start(plan=plan, results=results, model=_later_model(experiment, classes, old_tasks))

    def job() -> dict[str, float]:
        with suppress(StopIteration):
            learn_tasks(experiment, begin)
        start, trained, saved, compressed, again = ClockHook.times
        return dict(
            seconds=again - start,
            training=trained - start,
            compression=compressed - saved,
            set_up=again - WorkDir(experiment.work_dir).report.stat().st_mtime,
        )

    return job


@HOOKS.register_module()
class ClockHook(Hook):
    priority = "LOWEST"
    times: list[float] = []  # noqa: RUF012

    def before_train_iter(self, runner: Runner, batch_idx: int, **_: Any) -> None:
        if batch_idx == 0:
            self._note()
        if runner.model.task.number == 3:
            raise StopIteration

    def after_train_iter(self, runner: Runner, batch_idx: int, **_: Any) -> None:
        if batch_idx + 1 == runner.max_iters:
            self._note()

    def _note(self, _: object = None) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.times.append(time.time())

    def after_train_epoch(self, runner: Runner) -> None:
        if runner.iter == runner.max_iters:
            self._note()

    after_train = _note


def _experiment(
    method: str, root: str, classes: int, size: int = 512, options: Sequence[str] = ()
) -> Experiment:
    """The Cityscapes recipe, on the folders of `inputs.write_city`."""
    own = [*RANDOM_START, "published_pipeline=None", f"classes={list(map(str, range(classes)))}"]
    for part in ("train", "val"):
        folders = dict(img_path=f"img_dir/{part}", seg_map_path=f"ann_dir/{part}")
        own += [
            f"{part}_dataloader.dataset.{k}"
            for k in ("type=FolderDataset", f"data_prefix={folders}")
        ]
    name = f"{method}/cityscapes_1-1"
    return experiment_of(load_config(name, [*own, f"view_size={size}", *options], data_root=root))


def _task(experiment: Experiment, number: int) -> Task:
    classes, images = list(range(len(experiment.catalog.classes))), list(experiment.catalog.train)
    old = len(classes) if number > 1 else 0
    return Task(number=number, name="", train=images, held_out=[], classes=classes, old_classes=old)


def _later_model(
    experiment: Experiment, outputs: int, old_tasks: int = OLD_TASKS
) -> ContinualModel:
    model = experiment.build_model()
    model.task = _task(experiment, 1)
    if loss := model.losses.get("vdfd"):
        loss.begin_task(model, model.task)
        shared = loss.shared
        gradients = {n: 1e-3 * torch.randn(*one.shape, outputs) for n, one in shared.items()}
        nodes = torch.rand(outputs, model.classifier.weight.shape[1])
        loss.memories = [compress(gradients, shared, nodes=nodes) for _ in range(old_tasks)]
    return model


def _step(experiment: Experiment, model: ContinualModel, task: Task, batch: dict) -> Job:
    model.freeze_norm = experiment.phase(task).freeze_norm
    model.begin_task(task)
    wrapper = build_optimizer(model, experiment.config.optim_wrapper, experiment.phase(task))
    model.train()
    return lambda: model.train_step(copy.deepcopy(batch), wrapper) and None
