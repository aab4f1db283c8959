"""The parts that a config describes: its images, their tasks, and the model with its method."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.device import get_device
from mmengine.dist import get_world_size
from mmengine.hooks import Hook
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import init_default_scope
from mmengine.runner import set_random_seed
from mmseg.registry import DATASETS, METRICS, MODELS, VISBACKENDS
from torch.utils.data import DataLoader

from ..compat import choose_memory_format
from ..datasets import (
    Catalog,
    LabelCatalog,
    LabelledSet,
    LabelledTask,
    MaskCatalog,
    TaskDataset,
    draws,
    make_loader,
)
from ..datasets.cache import DecodedCache
from ..datasets.loading import own_batches
from ..errors import UserError, blame_config, require_flag, require_whole, suggestion
from ..models import ContinualModel, Stage, synchronise_norms
from ..scenarios import SCENARIOS, LabelScenario, Plan, Task
from .allocator import keep_freed_memory
from .checkpoint import Checkpoint
from .hooks import build_custom_hooks
from .precision import choose_dtype
from .settings import LoaderSettings, Phase, Schedule, read_settings
from .stored_config import make_old_datasets, remove_pretrained_settings

WHOLE_TASK = Stage()
UNFIT = (
    "The checkpoint does not fit the config's network. Give the config that it was trained with: "
    "resolved_config.py, in its work directory."
)


class Experiment:
    def __init__(self, config: Config) -> None:
        init_default_scope("mmseg")
        self.config = config
        self.work_dir = Path(str(config.work_dir)).expanduser()
        with blame_config("seed"):
            require_whole("seed", config.seed, least=0)
        with blame_config("scenario"):
            if (mode := config.scenario.get("mode", "domains")) not in SCENARIOS:
                raise ValueError(f"it has no mode {mode}. {suggestion(str(mode), SCENARIOS)}")
        self.scenario = read_settings(SCENARIOS[mode], config.scenario, "scenario")
        with blame_config("amp"):
            self.compute_dtype = choose_dtype(torch.device(get_device()), config.amp)
        schedule = read_settings(Schedule, config.schedule, "schedule")
        self._first = read_settings(Phase, schedule.first, "schedule.first")
        self._later = read_settings(Phase, schedule.later, "schedule.later")
        self._train = read_settings(LoaderSettings, config.train_dataloader, "train_dataloader")
        self._val = read_settings(LoaderSettings, config.val_dataloader, "val_dataloader")
        with blame_config("save_minutes"):
            if not isinstance(config.save_minutes, int | float) or not config.save_minutes >= 0:
                raise ValueError(f"it must be a number from 0, not {config.save_minutes!r}")
        with blame_config("vis_backends"):
            for backend in config.vis_backends or ():
                VISBACKENDS.build({"save_dir": str(self.work_dir), **backend})
        with blame_config("val_evaluator"):
            metric_class = METRICS.get(config.val_evaluator["type"])
            if metric_class and not hasattr(metric_class, "per_class"):
                raise TypeError(
                    f"{metric_class.__name__} is not supported. The metric must count per image, "
                    "as MeanIoU does."
                )
            self.metric = METRICS.build(config.val_evaluator)
        with blame_config("env_cfg"):
            for name in ("cudnn_benchmark", "deterministic"):
                require_flag(name, config.env_cfg.get(name, False))
        with blame_config("published_pipeline"):
            published = config.published_pipeline
            self.published_pipeline = Compose(published) if published else None
        root = Path(str(config.data_root)).expanduser()
        self.catalog = self._open_catalog(root)

    def _open_catalog(self, root: Path) -> Catalog:
        with blame_config("train_dataloader.dataset"):
            reader = self._train.dataset["type"]
            has_labels = issubclass(DATASETS.get(reader) or object, LabelledSet)
        if DATASETS.get(reader) and has_labels != isinstance(self.scenario, LabelScenario):
            modes = [n for n, kind in SCENARIOS.items() if (kind is LabelScenario) == has_labels]
            raise UserError(
                f"The scenario's mode {self.scenario.mode} does not fit {reader}. Choose from: "
                f"{', '.join(modes)}."
            )
        kind = LabelCatalog if has_labels else MaskCatalog
        return kind(root, self._train.dataset, self._val.dataset)

    def phase(self, task: Task, stage: Stage = WHOLE_TASK) -> Phase:
        whole = self._first if task.number == 1 else self._later
        epochs = max(round(whole.epochs * stage.epochs), 1)
        return replace(whole, epochs=epochs, lr=whole.lr * stage.lr)

    def seed(self, task_number: int) -> int:
        """A task's randomness does not depend on what the process did before it."""
        return int(np.random.SeedSequence([self.config.seed, task_number]).generate_state(1)[0])

    def images_per_epoch(self, images: int) -> int:
        """Whole batches only. A task smaller than a batch fills one with further views."""
        return max(images // self._train.batch_size, 1) * self._train.batch_size

    def count_training_images(self, task: Task) -> int:
        """Return how many images `task` shows over all of its epochs, without replay."""
        return self.phase(task).epochs * self.images_per_epoch(len(task.train))

    def count_iterations(self, task: Task) -> int:
        """Return the length of `train_loader(task)`, without building its dataset."""
        return self.count_training_images(task) // self._train.batch_size

    def train_loader(self, task: Task, stage: Stage = WHOLE_TASK) -> DataLoader:
        if self._train.batch_size < get_world_size():
            raise UserError(
                f"The batch size {self._train.batch_size} is the total, and cannot be shared by "
                f"{get_world_size()} processes. Start fewer, or raise train_dataloader.batch_size."
            )
        outputs = task.outputs(training=True)
        dataset = self.catalog.dataset(task.train, self.catalog.train_pipeline, outputs)
        if isinstance(dataset, TaskDataset):
            dataset.cache = DecodedCache(len(dataset), int(1e9 * self._train.cache_gigabytes))
        if stage.replay is not None:
            assert isinstance(dataset, LabelledTask), "only a classifier can replay images"
            dataset.replay(*stage.replay)
        images = len(dataset)  # type: ignore[arg-type]
        order = draws(
            images,
            epochs=self.phase(task, stage).epochs,
            per_epoch=self.images_per_epoch(images),
            seed=[self.seed(task.number), *stage.name.encode()],
        )
        return make_loader(
            dataset, order, batch_size=self._train.batch_size, num_workers=self._train.num_workers
        )

    def val_loader(self, task: Task, images: Sequence[str], pipeline: Compose) -> DataLoader:
        """Its sampler lists which of the images this process scores."""
        dataset = self.catalog.dataset(images, pipeline, task.outputs(training=False))
        own = own_batches(len(images), self._val.batch_size).tolist()
        return make_loader(
            dataset, own, batch_size=self._val.batch_size, num_workers=self._val.num_workers
        )

    def open_old_data(self, plan: Plan) -> None:
        for source in plan.sources:
            if source.root and isinstance(self.catalog, MaskCatalog):
                datasets = make_old_datasets(source.datasets, self.catalog.classes)
                self.catalog.include(replace(source, datasets=datasets))

    def restore_model(self, checkpoint: Checkpoint) -> ContinualModel:
        # A method may change the network, and may have a say in the predictions.
        if checkpoint.memory.keys() != self.config.continual_losses.keys():
            raise UserError(
                f"The checkpoint's method, {checkpoint.results.method}, is not the config's. "
                "Give the config that it was trained with."
            )
        model = self.build_model(partial(checkpoint.load_weights, otherwise=UNFIT))
        checkpoint.load_memory(model)
        return model

    def build_model(
        self, initialise: Callable[[ContinualModel], None] | None = None
    ) -> ContinualModel:
        """The network with its losses, on its device. `initialise` loads weights of its own."""
        set_random_seed(self.seed(0))
        if get_device() == "cpu":
            keep_freed_memory()
        with blame_config("model"):
            settings = copy.deepcopy(self.config.model)
            if initialise:
                remove_pretrained_settings(settings)
            if not issubclass(MODELS.get(settings.type) or object, ContinualModel):
                advice = "Use ContinualSegmentor or ContinualClassifier."
                raise TypeError(f"{settings.type} is not continual. {advice}")
            model = MODELS.build(settings, default_args=dict(num_classes=len(self.catalog.classes)))
        model = revert_sync_batchnorm(model)
        if not initialise:
            model.init_weights()
        with blame_config("continual_losses"):
            configs = self.config.continual_losses
            model.use_losses({name: MODELS.build(loss) for name, loss in configs.items()})
        if initialise:
            initialise(model)
        model.train()  # Some backbones freeze their stages only now.
        if get_world_size() > 1:
            model = synchronise_norms(model, get_device())
        model = model.to(get_device())
        model.compute_dtype, model.compiles = self.compute_dtype, bool(self.config.compile)
        model.memory_format = choose_memory_format(model, get_device())
        return model.to(memory_format=model.memory_format)

    def build_hooks(self, model: ContinualModel) -> list[Hook]:
        with blame_config("custom_hooks"):
            return build_custom_hooks(self.config.custom_hooks or [], model.losses)
