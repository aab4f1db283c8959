"""Progress lines with the time that the whole run has left."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor

from ..models.objective import is_objective_term

SECONDS_BETWEEN_LINES = 10


class ProgressHook(Hook):
    """Times each kind of work per image, and prices the images to come at those rates."""

    priority = "LOWEST"

    def __init__(self, *, training: Mapping[int, int], scoring: int) -> None:
        """Numbers of images, for training by task.

        Passes over the data, replay and further stages are priced once they have begun.
        """
        self._label = ""
        self._images_of_later_tasks = 0
        self._planned: dict[str, float] = dict(scoring=scoring)
        self._training = training
        self.stage = ""
        self._excess = 1.0
        self._is_warm = False
        self._done: Counter[str] = Counter()
        self._timed: Counter[str] = Counter()
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._passed: Counter[str] = Counter()
        self._last_step = self._last_line = time.monotonic()

    def begin_task(self, label: str, number: int, images_of_later_tasks: int) -> None:
        self._label, self._images_of_later_tasks = label, images_of_later_tasks
        self._passed.clear()
        self._number, self._trained_before = number, self._done["training"]

    def before_train(self, runner: Runner) -> None:
        """Later tasks are taken to exceed their plan as far as any has so far."""
        stage = runner.max_iters * runner.train_dataloader.batch_size
        so_far = self._done["training"] + stage
        if planned := self._training.get(self._number):
            self._excess = max(self._excess, (so_far - self._trained_before) / planned)
        later = sum(images for number, images in self._training.items() if number > self._number)
        self._planned["training"] = so_far + self._excess * later

    def before_train_epoch(self, runner: Runner) -> None:
        self._done["training"] += runner.iter * runner.train_dataloader.batch_size

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any, outputs: Mapping[str, Tensor]
    ) -> None:
        is_due = self._count("training", runner.train_dataloader.batch_size)
        if is_due or not self._timed or batch_idx + 1 in (1, runner.max_iters):
            losses = {key: value.item() for key, value in outputs.items() if is_objective_term(key)}
            terms = "  ".join(f"{name} {value:.4g}" for name, value in losses.items())
            step = f"{self.stage} iteration {batch_idx + 1}/{runner.max_iters}"
            self._report(runner, step.strip(), terms)

    def after_pass_iter(self, runner: Runner, purpose: str, images: int, total: int) -> None:
        if not self._passed[purpose]:
            later = self._images_of_later_tasks * total / len(runner.train_dataloader.dataset)
            self._planned[purpose] = self._done[purpose] + total + later
        self._passed[purpose] += images
        if self._count(purpose, images):
            self._report(runner, f"{purpose} {self._passed[purpose]}/{total}")

    def after_val_iter(self, runner: Runner, batch_idx: int, data_batch: Any, outputs: Any) -> None:
        if self._count("scoring", len(outputs) * runner.world_size):
            self._report(runner, f"scoring {batch_idx + 1}/{len(runner.val_dataloader)}")

    def seconds_left(self) -> float:
        rates = {kind: self._seconds[kind] / images for kind, images in self._timed.items()}
        # Until it has been timed, scoring an image is taken to cost as much as training on one.
        rates.setdefault("scoring", rates.get("training", 0))
        return sum(
            rate * max(self._planned[kind] - self._done[kind], 0) for kind, rate in rates.items()
        )

    def _count(self, kind: str, images: int) -> bool:
        """Book the time since the last step, and say whether a line is due."""
        now = time.monotonic()
        if self._is_warm:  # The very first step mostly measures warming up.
            self._seconds[kind] += now - self._last_step
            self._timed[kind] += images
        self._done[kind] += images
        self._last_step, self._is_warm = now, True
        return now - self._last_line >= SECONDS_BETWEEN_LINES

    def _report(self, runner: Runner, step: str, details: str = "") -> None:
        left = timedelta(seconds=round(self.seconds_left())) if self._timed else "-:--:--"
        runner.logger.info(f"{self._label}  {step}  {left} left  {details}".strip())
        self._last_line = time.monotonic()
