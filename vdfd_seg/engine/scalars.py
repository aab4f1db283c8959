"""Losses, rates and scores for mmengine's backends, on one count of steps over all tasks."""

import math
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from mmengine.config import Config
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmengine.visualization import Visualizer
from torch import Tensor

from ..errors import UserError, blame_config
from ..evaluation import Results

ITERATIONS_BETWEEN_POINTS = 10


class ScalarsHook(Hook):
    def __init__(self, visualizer: Visualizer, step: int) -> None:
        self.visualizer, self.step = visualizer, step

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any, outputs: Mapping[str, Tensor]
    ) -> None:
        self.step += 1
        if self.visualizer._vis_backends and batch_idx % ITERATIONS_BETWEEN_POINTS == 0:
            values = {name: value.item() for name, value in outputs.items()}
            values |= {
                "lr": runner.optim_wrapper.get_lr()["lr"][0],
                "task": runner.model.task.number,
            }
            self.visualizer.add_scalars({f"train/{n}": v for n, v in values.items()}, self.step)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["step"] = self.step

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self.step = checkpoint["step"]

    def add_scores(self, results: Results) -> None:
        values = {results.metric: results.final, "bwt": results.bwt}
        values |= {f"task_{n}": score for n, score in enumerate(results.scores[-1].per_task, 1)}
        known = {f"score/{name}": value for name, value in values.items() if not math.isnan(value)}
        self.visualizer.add_scalars(known, self.step)


@contextmanager
def open_backends(config: Config) -> Iterator[Visualizer]:
    backends = config.vis_backends if is_main_process() else []
    with blame_config("vis_backends"):
        visualizer = Visualizer(
            uuid.uuid4().hex, vis_backends=backends or None, save_dir=str(config.work_dir)
        )
    try:
        visualizer.add_config(config)
    except ImportError as error:
        raise UserError(f"A backend in vis_backends lacks its package: {error}") from error
    with closing(visualizer):
        yield visualizer
