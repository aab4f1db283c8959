"""Which outputs of a finished task VDFD remembers, for a segmentor and for a classifier.

An output is the sum of the images' `totals`, over the sum of their sizes that `survey` gives.
"""

from collections.abc import Sequence

import torch
from mmengine.runner import Runner
from torch import Tensor

from ..core import PixelSums
from ..datasets.loading import own_batches
from ..models import ContinualClassifier, ContinualModel, ForwardRecord
from ..models.pixel_classes import best_classes
from ..scenarios import BACKGROUND
from .passes import summed, task_batches

PURPOSE = "gradient pass"
PASS_BATCH_SIZE = 8


class SegmentorOutputs:
    """Every known class's logit, averaged over its pixels or over all."""

    usual_samples = 16

    def __init__(self, model: ContinualModel, *, by_class: bool) -> None:
        self._model, self._by_class = model, by_class
        self.count = len(model.task.classes)
        self._is_pooled = [False] * self.count
        self.nodes = model.classifier.weight.detach().flatten(1)

    def batch_size(self, runner: Runner) -> int:
        # It must not depend on the number of processes, so it may exceed a process's usual share.
        size = min(runner.train_dataloader.batch_size, PASS_BATCH_SIZE)
        return max(size // 2, 1) if self._model.compute_dtype == torch.float16 else size

    @torch.no_grad()
    def survey(self, runner: Runner, batch_size: int) -> Tensor:
        """How much of each output each image holds: (images, outputs). It also finds the nodes."""
        images = len(runner.train_dataloader.dataset)
        counts, sums = torch.zeros(images, self.count).long(), torch.zeros_like(self.nodes)
        if self._by_class:
            found = [counts[:0]]
            for inputs, labels in task_batches(runner, PURPOSE, batch_size, shown_as="class pass"):
                record = self._model.observe(inputs, labels, taps=["decoder"])
                pixels, features = self._sums(record).survey(record.features["decoder"])
                found.append(pixels.cpu())
                sums += features
            counts[own_batches(images, batch_size)] = torch.cat(found)
        is_pooled = summed(counts).any(dim=0)
        self._is_pooled = is_pooled.tolist()
        self.nodes = summed(sums).where(is_pooled[:, None].to(sums.device), self.nodes)
        return counts.where(is_pooled, 1)

    def totals(self, inputs: Tensor, labels: Tensor, outputs: Sequence[int]) -> list[Tensor]:
        """For each of `outputs`, what each image adds to its sum."""
        sums = self._sums(self._model.observe(inputs, labels))
        return [sums.class_total(i) if self._is_pooled[i] else sums.mean(i) for i in outputs]

    def _sums(self, record: ForwardRecord) -> PixelSums:
        return PixelSums(record.logits, pixel_classes(record), align_corners=record.align_corners)


class ClassifierOutputs:
    """The logits of the task's own classes, for upright images."""

    usual_samples = 1024

    def __init__(self, model: ContinualClassifier) -> None:
        self._model = model
        self.count = model.task.new_classes
        self.nodes = model.class_rows[-self.count :].detach()

    def batch_size(self, runner: Runner) -> int:
        return runner.train_dataloader.batch_size

    def survey(self, runner: Runner, batch_size: int) -> Tensor:
        return torch.ones(len(runner.train_dataloader.dataset), self.count).long()

    def totals(self, inputs: Tensor, labels: Tensor, outputs: Sequence[int]) -> list[Tensor]:
        logits = self._model.observe(inputs, labels).logits[:, -self.count :]
        return [logits[:, index] for index in outputs]


Outputs = ClassifierOutputs | SegmentorOutputs


@torch.no_grad()
def pixel_classes(record: ForwardRecord) -> Tensor:
    """The labels, with the network's own choice among the old classes where they hide those."""
    if not record.task.adds_classes:
        return record.labels
    old, size = record.logits[:, : record.task.old_classes], record.labels.shape[1:]
    predicted = torch.stack([best_classes(one, size, record.align_corners) for one in old])
    is_open = record.labels == (record.task.unlabelled or BACKGROUND)
    return predicted.long().where(is_open, record.labels)
